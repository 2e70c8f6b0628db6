/* The framer that runs in the kernel, against scripted conversations. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/unit/mysql_script.h"

#define TEXT_LIMIT 2500
#define SEEDS 400
#define CLIENT true
#define SERVER false
#define SEND(from, literal) rig_send(from, literal, sizeof(literal) - 1)
#define OK_PACKET "\7\0\0\1\0\0\0\2\0\0\0"
#define _script_ __attribute__((cleanup(script_free))) struct script

/* ---- Random conversations ---- */

/* A reply of one to three results, any of which may be cut short by an error. */
static void send_results(struct script *s, struct expectation *e)
{
	uint64_t returned = 0;

	for (size_t left = roll(s, 4) ? 1 : 3; left && !e->error; left--) {
		__u16 more = left > 1 ? SERVER_MORE_RESULTS : 0;
		size_t kind = roll(s, 8), rows = roll(s, 5) ? roll(s, 4) : 250 + roll(s, 300);

		if (!roll(s, 8))
			send_error(s, MYSQL_PROGRESS);
		if (kind == 0 && e->command == COM_QUERY) {
			send_secret(s, SERVER, MYSQL_LOCAL_INFILE, 12);
			for (size_t i = 0; i < rows; i++)
				send_secret(s, CLIENT, COM_QUERY, roll(s, 9));
			send_payload(s, CLIENT);
		}
		if (kind < 3) {
			rows <<= roll(s, 30);
			send_ok(s, MYSQL_OK, rows, more);
			returned += rows;
			continue;
		}
		if (kind > 3) {
			send_columns(s, roll(s, 20) ? 1 + roll(s, 4) : 300, more);
			send_rows(s, rows, roll(s, 2) ? 8 : rows > 9 ? 100 : 3000);
			returned += rows;
		}
		if (kind < 5)
			send_error(s, e->error = 1000 + roll(s, 3000));
		else
			send_terminator(s, more);
	}
	e->rows = returned;
	e->end = s->bytes.size;
}

static void random_query(struct script *s)
{
	static const char *const starts[] = { "DO", "SELECT", "\nSELECT", " ", "" };
	_cleanup_buffer_ struct buffer text = { 0 };

	buffer_puts(&text, starts[roll(s, ELEMENTSOF(starts))]);
	buffer_repeat(&text, 'x', roll(s, 6) ? 1 + roll(s, 3) : roll(s, 2 * TEXT_LIMIT) + 2);
	if (text.size < 2)
		buffer_putc(&text, 'y');
	send_results(s, send_text(s, COM_QUERY, buffer_string(&text), roll(s, 2) * roll(s, 33)));
}

static void random_cursor(struct script *s, __u32 id, const char *text)
{
	struct expectation *e = send_with_id(s, COM_STMT_EXECUTE, id, text, 5);

	send_columns(s, 2, SERVER_CURSOR_EXISTS);
	if (!s->dialect.old_eof)
		send_terminator(s, SERVER_CURSOR_EXISTS);
	e->end = s->bytes.size;
	e = send_with_id(s, COM_STMT_FETCH, id, text, 4);
	send_rows(s, e->rows = roll(s, 4), 20);
	send_terminator(s, SERVER_CURSOR_EXISTS);
	e->end = s->bytes.size;
}

static void random_prepared(struct script *s)
{
	__u32 id = 1 + roll(s, 70000);
	struct expectation *prepare, *execute = NULL, *e;
	char text[32];

	snprintf(text, sizeof(text), "SELECT c%u", id);
	prepare = send_text(s, COM_STMT_PREPARE, text, 0);
	if (roll(s, 2))
		execute = send_with_id(s, COM_STMT_EXECUTE, MYSQL_LAST_PREPARED, text, roll(s, 30));
	send_prepared(s, prepare, id, roll(s, 3), roll(s, 3));
	if (execute) {
		s->sequence = 1;
		send_results(s, execute);
	}
	if (roll(s, 2)) {
		e = send_with_id(s, COM_STMT_SEND_LONG_DATA, id, NULL, roll(s, 2000));
		e->end = s->bytes.size;
	}
	if (roll(s, 3))
		send_results(s, send_with_id(s, roll(s, 4) ? COM_STMT_EXECUTE : COM_STMT_BULK_EXECUTE, id,
					     text, 40));
	else
		random_cursor(s, id, text);
	e = send_with_id(s, COM_STMT_CLOSE, id, NULL, 0);
	e->end = s->bytes.size;
	if (roll(s, 4))
		return;
	e = send_with_id(s, COM_STMT_EXECUTE, id, NULL, 5);
	send_error(s, e->error = 1243);
	e->end = s->bytes.size;
}

