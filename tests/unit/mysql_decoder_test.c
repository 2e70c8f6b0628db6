/* The decoder's own jobs: joining text to outcomes, prepared statements, and counting connections once. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>
#include <sys/socket.h>

#include "probes/sockets/peer.h"
#include "tests/unit/mysql_rig.h"

#define PID 42
#define CONNECTIONS 8

static __u32 serials[CONNECTIONS];

static void start(bool raw, size_t max_prepared)
{
	struct decoder_options options = rig_options();

	rig_stop();
	memset(serials, 0, sizeof(serials));
	options.raw = raw;
	options.max_prepared = max_prepared;
	rig.decoder = decoder_new(&options);
}

static void piece(__u32 connection, __u8 kind, __u16 offset, const char *text)
{
	struct mysql_text_event event = {
		{ 0, connection, kind, MYSQL_SERVER }, serials[connection], offset, strlen(text)
	};

	memcpy(event.text, text, event.length);
	assert_false(
		decoder_feed(rig.decoder, &event, offsetof(struct mysql_text_event, text) + event.length));
}

static const struct outcome *finish(__u32 connection, struct mysql_command command)
{
	struct mysql_command_event event = { { 0, connection, MYSQL_COMMAND, MYSQL_SERVER }, command };

	event.command.serial = serials[connection]++;
	assert_true(decoder_feed(rig.decoder, &event, OUTCOME_SIZE));
	return &rig.outcomes[rig.count - 1];
}

static void notice(__u32 connection, __u8 kind)
{
	struct mysql_notice event = { { 0, connection, kind, MYSQL_CLIENT }, { .pid = PID } };

	assert_false(decoder_feed(rig.decoder, &event, sizeof(event)));
}

static const struct outcome *with_text(__u32 connection, __u8 command, const char *text, __u32 id)
{
	piece(connection, MYSQL_TEXT, 0, text);
	return finish(connection, (struct mysql_command){ .command = command,
							  .text_length = strlen(text),
							  .statement_id = id });
}

static const struct outcome *with_id(__u32 connection, __u8 command, __u32 id)
{
	return finish(connection, (struct mysql_command){ .command = command, .statement_id = id });
}

static const char *execute(__u32 connection, __u32 id)
{
	return with_id(connection, COM_STMT_EXECUTE, id)->statement ?: "(unknown)";
}

static void literals_show_only_when_raw(void **state _unused_)
{
	start(false, 0);
	assert_string_equal(with_text(1, COM_QUERY, "select 'x'", 0)->statement, "SELECT ?");
	start(true, 0);
	assert_string_equal(with_text(1, COM_QUERY, "select 'x'", 0)->statement, "select 'x'");
}

static void a_short_statement_may_come_with_its_outcome(void **state _unused_)
{
	struct mysql_command_event event = { { .kind = MYSQL_COMMAND, .has_text = true },
					     { .command = COM_QUERY, .text_length = 4 },
					     .text = "DO 1 and stale bytes" };

	start(true, 0);
	assert_true(decoder_feed(rig.decoder, &event, OUTCOME_SIZE + 4));
	assert_true(decoder_feed(rig.decoder, &event, OUTCOME_SIZE));
	assert_string_equal(rig.outcomes[0].statement, "DO 1");
	assert_null(rig.outcomes[1].statement);
}

static void a_password_hides_the_error_too(void **state _unused_)
{
	const char *text = "CREATE USER u IDENTIFIED BY 'hunter2' oops", *message = "near 'hunter2'";
	struct mysql_command failed = { .command = COM_QUERY,
					.error_code = 1064,
					.text_length = strlen(text),
					.message_length = strlen(message) };
	const struct outcome *outcome;

	start(true, 0);
	piece(1, MYSQL_TEXT, 0, text);
	piece(1, MYSQL_MESSAGE, 0, message);
	outcome = finish(1, failed);
	assert_null(strstr(outcome->statement, "hunter2"));
	assert_null(outcome->message);

	piece(1, MYSQL_MESSAGE, 0, message); /* and so does not knowing the statement */
	assert_null(finish(1, failed)->message);
}

