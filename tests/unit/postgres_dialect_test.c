/* PostgreSQL's dialect: fixed examples, and generated statements against the server's own scanner. */
#include <pg_query.h>
#include <stdlib.h>

#include "probes/sets/postgres/dialect.h"
#include "probes/sql/statement.h"
#include "tests/unit/unit.h"

/* libpg_query's numbers for FCONST, SCONST, USCONST, BCONST, XCONST and ICONST. */
#define IS_LITERAL(token) (((token) >= 260 && (token) <= 264) || (token) == 266)

/* The scanner's own setting, which is the thread's. */
extern __thread bool standard_conforming_strings;

static struct sql_reader reader = { .dialect = &postgres_dialect, .max_shown = SQL_SHAPE_SIZE };

static const struct sql_statement *read_text(const char *text, bool raw)
{
	reader.raw = raw;
	return sql_read_statement(&reader, text, strlen(text), false);
}

TEST(shapes)
{
	static const char *const examples[][2] = {
		{ "select $1, $12::int, -1.5e-3, 0x1F, 1_000, .5", "SELECT ?, ?::int, ?, ?, ?, ?" },
		{ "select $$it's$$, $a$ $$ $a$, a$b$c from t", "SELECT ?, ?, a$b$c FROM t" },
		{ "select E'it\\'s', U&'\\0041', B'01', x'ff', N'a'", "SELECT ?, ?, ?, ?, ?" },
		{ "select E'a' -- more\n 'b\\', secret' from t", "SELECT ? FROM t" },
		{ "select 'C:\\' from t", "SELECT ? FROM t" },
		{ "select 'it\\'s secret' from t", "SELECT ? FROM t" },
		{ "select /* a /* b */ secret */ c -- d\r, e", "SELECT c, e" },
		{ "select \"Name\", \"name\", Name, \"from\"", "SELECT \"Name\", name, name, \"from\"" },
		{ "select array[1, -2], a[1:2], b=-1, c->>'k', d @> '{1}'",
		  "SELECT ARRAY[?], a[? : ?], b = ?, c ->> ?, d @> ?" },
		{ "select * from t where a in (1, 2) and b = any($1) and c is null",
		  "SELECT * FROM t WHERE a IN (?) AND b = ANY (?) AND c IS NULL" },
		{ "insert into t values (1, true), (2, null) on conflict do nothing",
		  "INSERT INTO t VALUES (?) ON CONFLICT DO NOTHING" },
		{ "savepoint s1; release \"s1\"; rollback to savepoint s2; deallocate _pg3_0; deallocate all",
		  "SAVEPOINT ?; RELEASE ?; ROLLBACK TO SAVEPOINT ?; DEALLOCATE ?; DEALLOCATE ALL" },
		{ "declare c1 cursor for select a from t; fetch 5 from c1; close c1; execute p(1)",
		  "DECLARE ? CURSOR FOR SELECT a FROM t; FETCH ? FROM ?; CLOSE ?; EXECUTE ? (?)" },
		{ "alter role r password \"secret\"", "ALTER role r PASSWORD ..." },
		{ "create table t (password text)", "CREATE TABLE t(PASSWORD text)" },
	};

	for (size_t i = 0; i < ELEMENTSOF(examples); i++)
		assert_string_equal(read_text(examples[i][0], false)->text, examples[i][1]);
}

TEST(prepared_and_plain_forms_share_a_digest)
{
	uint64_t plain = read_text("update t set a = -5, b = 'x'::text where c in (1, 2);", false)->digest;

	assert_int_equal(read_text("UPDATE t SET a=$1, b=$2::text WHERE c IN ($3)", false)->digest, plain);
}

TEST(operations)
{
	assert_int_equal(read_text("end", false)->operation, SQL_OP_COMMIT);
	assert_int_equal(read_text("start transaction", false)->operation, SQL_OP_BEGIN);
	assert_int_equal(read_text("with a as (select 1) delete from t", false)->operation, SQL_OP_DELETE);
	assert_int_equal(read_text("copy t from stdin", false)->operation, SQL_OP_COPY);
}