static void random_small_command(struct script *s)
{
	static const __u8 commands[] = { COM_PING,	 COM_INIT_DB,	  COM_STATISTICS,      COM_FIELD_LIST,
					 COM_SET_OPTION, COM_CHANGE_USER, COM_RESET_CONNECTION };
	struct expectation *e = begin_command(s, commands[roll(s, ELEMENTSOF(commands))], NULL);

	if (e->command == COM_CHANGE_USER)
		buffer_append(&s->payload, "ann\0\6" SECRET "shop", 16);
	if (e->command == COM_INIT_DB)
		buffer_puts(&s->payload, "shop");
	send_secret(s, CLIENT, -1, e->command == COM_INIT_DB ? 0 : roll(s, 2) ? 3 : 30);
	if (e->command == COM_FIELD_LIST)
		send_definitions(s, 3);
	if (e->command == COM_STATISTICS)
		send_secret(s, SERVER, 'U', 80);
	else if (e->command == COM_FIELD_LIST || e->command == COM_SET_OPTION)
		send_terminator(s, 0);
	else if (e->command == COM_CHANGE_USER)
		send_authentication(s);
	else
		send_ok(s, MYSQL_OK, 0, 0);
	e->end = s->bytes.size;
}

static void random_conversation(struct script *s, uint64_t seed)
{
	struct expectation *quit;

	s->random = seed * 0x9e3779b97f4a7c15U;
	s->dialect = (struct dialect){ .old_eof = roll(s, 2), .attributes = roll(s, 2) };
	*(roll(s, 2) ? &s->dialect.cached_metadata : &s->dialect.optional_metadata) = roll(s, 2);
	send_login(s);
	for (int i = 0; i < 8; i++) {
		void (*const kinds[])(struct script *) = { random_query, random_prepared,
							   random_small_command };

		kinds[roll(s, ELEMENTSOF(kinds))](s);
	}
	quit = begin_command(s, COM_QUIT, NULL);
	send_payload(s, CLIENT);
	quit->end = s->bytes.size;
}

/* ---- Playing and checking ---- */

/*
 * Sends the script from byte `from` on, in calls of up to `longest` bytes, each in up to three vectors. The
 * clock reads the offset at which the call ends. Each vector is a block of its own, so ASan sees overruns.
 */
static void play(struct script *s, size_t from, size_t longest, bool at_random)
{
	for (const struct turn *turn = s->turns; turn < s->turns + s->turn_count; turn++) {
		while (from < turn->end) {
			size_t wanted = at_random ? 1 + roll(s, longest) : longest;
			size_t end = MIN(turn->end, from + wanted), count = 0;
			struct iovec vectors[3] = { 0 };

			while (from < end) {
				size_t size = at_random && count < 2 && roll(s, 2) ? roll(s, end - from)
										   : end - from;

				vectors[count++] =
					(struct iovec){ memcpy(malloc(size ?: 1), s->bytes.data + from, size),
							size };
				from += size;
			}
			rig.now_ns = end;
			rig_call(turn->from_client, vectors, count);
			while (count)
				free(vectors[--count].iov_base);
		}
	}
}

static void check_outcome(const struct expectation *e, const struct outcome *o, size_t longest)
{
	size_t end = e->end_before_eof && o->command.end_ns < e->end ? e->end_before_eof : e->end;
	char message[32];

	assert_int_equal(o->command.command, e->command);
	assert_int_equal(o->command.error_code, e->error);
	assert_int_equal(o->command.rows, e->rows);
	assert_false(o->command.rows_unknown);
	assert_in_range(o->command.start_ns, e->first + 1, e->first + longest);
	assert_in_range(o->command.end_ns, end, end + longest - 1);
	if (e->error) {
		snprintf(message, sizeof(message), "Error %u", e->error);
		assert_memory_equal(o->command.sql_state, "42S02", MYSQL_SQL_STATE_SIZE);
		assert_string_equal(o->message, message);
	}
	if (mysql_carries_text(e->command)) {
		assert_int_equal(o->command.truncated, strlen(e->statement) > TEXT_LIMIT);
		assert_int_equal(strlen(o->statement), MIN(strlen(e->statement), TEXT_LIMIT));
	}
	if (o->statement)
		assert_memory_equal(o->statement, e->statement, strlen(o->statement));
}

