/* Generated PostgreSQL conversations, cut into calls at random, through the framer and the decoder. */
#include <endian.h>

#include "probes/sets/postgres/title.h"
#include "tests/unit/postgres_rig.h"
#include "tests/unit/unit.h"

#define SECRET "s3cr3t"
#define BYTES(text) text, sizeof(text) - 1

static unsigned seed;
static struct buffer requests, replies, expected;

static unsigned below(unsigned limit)
{
	return (unsigned)rand_r(&seed) % limit;
}

static void put(struct buffer *out, char type, const char *body, size_t size)
{
	uint32_t length = htobe32(4 + size);

	if (type)
		buffer_putc(out, type);
	buffer_append(out, &length, sizeof(length));
	buffer_append(out, body, size);
}

/* In calls of up to `largest` bytes. */
static void deliver(struct buffer *bytes, unsigned largest)
{
	for (size_t at = 0, size; at < bytes->size; at += size) {
		size = 1 + below(largest);
		size = MIN(size, bytes->size - at);
		rig_call(bytes == &replies, bytes->data + at, size);
	}
	bytes->size = 0;
}

static void exchange(unsigned largest)
{
	deliver(&requests, largest);
	deliver(&replies, largest);
}

static void put_rows(unsigned count)
{
	while (count--) {
		put(&replies, 'D', BYTES("\0\1\0\0\0\13" SECRET "Z\0\0\0\5"));
		if (!below(20))
			put(&replies, "NAS"[below(3)], BYTES("M" SECRET "\0\0"));
	}
}

/* Returns whether it failed. */
static bool put_result(const char *command, const char *shape)
{
	unsigned rows = below(4) ? below(4) : below(300);
	bool fails = !below(5);
	char tag[32];

	put_rows(rows);
	if (fails)
		put(&replies, 'E', BYTES("SERROR\0VERROR\0C22012\0M" SECRET "\0D" SECRET "\0\0"));
	else
		put(&replies, 'C', tag, snprintf(tag, sizeof(tag), "SELECT %u", rows) + 1);
	buffer_printf(&expected, "%s [%s] %u %s\n", command, shape, rows, fails ? "22012" : "");
	return fails;
}

static void put_pipeline(void)
{
	bool skipped = false;

	for (unsigned count = 1 + below(below(4) ? 3 : 60); count; count--) {
		char parse[40], shape[32];
		bool named = below(2);

		snprintf(shape, sizeof(shape), named ? "SELECT kept" : "SELECT c%u", below(1000));
		if (!named)
			put(&requests, 'P', parse,
			    snprintf(parse, sizeof(parse), "%c%s%c%c", 0, shape, 0, 0) + 1);
		if (named)
			put(&requests, 'B', BYTES("\0kept\0\0\0\0\1\0\0\0\6" SECRET "\0\0"));
		else
			put(&requests, 'B', BYTES("\0\0\0\0\0\1\0\0\0\6" SECRET "\0\0"));
		put(&requests, 'D', BYTES("P\0"));
		put(&requests, 'E', BYTES("\0\0\0\0\0"));
		if (skipped)
			continue;
		if (!named) {
			put(&replies, '1', BYTES(""));
			buffer_printf(&expected, "prepare [%s] 0 \n", shape);
		}
		put(&replies, '2', BYTES(""));
		put(&replies, 'T', BYTES("\0\1" SECRET));
		skipped = put_result("execute", shape);
	}
	put(&requests, 'S', BYTES(""));
}

static void log_in(unsigned largest)
{
	put(&requests, 0, BYTES("\x04\xd2\x16\x2f"));
	buffer_putc(&replies, 'N');
	exchange(largest);
	put(&requests, 0, BYTES("\0\3\0\2options\0" SECRET "\0replication\0off\0user\0ann\0\0"));
	put(&replies, 'R', BYTES("\0\0\0\5" SECRET));
	exchange(largest);
	put(&requests, 'p', BYTES(SECRET "\0"));
	put(&replies, 'K', BYTES("\0\0\0\7" SECRET));
	put(&replies, 'Z', BYTES("I"));
	exchange(largest);
	buffer_puts(&expected, "login ann ann ok\n");
}

static void converse(unsigned largest)
{
	put(&requests, 'P', BYTES("kept\0SELECT kept\0\0\0"));
	put(&requests, 'S', BYTES(""));
	put(&replies, '1', BYTES(""));
	put(&replies, 'Z', BYTES("I"));
	buffer_puts(&expected, "prepare [SELECT kept] 0 \n");
	for (int turn = 0; turn < 12; turn++) {
		if (below(4))
			exchange(largest);
		if (below(2)) {
			put_pipeline();
		} else {
			put(&requests, 'Q', BYTES("select 'a'\0"));
			put_result("query", "SELECT ?");
		}
		put(&replies, 'Z', BYTES("I"));
	}
	exchange(largest);
}