static void a_lost_piece_makes_the_statement_unknown(void **state _unused_)
{
	static const char *const pieces[] = { "DO '", "abcd", "ef' " };

	for (size_t lost = 0; lost <= ELEMENTSOF(pieces); lost++) {
		start(false, 0);
		for (size_t i = 0; i < ELEMENTSOF(pieces); i++)
			if (i != lost)
				piece(1, MYSQL_TEXT, 4 * i, pieces[i]);
		const char *statement =
			finish(1, (struct mysql_command){ .command = COM_QUERY, .text_length = 12 })
				->statement;
		assert_string_equal(statement ?: "(unknown)",
				    lost < ELEMENTSOF(pieces) ? "(unknown)" : "DO ?");
	}
}

static void text_is_not_lent_to_a_later_command(void **state _unused_)
{
	start(true, 0);
	piece(1, MYSQL_TEXT, 0, "DO 1");
	serials[1] += MYSQL_PIPELINE_DEPTH;
	assert_null(finish(1, (struct mysql_command){ .command = COM_QUERY, .text_length = 4 })->statement);
}

static void prepared_statements_belong_to_their_connection(void **state _unused_)
{
	start(true, 8);
	with_text(1, COM_STMT_PREPARE, "DO a", 1);
	with_text(1, COM_STMT_PREPARE, "DO b", 2);
	with_text(2, COM_STMT_PREPARE, "DO b", 1);
	assert_string_equal(execute(1, 1), "DO a");
	assert_string_equal(execute(2, 1), "DO b");
	assert_string_equal(execute(2, 2), "(unknown)");

	with_id(1, COM_STMT_CLOSE, 1);
	assert_string_equal(execute(1, 1), "(unknown)");
	with_id(1, COM_RESET_CONNECTION, 0);
	assert_string_equal(execute(1, 2), "(unknown)");
	assert_string_equal(execute(2, 1), "DO b");
	notice(2, MYSQL_CLOSED);
	assert_int_equal(decoder_usage(rig.decoder).prepared, 0);
	assert_int_equal(decoder_usage(rig.decoder).connections, 1);
}

static void the_last_prepared_is_not_guessed(void **state _unused_)
{
	start(true, 8);
	with_text(1, COM_STMT_PREPARE, "DO a", 1);
	assert_string_equal(execute(1, MYSQL_LAST_PREPARED), "DO a");
	serials[1]++;
	assert_string_equal(execute(1, MYSQL_LAST_PREPARED), "(unknown)");
	assert_string_equal(execute(1, MYSQL_LAST_PREPARED), "(unknown)");

	with_text(1, COM_STMT_PREPARE, "DO b", 3);
	finish(1, (struct mysql_command){ .command = COM_STMT_PREPARE, .error_code = 1064 });
	assert_string_equal(execute(1, MYSQL_LAST_PREPARED), "(unknown)");
}

static void the_cache_forgets_the_least_recently_executed(void **state _unused_)
{
	start(true, 2);
	with_text(1, COM_STMT_PREPARE, "DO a", 1);
	with_text(1, COM_STMT_PREPARE, "DO b", 2);
	execute(1, 1);
	with_text(1, COM_STMT_PREPARE, "DO c", 3);
	assert_string_equal(execute(1, 1), "DO a");
	assert_string_equal(execute(1, 2), "(unknown)");
	assert_int_equal(decoder_usage(rig.decoder).prepared_evictions, 1);
}

static void the_cache_has_a_limit_in_bytes(void **state _unused_)
{
	char text[MYSQL_PIECE_MAX + 1];

	start(true, SIZE_MAX);
	for (__u32 id = 0; id < PREPARED_TEXT_BYTES_MAX / MYSQL_PIECE_MAX + 5; id++) {
		snprintf(text, sizeof(text), "DO %*u", MYSQL_PIECE_MAX - 3, id);
		with_text(1, COM_STMT_PREPARE, text, id);
	}
	assert_int_equal(decoder_usage(rig.decoder).prepared_evictions, 5);
}