static void check_nothing_lost_or_leaked(void)
{
	for (size_t i = 0; i < ELEMENTSOF(rig.lost); i++)
		assert_int_equal(rig.lost[i], 0);
	assert_null(memmem(buffer_string(&rig.sent), rig.sent.size, SECRET, strlen(SECRET)));
}

static void check_all(const struct script *s, size_t longest)
{
	for (size_t i = 0; i < MIN(s->count, rig.count); i++) {
		check_outcome(&s->expected[i], &rig.outcomes[i], longest);
		assert_int_equal(!rig.outcomes[i].statement, !s->expected[i].statement);
	}
	assert_int_equal(rig.count, s->count);
	assert_int_equal(rig.decoded, 1);
	assert_int_equal(rig.undecoded, 0);
	check_nothing_lost_or_leaked();
}

/* On each side, with and without the short cuts. */
static void check_whole(struct script *s, size_t longest, bool at_random)
{
	for (int variant = 0; variant < 4; variant++) {
		rig_start(variant & 1, TEXT_LIMIT);
		rig.shortcuts = variant & 2;
		play(s, 0, longest, at_random);
		check_all(s, longest);
	}
}

static void any_split_gives_the_same_commands(void **state _unused_)
{
	static const size_t longest[] = { 7, 40, 1500, 100000 };

	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		_script_ s = { 0 };

		random_conversation(&s, seed);
		check_whole(&s, longest[seed % ELEMENTSOF(longest)], true);
	}
}

static void one_byte_at_a_time_and_four(void **state _unused_)
{
	for (uint64_t seed = 1; seed <= SEEDS / 10; seed++) {
		_script_ s = { 0 };

		random_conversation(&s, seed);
		check_whole(&s, 1, false);
		check_whole(&s, MYSQL_HEADER_SIZE, false);
	}
}

/* As a server reads them: each packet's header alone, then its payload. Replies come whole. */
static void play_as_a_server(struct script *s)
{
	size_t at = 0, size;

	for (const struct turn *turn = s->turns; turn < s->turns + s->turn_count; turn++) {
		for (bool header = true; at < turn->end; header = !header, at += size) {
			if (!turn->from_client)
				size = turn->end - at;
			else if (header)
				size = MYSQL_HEADER_SIZE;
			else
				size = load_u32((__u8 *)s->bytes.data + at - MYSQL_HEADER_SIZE) &
				       MYSQL_PACKET_MAX;
			rig.now_ns = at + size - 1;
			if (size)
				rig_send(turn->from_client, s->bytes.data + at, size);
		}
	}
}

static void short_cuts_agree_with_the_script(void **state _unused_)
{
	unsigned taken = 0;

	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		_script_ s = { 0 };

		random_conversation(&s, seed);
		check_whole(&s, s.bytes.size, false);
		rig_start(SERVER, TEXT_LIMIT);
		play_as_a_server(&s);
		check_all(&s, s.bytes.size);
		taken += rig.shortcuts_taken;
	}
	assert_true(taken > 10 * SEEDS);
}

/* The first command that starts a turn at or after `from`, and that has a reply to prove it. */
static size_t next_command(const struct script *s, size_t from)
{
	for (size_t i = 0; i < s->count; i++)
		for (size_t turn = 0; turn < s->turn_count; turn++)
			if (s->expected[i].first >= from && s->turns[turn].end == s->expected[i].first &&
			    !s->turns[turn].from_client && command_has_reply(s->expected[i].command))
				return i;
	return s->count;
}