static int begin(void **state _unused_)
{
	requests.size = replies.size = expected.size = 0;
	rig_start(false, false);
	return 0;
}

TEST(any_cutting_gives_the_same_commands_and_no_secret)
{
	for (unsigned run = 0; run < 200; run++) {
		unsigned largest = (unsigned[]){ 1, 7, 100, 1 << 20 }[run % 4];

		seed = run;
		expected.size = 0;
		rig_start(below(2), false);
		if (below(2))
			log_in(largest);
		converse(largest);
		rig_close();
		assert_string_equal(buffer_string(&rig.reported), buffer_string(&expected));
		assert_null(memmem(rig.sent.data, rig.sent.size, BYTES(SECRET)));
		assert_int_equal(rig.decoder->pool.bytes + rig.decoder->pool.lost[LOSS_UNMATCHED], 0);
	}
}

TEST(a_refused_name_stays_in_the_kernel_even_under_raw)
{
	rig_start(false, true);
	put(&requests, 0, BYTES("\0\3\0\0user\0" SECRET "\0\0"));
	put(&replies, 'R', BYTES("\0\0\0\0"));
	put(&replies, 'E', BYTES("SFATAL\0C28000\0Mrole " SECRET " does not exist\0\0"));
	exchange(100);
	assert_string_equal(buffer_string(&rig.reported), "login - - 28000\n");
	assert_null(memmem(rig.sent.data, rig.sent.size, BYTES(SECRET)));
}

TEST(a_broken_reply_is_counted_and_the_next_command_is_joined)
{
	log_in(100);
	put(&requests, 'Q', BYTES("select lost\0"));
	put(&replies, '?', BYTES("nonsense"));
	exchange(100);
	converse(100);
	assert_string_equal(buffer_string(&rig.reported), buffer_string(&expected));
	assert_int_equal(rig.decoder->pool.lost[LOSS_UNMATCHED], 1);
}

TEST(a_long_statement_is_cut_and_an_unanswered_one_is_abandoned)
{
	char text[3000] = "select 1, '";

	log_in(100);
	memset(text + strlen(text), 'x', sizeof(text) - 1 - strlen(text));
	put(&requests, 'Q', text, sizeof(text));
	exchange(1000);
	rig_close();
	assert_contains(buffer_string(&rig.reported), "query [SELECT ?, ? ...] 0 abandoned\n");
	assert_in_range(rig.sent.size, RIG_TEXT_LIMIT, sizeof(text) - 1);
}

TEST(random_bytes_give_nothing)
{
	for (seed = 0; seed < 20000;) {
		unsigned next = seed + 1;
		uint8_t bytes[64];

		for (size_t i = 0; i < sizeof(bytes); i++)
			bytes[i] = below(3) ? below(256) : 0;
		bytes[0] = "QPB"[below(4)];
		seed = next;
		if (!framer_may_begin(bytes, 8) || seed % 16)
			continue;
		rig_start(false, false);
		rig_call(false, bytes, 32);
		rig_call(true, bytes + 32, 32);
		rig_close();
		assert_int_equal(rig.reported.size, 0);
	}
}

TEST(a_title_is_read_only_if_it_has_one_meaning)
{
	static const char *const examples[][3] = {
		{ "postgres: ann shop [local] idle", "ann", "shop" },
		{ "postgres: 15/main: ann shop ::1(5000) idle in transaction", "ann", "shop" },
		{ "postgres: ann lee shop 10.0.0.1(5000) idle" },
		{ "postgres: j??rg shop [local] idle" },
		{ "postgres: walsender ann [local] idle" },
		{ "/usr/bin/postgres" },
	};

	for (size_t i = 0; i < ELEMENTSOF(examples); i++) {
		char title[POSTGRES_TITLE_SIZE] = "";
		struct postgres_login_names names;

		memcpy(title, examples[i][0], strlen(examples[i][0]) + 1);
		assert_int_equal(postgres_read_title(title, &names), examples[i][1] != NULL);
		if (!examples[i][1])
			continue;
		assert_string_equal(names.user, examples[i][1]);
		assert_string_equal(names.database, examples[i][2]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_cutting_gives_the_same_commands_and_no_secret),
		cmocka_unit_test_setup(a_refused_name_stays_in_the_kernel_even_under_raw, begin),
		cmocka_unit_test_setup(a_broken_reply_is_counted_and_the_next_command_is_joined, begin),
		cmocka_unit_test_setup(a_long_statement_is_cut_and_an_unanswered_one_is_abandoned, begin),
		cmocka_unit_test(random_bytes_give_nothing),
		cmocka_unit_test(a_title_is_read_only_if_it_has_one_meaning),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