static void connections_whose_end_was_lost_make_way(void **state _unused_)
{
	start(true, 8);
	with_text(0, COM_STMT_PREPARE, "DO a", 1);
	for (__u32 connection = 1; connection < CONNECTIONS; connection++) {
		with_text(connection, COM_STMT_PREPARE, "DO b", 1);
		assert_string_equal(execute(0, 1), "DO a");
	}
	assert_int_equal(decoder_usage(rig.decoder).connections, rig_options().max_connections);
	assert_int_equal(decoder_usage(rig.decoder).prepared, rig_options().max_connections);
}

static void a_tls_connection_is_counted_once(void **state _unused_)
{
	static const __u8 verdicts[] = { MYSQL_DECODED, MYSQL_TLS_UNSEEN, MYSQL_COMPRESSED, MYSQL_CLOSED };

	for (size_t i = 0; i < ELEMENTSOF(verdicts); i++) {
		start(false, 0);
		notice(1, MYSQL_TLS_STARTED);
		decoder_give_up_tls(rig.decoder, PID + 1);
		assert_int_equal(rig.decoded + rig.undecoded, 0);
		notice(1, verdicts[i]);
		decoder_give_up_tls(rig.decoder, PID);
		notice(1, MYSQL_CLOSED);
		assert_int_equal(rig.decoded, verdicts[i] == MYSQL_DECODED);
		assert_int_equal(rig.undecoded, verdicts[i] != MYSQL_DECODED);
	}
	start(false, 0);
	notice(1, MYSQL_TLS_STARTED);
	decoder_give_up_tls(rig.decoder, PID);
	notice(1, MYSQL_DECODED);
	assert_int_equal(rig.undecoded, 1);
	assert_int_equal(rig.decoded, 0);
}

static void servers_are_known_by_name(void **state _unused_)
{
	static const char yes[][COMM_SIZE] = { "mysqld", "mysqld-debug", "mariadbd" };
	static const char no[][COMM_SIZE] = { "mysql", "mysqldump", "mysqld_exporter", "mariadbd-safe", "" };

	for (size_t i = 0; i < ELEMENTSOF(yes); i++)
		assert_true(mysql_is_server_name(yes[i]));
	for (size_t i = 0; i < ELEMENTSOF(no); i++)
		assert_false(mysql_is_server_name(no[i]));
}

static void peers_read_as_people_write_them(void **state _unused_)
{
	static const struct {
		struct socket_peer peer;
		const char *text;
	} cases[] = {
		{ { AF_INET, 3306, { 192, 0, 2, 1 } }, "192.0.2.1:3306" },
		{ { AF_INET6, 80, { [15] = 1 } }, "[::1]:80" },
		{ { AF_INET6, 80, { [10] = 255, 255, 127, 0, 0, 2 } }, "127.0.0.2:80" },
		{ { AF_UNIX }, "unix" },
		{ { 0 }, "" },
	};
	char text[SOCKET_PEER_TEXT_SIZE];

	for (size_t i = 0; i < ELEMENTSOF(cases); i++)
		assert_string_equal(socket_peer_format(&cases[i].peer, text), cases[i].text);
}

static int stop(void **state _unused_)
{
	rig_stop();
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(literals_show_only_when_raw),
		cmocka_unit_test(a_short_statement_may_come_with_its_outcome),
		cmocka_unit_test(a_password_hides_the_error_too),
		cmocka_unit_test(a_lost_piece_makes_the_statement_unknown),
		cmocka_unit_test(text_is_not_lent_to_a_later_command),
		cmocka_unit_test(prepared_statements_belong_to_their_connection),
		cmocka_unit_test(the_last_prepared_is_not_guessed),
		cmocka_unit_test(the_cache_forgets_the_least_recently_executed),
		cmocka_unit_test(the_cache_has_a_limit_in_bytes),
		cmocka_unit_test(connections_whose_end_was_lost_make_way),
		cmocka_unit_test(a_tls_connection_is_counted_once),
		cmocka_unit_test(servers_are_known_by_name),
		cmocka_unit_test(peers_read_as_people_write_them),
	};

	return cmocka_run_group_tests(tests, NULL, stop);
}