static void joining_anywhere_gives_no_false_command(void **state _unused_)
{
	for (uint64_t seed = 1; seed <= 3 * SEEDS; seed++) {
		size_t longest = seed % 3 ? 100000 : 30, from, first;
		_script_ s = { 0 };

		random_conversation(&s, seed);
		from = seed % 2 ? roll(&s, s.bytes.size) : s.expected[roll(&s, s.count)].first;
		rig_start(roll(&s, 2), TEXT_LIMIT);
		play(&s, from, longest, true);
		assert_in_range(rig.count, s.count - next_command(&s, from), s.count);
		first = s.count - rig.count;
		for (size_t i = 0; i < rig.count; i++)
			check_outcome(&s.expected[first + i], &rig.outcomes[i], longest);
		assert_int_equal(rig.decoded, rig.count > 0);
		for (size_t i = 0; i < ELEMENTSOF(rig.lost); i++)
			assert_int_equal(rig.lost[i], 0);
	}
}

static void messages_of_16_mib_and_more(void **state _unused_)
{
	static const size_t sizes[] = { MYSQL_PACKET_MAX - 1, MYSQL_PACKET_MAX, 20 << 20 };

	for (size_t i = 0; i < ELEMENTSOF(sizes); i++) {
		_cleanup_buffer_ struct buffer text = { 0 };
		_script_ s = { .dialect.old_eof = i % 2 };
		struct expectation *e;

		send_login(&s);
		buffer_repeat(&text, 'x', sizes[i] - 1);
		e = send_text(&s, COM_QUERY, buffer_string(&text), 0);
		send_columns(&s, 1, 0);
		send_secret(&s, SERVER, i ? MYSQL_EOF : MYSQL_LENENC_3, sizes[i] - 1);
		send_rows(&s, 2, 5);
		send_terminator(&s, 0);
		e->rows = 3;
		e->end = s.bytes.size;
		check_whole(&s, 1 << 20, true);
	}
}

static void send_many_rows(struct script *s, size_t rows)
{
	struct expectation *e;

	send_login(s);
	e = send_text(s, COM_QUERY, "SELECT a", 0);
	send_columns(s, 1, 0);
	send_rows(s, e->rows = rows, 3);
}

static void a_hundred_thousand_rows_in_one_call(void **state _unused_)
{
	_script_ s = { 0 };

	send_many_rows(&s, 100000);
	send_terminator(&s, 0);
	s.expected[0].end = s.bytes.size;
	check_whole(&s, 1 << 20, false);
}

static void past_the_budget_only_the_row_count_is_lost(void **state _unused_)
{
	enum {
		TERMINATOR,
		OLD_EOF,
		FAILURE,
		FINAL_OK
	};

	for (int ending = TERMINATOR; ending <= FINAL_OK; ending++) {
		_script_ s = { .dialect.old_eof = ending == OLD_EOF };
		struct expectation *next;
		size_t end;

		send_many_rows(&s, 500000);
		if (ending == FAILURE)
			send_error(&s, 1317);
		else
			send_terminator(&s, ending == FINAL_OK ? SERVER_MORE_RESULTS : 0);
		if (ending == FINAL_OK)
			send_ok(&s, MYSQL_OK, 0, 0);
		end = s.bytes.size;
		next = send_text(&s, COM_QUERY, "DO 1", 0);
		send_ok(&s, MYSQL_OK, 0, 0);
		next->end = s.bytes.size;

		rig_start(CLIENT, TEXT_LIMIT);
		play(&s, 0, 2 << 20, false);
		assert_int_equal(rig.count, 2);
		assert_true(rig.outcomes[0].command.rows_unknown);
		assert_int_equal(rig.outcomes[0].command.end_ns, end);
		assert_int_equal(rig.outcomes[0].command.error_code, ending == FAILURE ? 1317 : 0);
		check_outcome(next, &rig.outcomes[1], 2 << 20);
		check_nothing_lost_or_leaked();
	}
}

/* ---- Particular cases ---- */

static void start_logged_in(bool client)
{
	_script_ s = { 0 };

	send_login(&s);
	rig_start(client, TEXT_LIMIT);
	play(&s, 0, SIZE_MAX / 2, false);
}

static void check_next_command_is_seen(size_t before)
{
	SEND(CLIENT, "\5\0\0\0\3DO 9");
	SEND(SERVER, OK_PACKET);
	assert_int_equal(rig.count, before + 1);
	assert_string_equal(rig.outcomes[before].statement, "DO 9");
}