TEST(raw_text_loses_its_passwords)
{
	static const char *const examples[] = {
		"CREATE USER u ENCRYPTED PASSWORD $$secret$$",
		"alter role u password secret",
		"DO $$BEGIN CREATE ROLE u PASSWORD 'secret'; END$$",
		"CREATE USER MAPPING FOR u SERVER s OPTIONS (user 'u', password 'secret')",
		"CREATE SUBSCRIPTION s CONNECTION 'postgresql://u:secret@db/shop' PUBLICATION p",
		"SELECT dblink_connect('host=db password = secret')",
		"SELECT crypt('secret', gen_salt('bf'))",
		"UPDATE pg_authid SET rolpassword = 'secret'",
	};

	for (size_t i = 0; i < ELEMENTSOF(examples); i++) {
		assert_true(read_text(examples[i], true)->has_password);
		assert_null(
			memmem(reader.statement.text, reader.statement.length, "secret", strlen("secret")));
	}
	assert_string_equal(read_text("select 'shown'", true)->text, "select 'shown'");
}

static uint64_t take_number(const uint8_t **at)
{
	uint64_t number = 0;

	for (int shift = 0; shift == 0 || (*at)[-1] & 0x80; shift += 7)
		number |= (uint64_t)(*(*at)++ & 0x7f) << shift;
	return number;
}

/* Each word and number in the text is different, and has three digits. Returns how many were in literals. */
static size_t check_token(const char *text, const uint8_t *at, const uint8_t *end, const char *shape)
{
	uint64_t fields[5] = { 0 }; /* from 1: start, end, and the token's number at 4 */
	size_t count = 0;

	while (at < end) {
		uint64_t field = take_number(&at) >> 3, value = take_number(&at);

		if (field < ELEMENTSOF(fields))
			fields[field] = value;
	}
	for (size_t i = fields[1]; IS_LITERAL(fields[4]) && i + 3 <= fields[2]; i++) {
		if (strspn(text + i, "0123456789") != 3 || (i && strchr("0123456789", text[i - 1])))
			continue;
		if (memmem(shape, strlen(shape), text + i, 3))
			fail_msg("%.3s is in a literal of\n%s\nand is shown in\n%s", text + i, text, shape);
		count++;
	}
	return count;
}

/* The scan comes as a protobuf message, whose second field is the tokens. */
static size_t check_against_the_scanner(const char *text, const char *shape)
{
	PgQueryScanResult scan = pg_query_scan(text);
	const uint8_t *at = (const uint8_t *)scan.pbuf.data;
	size_t count = 0;

	while (!scan.error && at < (const uint8_t *)scan.pbuf.data + scan.pbuf.len) {
		uint64_t key = take_number(&at), size = take_number(&at);

		if (key >> 3 != 2)
			continue;
		count += check_token(text, at, at + size, shape);
		at += size;
	}
	pg_query_free_scan_result(scan);
	return count;
}

TEST(all_that_the_server_takes_for_a_literal_is_hidden)
{
	static const char *const pieces[] = {
		"'",   "'",   "'", "''", "E'", "e'", "U&'", "B'", "x'", "N'", "\\", "\\'",	"\\\\",	 "$$",
		"$a$", "$b$", "$", "\"", "/*", "*/", "--",  "\n", "\r", " ",  " ",  ",",	", ",	 "(",
		")",   "[",   "]", "::", ".",  "-",  "+",   "e",  "=",	"&",  ";",  " select ", " in (", "é",
	};
	_cleanup_buffer_ struct buffer text = { 0 };
	unsigned seed = 1;
	size_t hidden = 0;

	for (int run = 0; run < 60000; run++) {
		text.size = 0;
		for (unsigned count = 2 + rand_r(&seed) % 14, mark = 100; count; count--) {
			buffer_puts(&text, pieces[rand_r(&seed) % ELEMENTSOF(pieces)]);
			if (rand_r(&seed) % 2)
				buffer_printf(&text, "%s%u%s",
					      (const char *[]){ "", "w", " w", " " }[rand_r(&seed) % 4],
					      mark++, rand_r(&seed) % 2 ? " " : "");
		}
		standard_conforming_strings = run % 2;
		hidden += check_against_the_scanner(buffer_string(&text),
						    read_text(buffer_string(&text), false)->text);
	}
	assert_in_range(hidden, 10000, SIZE_MAX);
	pg_query_exit();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(shapes),
		cmocka_unit_test(prepared_and_plain_forms_share_a_digest),
		cmocka_unit_test(operations),
		cmocka_unit_test(raw_text_loses_its_passwords),
		cmocka_unit_test(all_that_the_server_takes_for_a_literal_is_hidden),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