static void a_reply_with_no_request_is_dropped(void **state _unused_)
{
	start_logged_in(SERVER);
	SEND(SERVER, OK_PACKET);
	SEND(CLIENT, "\1\0\0\0\16");
	SEND(SERVER, OK_PACKET OK_PACKET);
	SEND(SERVER, OK_PACKET);
	check_next_command_is_seen(1);
	assert_int_equal(rig.decoded, 1);
	check_nothing_lost_or_leaked();
}

static void a_broken_reply_is_counted_as_unmatched(void **state _unused_)
{
	start_logged_in(SERVER);
	SEND(CLIENT, "\5\0\0\0\3DO 1");
	SEND(SERVER, "\7\0\0\5\0\0\0\2\0\0\0");
	assert_int_equal(rig.lost[FRAMER_UNMATCHED], 1);
	check_next_command_is_seen(0);
}

static void unreadable_memory_is_counted(void **state _unused_)
{
	start_logged_in(SERVER);
	SEND(CLIENT, "\5\0\0\0\3DO 1");
	rig_send(SERVER, NULL, 11);
	assert_int_equal(rig.lost[FRAMER_UNREADABLE], 1);
	check_next_command_is_seen(0);
}

static void a_missed_reply_does_not_shift_the_pairs(void **state _unused_)
{
	start_logged_in(SERVER);
	SEND(CLIENT, "\5\0\0\0\3DO 1");
	rig.framer.gap = true;
	check_next_command_is_seen(0);
	assert_int_equal(rig.lost[FRAMER_UNMATCHED], 1);
}

static void check_pipeline_limit(int limit, bool spill_is_full)
{
	start_logged_in(CLIENT);
	rig.spill_is_full = spill_is_full;
	for (int i = 0; i < limit + 3; i++)
		SEND(CLIENT, "\5\0\0\0\3DO 1");
	for (int i = 0; i < limit + 3; i++)
		SEND(SERVER, OK_PACKET);
	assert_int_equal(rig.lost[FRAMER_QUEUE_FULL], 3);
	assert_int_equal(rig.lost[FRAMER_UNMATCHED], 0);
	assert_string_equal(rig.outcomes[limit - 1].statement, "DO 1");
	check_next_command_is_seen(limit);
}

static void a_pipeline_past_the_queue_is_counted(void **state _unused_)
{
	check_pipeline_limit(MYSQL_PIPELINE_MAX, false);
	check_pipeline_limit(MYSQL_PIPELINE_DEPTH, true);
}

static void a_close_waits_for_the_execution_before_it(void **state _unused_)
{
	start_logged_in(CLIENT);
	SEND(CLIENT, "\5\0\0\0\26DO 1\5\0\0\0\27\377\377\377\377\5\0\0\0\31\377\377\377\377");
	SEND(SERVER, "\14\0\0\1\0\7\0\0\0\0\0\0\0\0\0\0" OK_PACKET);
	assert_int_equal(rig.count, 3);
	assert_string_equal(rig.outcomes[1].statement, "DO 1");
	assert_int_equal(rig.outcomes[2].command.command, COM_STMT_CLOSE);
	assert_int_equal(decoder_usage(rig.decoder).prepared, 0);
}

static void a_command_refused_half_way_has_its_error(void **state _unused_)
{
	start_logged_in(SERVER);
	SEND(CLIENT, "\0\0\100\0\3INSERT 'ab");
	SEND(SERVER, "\14\0\0\1\377\201\4#08S01big");
	assert_int_equal(rig.count, 1);
	assert_int_equal(rig.outcomes[0].command.error_code, 1153);
	assert_true(rig.outcomes[0].command.truncated);
}

static void too_many_attributes_hide_the_text(void **state _unused_)
{
	_script_ s = { .dialect.attributes = true };

	send_login(&s);
	send_text(&s, COM_QUERY, "DO 1", FRAMER_ATTRIBUTES + 1);
	send_ok(&s, MYSQL_OK, 0, 0);
	rig_start(SERVER, TEXT_LIMIT);
	play(&s, 0, 100, true);
	assert_int_equal(rig.count, 1);
	assert_null(rig.outcomes[0].statement);
	assert_int_equal(rig.sent.size, 0);
}

static void compressed_connections_are_counted_and_left(void **state _unused_)
{
	static const __u32 flags[] = { CLIENT_COMPRESS, CLIENT_ZSTD, 0 /* joined late */ };

	for (size_t i = 0; i < ELEMENTSOF(flags); i++) {
		_script_ s = { .dialect.extra_capabilities = flags[i] };

		if (flags[i])
			send_login(&s);
		rig_start(SERVER, TEXT_LIMIT);
		play(&s, 0, 5, true);
		SEND(CLIENT, "\11\0\0\0\0\0\0\5\0\0\0\3DO 1");
		SEND(SERVER, "\13\0\0\1\0\0\0" OK_PACKET);
		assert_int_equal(rig.count, 0);
		assert_int_equal(rig.undecoded, 1);
		assert_int_equal(rig.decoded, 0);
	}
}

static void tls_is_followed_from_any_point_of_the_login(void **state _unused_)
{
	_script_ s = { .dialect.extra_capabilities = CLIENT_SSL };
	size_t plain, end;

	send_greeting(&s);
	send_hello(&s, 0);
	plain = s.bytes.size;
	s.turns[s.turn_count++] = (struct turn){ SERVER, plain }; /* the handshake comes between */
	send_hello(&s, 60);
	send_authentication(&s);
	end = s.turn_count;
	for (size_t turn = 1; turn < end; turn++) {
		rig_start(SERVER, TEXT_LIMIT);
		s.turn_count = 2;
		play(&s, 0, 1000, false);
		assert_true(rig.framer.conversation.encrypted);
		assert_int_equal(rig.decoded + rig.undecoded, 0);
		s.turn_count = end;
		play(&s, s.turns[turn].end, 1000, false);
		check_next_command_is_seen(0);
		assert_int_equal(rig.decoded, 1);
	}
}

#define ASKS_FOR_NAMES (CLIENT_PROTOCOL_41 | CLIENT_SECURE_CONNECTION | CLIENT_WITH_DATABASE)

static void ask_to_log_in(struct script *s, __u32 capabilities, const char *user, const char *schema)
{
	send_greeting(s);
	put_int(&s->payload, capabilities, 4);
	buffer_repeat(&s->payload, 0, 28);
	buffer_printf(&s->payload, "%s%c\6" SECRET "%s%c" SECRET, user, 0, schema, 0);
	send_payload(s, CLIENT);
}

static void names_come_from_a_login_that_succeeds(void **state _unused_)
{
	char longest[MYSQL_HELD_MAX - sizeof("ann")], too_long[sizeof(longest) + 1];
	const struct {
		__u32 capabilities;
		const char *sent, *shown;
	} cases[] = {
		{ ASKS_FOR_NAMES, "shop", "shop" },
		{ ASKS_FOR_NAMES, longest, longest },
		{ ASKS_FOR_NAMES, too_long, "?" },
		{ ASKS_FOR_NAMES & ~CLIENT_WITH_DATABASE, "a plugin's name", "" },
		{ ASKS_FOR_NAMES & ~CLIENT_SECURE_CONNECTION, "shop", "?" },
	};

	snprintf(longest, sizeof(longest), "%0*d", (int)sizeof(longest) - 1, 0);
	snprintf(too_long, sizeof(too_long), "%s0", longest);
	for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
		_script_ s = { .dialect.old_eof = true };

		ask_to_log_in(&s, cases[i].capabilities, "ann", cases[i].sent);
		send_authentication(&s);
		rig_start(CLIENT, TEXT_LIMIT);
		play(&s, 0, 1000, false);
		check_next_command_is_seen(0);
		assert_string_equal(rig.outcomes[0].user, "ann");
		assert_string_equal(rig.outcomes[0].schema, cases[i].shown);
		assert_string_equal(buffer_string(&rig.logins), "ok ");
		assert_null(strstr(buffer_string(&rig.sent), SECRET));
	}
}

static void a_refused_login_is_counted_and_its_name_stays_in_the_kernel(void **state _unused_)
{
	for (int client = 0; client < 2; client++) {
		_script_ denied = { 0 }, full = { 0 }, other = { 0 }, left = { 0 };

		ask_to_log_in(&denied, ASKS_FOR_NAMES, "mistyped", "shop");
		send_error(&denied, 1045);
		send_error(&full, ER_TOO_MANY_CONNECTIONS);
		send_error(&other, 1064);
		ask_to_log_in(&left, ASKS_FOR_NAMES, "ann", "shop");
		rig_start(client, TEXT_LIMIT);
		for (struct script **s = (struct script *[]){ &denied, &full, &other, &left, NULL }; *s;
		     s++) {
			rig.class = RIG_UNSEEN;
			play(*s, 0, 1000, false);
		}
		decoder_feed(rig.decoder, &(struct mysql_event){ .connection = 1, .kind = MYSQL_CLOSED },
			     sizeof(struct mysql_event));
		assert_string_equal(buffer_string(&rig.logins), "1045 1040 abandoned ");
		assert_int_equal(rig.sent.size, 0);
	}
}

static void other_protocols_give_nothing(void **state _unused_)
{
	_script_ s = { .random = 7 };

	for (int client = 0; client < 2; client++) {
		rig_start(client, TEXT_LIMIT);
		SEND(CLIENT, "*2\r\n$3\r\nGET\r\n$8\r\nSELECT 1\r\n");
		SEND(SERVER, "$-1\r\n");
		SEND(CLIENT, "Q\0\0\0\16SELECT 1;\0");
		SEND(SERVER, "Z\0\0\0\5I");
		SEND(CLIENT, "\11\0\0\0\3SELECT 1");
		SEND(SERVER, "\11\0\0\0\3SELECT 1");
		SEND(CLIENT, "\11\0\0\0\3SELECT 1");
		SEND(SERVER, "HTTP/1.1 400 Bad Request\r\n\r\n");
		for (int i = 0; i < 100000; i++) {
			__u8 bytes[24];

			for (size_t at = 0; at < sizeof(bytes); at++)
				bytes[at] = roll(&s, 4) ? roll(&s, 256) : 0;
			rig_send(roll(&s, 2), bytes, 1 + roll(&s, sizeof(bytes)));
		}
		assert_int_equal(rig.count + rig.decoded + rig.undecoded, 0);
		check_nothing_lost_or_leaked();
	}
}

static void the_other_side_is_not_read(void **state _unused_)
{
	_script_ s = { 0 };

	random_conversation(&s, 1);
	for (int client = 0; client < 2; client++) {
		rig_start(client, TEXT_LIMIT);
		rig.framer.sides ^= MYSQL_CLIENT | MYSQL_SERVER;
		play(&s, 0, 100, true);
		assert_int_equal(rig.count + rig.decoded + rig.sent.size, 0);
	}
}

static int stop(void **state _unused_)
{
	rig_stop();
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_split_gives_the_same_commands),
		cmocka_unit_test(one_byte_at_a_time_and_four),
		cmocka_unit_test(short_cuts_agree_with_the_script),
		cmocka_unit_test(joining_anywhere_gives_no_false_command),
		cmocka_unit_test(messages_of_16_mib_and_more),
		cmocka_unit_test(a_hundred_thousand_rows_in_one_call),
		cmocka_unit_test(past_the_budget_only_the_row_count_is_lost),
		cmocka_unit_test(a_reply_with_no_request_is_dropped),
		cmocka_unit_test(a_broken_reply_is_counted_as_unmatched),
		cmocka_unit_test(unreadable_memory_is_counted),
		cmocka_unit_test(a_missed_reply_does_not_shift_the_pairs),
		cmocka_unit_test(a_pipeline_past_the_queue_is_counted),
		cmocka_unit_test(a_close_waits_for_the_execution_before_it),
		cmocka_unit_test(a_command_refused_half_way_has_its_error),
		cmocka_unit_test(too_many_attributes_hide_the_text),
		cmocka_unit_test(compressed_connections_are_counted_and_left),
		cmocka_unit_test(names_come_from_a_login_that_succeeds),
		cmocka_unit_test(a_refused_login_is_counted_and_its_name_stays_in_the_kernel),
		cmocka_unit_test(tls_is_followed_from_any_point_of_the_login),
		cmocka_unit_test(other_protocols_give_nothing),
		cmocka_unit_test(the_other_side_is_not_read),
	};

	return cmocka_run_group_tests(tests, NULL, stop);
}
