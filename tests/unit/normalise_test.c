#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/text.h"
#include "probes/sets/mysql/dialect.h"
#include "probes/sql/redact.h"
#include "probes/sql/statement.h"
#include "tests/unit/sql_samples.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct example {
	const char *text, *expected;
};

static struct sql_shape shape;

/* From a copy of the exact size, so that ASan sees a read past the end. */
static const char *normalise(const char *text, size_t length, bool truncated)
{
	char *copy = memcpy(malloc(length ?: 1), text, length);

	sql_normalise(&mysql_dialect, &shape, copy, length, truncated);
	free(copy);
	assert_int_equal(strlen(shape.text), shape.length);
	return shape.text;
}

static void check(const struct example *examples, size_t count, bool truncated)
{
	for (size_t i = 0; i < count; i++)
		assert_string_equal(normalise(examples[i].text, strlen(examples[i].text), truncated),
				    examples[i].expected);
}

static void literals_become_placeholders(void **state)
{
	static const char *const literals[] = {
		"1",
		"-1",
		"+ 1",
		"- -1",
		"1.5",
		".5",
		"5.",
		"1e10",
		"1.5E-3",
		"0x1F",
		"0X1f",
		"0b101",
		"x'1F'",
		"B'01'",
		"N'a'",
		"''",
		"'a'",
		"\"a\"",
		"'a''b'",
		"\"a\"\"b\"",
		"'a\\'b'",
		"'a\\\\'",
		"'a' 'b'",
		"'a\"b'",
		"'/* a'",
		"'-- a'",
		"'#'",
		"'`'",
		"'a\nb'",
		"_utf8mb4'a'",
		"_binary 'a'",
		"_binary 0x00",
		"_latin1 x'41'",
		"NULL",
		"true",
		"False",
		"\\N",
		"?",
		"$$a'b$$",
		"$js$ $$ $js$",
		"'\xe4\xb8\xad\\''",
	};
	char text[100];

	(void)state;
	for (size_t i = 0; i < COUNT(literals); i++) {
		int length =
			snprintf(text, sizeof(text), "select a from t where b=%s and c='x'", literals[i]);

		assert_string_equal(normalise(text, length, false), "SELECT a FROM t WHERE b = ? AND c = ?");
	}
}

static void case_spacing_and_comments_do_not_matter(void **state)
{
	static const struct example examples[] = {
		{ "  sElEcT\n\tA ,b FROM `Db` . `T` ; ", "SELECT a, b FROM db.t" },
		{ "/* it's */ select/**/a -- it's\n, b # it's\nfrom t --", "SELECT a, b FROM t" },
		{ "select /*+ MAX_EXECUTION_TIME(5) */ count( * ) from t", "SELECT COUNT(*) FROM t" },
		{ "/*!40101 SET NAMES 'utf8' */;", "SET NAMES ?" },
		{ "/*M!100100 SET a=1*/", "SET a = ?" },
		{ "/*M!999999\\- it's a sandbox */ do 1", "DO ?" },
		{ "select 1--1, a-1, (a)-1, -a", "SELECT ? - ?, a - ?, (a) - ?, - a" },
		{ "select a<=>b,a<>b,a->>'$.x',@v:=1,@@global.x",
		  "SELECT a <=> b, a <> b, a ->> ?, @v := ?, @@global.x" },
		{ "select `order`, t.order, t.`order`, `a b`, `a``b`, `start`, count from t",
		  "SELECT `order`, t.order, t.order, `a b`, `a``b`, START, count FROM t" },
		{ "select t1.c2 from db.2fa, 3d", "SELECT t1.c2 FROM db.2fa, 3d" },
		{ "select `\xe4\xb8\xad` from `\xe6\x96\x87`", "SELECT \xe4\xb8\xad FROM \xe6\x96\x87" },
		{ "select 1 where a is null or b is not true", "SELECT ? WHERE a IS NULL OR b IS NOT TRUE" },
		{ "select 'a'from t;;select 2", "SELECT ? FROM t; SELECT ?" },
		{ "drop user 'a'@'b'", "DROP user ?@?" },
		{ "", "" },
		{ "-- nothing", "" },
	};

	(void)state;
	check(examples, COUNT(examples), false);
}

static void lists_and_rows_collapse(void **state)
{
	static const struct example examples[] = {
		{ "a in (1)", "a IN (?)" },
		{ "a not in(1,-2,'x',null)", "a NOT IN (?)" },
		{ "(a,b) in ((1,2),(3,4))", "(a, b) IN ((?))" },
		{ "a in (unhex('a'),unhex('b'),unhex('c'))", "a IN (unhex(?))" },
		{ "a in (select 1,2,3)", "a IN (SELECT ?, ?, ?)" },
		{ "a in (,,)", "a IN (,,)" },
		{ "call p(1,2)", "CALL p(?, ?)" },
		{ "insert t value(1,default)", "INSERT t VALUE (?)" },
		{ "insert t values(),()", "INSERT t VALUES ()" },
		{ "insert t(a,b) values (1,'('),(null,')'),(3,(4))", "INSERT t(a, b) VALUES (?)" },
		{ "insert t values (1,2,now()),(3,4,now())", "INSERT t VALUES (?, NOW())" },
		{ "insert t values row(1,2),row(3,4)", "INSERT t VALUES ROW (?)" },
		{ "insert t values (1),(2) on duplicate key update a=f(values(a),(b)),c=3",
		  "INSERT t VALUES (?) ON DUPLICATE KEY UPDATE a = f(VALUES (a), (b)), c = ?" },
	};

	(void)state;
	check(examples, COUNT(examples), false);
}

static void other_modes_and_character_sets_are_recognised(void **state)
{
	static const struct example examples[] = {
		{ "select 'C:\\', 'secret'", "SELECT ?, ?" },
		{ "select 'C:\\', ' secret', 'D:\\', ' secret'", "SELECT ?, ?, ?, ?" },
		{ "select \"a\\\", 'it\\'s \" secret'", "SELECT ?, ?" },
		{ "select '\x95\\', 'it\\'s secret'", "SELECT ?, ?" },
		{ "select '\xb1\x95\\', 'it\\'s secret'", "SELECT ?, ?" },
		{ "select `\x95``, 'a` secret'", "SELECT `\x95``, ?" },
		/* Valid both with and without escapes. */
		{ "select a, 'x\\', secret -- '", "SELECT a, ? ..." },
	};

	(void)state;
	check(examples, COUNT(examples), false);
}

static void what_any_reading_takes_for_a_literal_is_hidden(void **state)
{
	static const struct example examples[] = {
		{ "select 1 as [a'b], '+ secret!' as [c'd]", "SELECT ? AS [ a ? ..." },
		{ "select '\x9a\\' secret #', '\xb3\\'", "SELECT ? ..." },
		{ "select 'a\\' secret #'b", "SELECT ? ..." },
		{ "select 1 $a$, '$a$ secret #'", "SELECT ? ..." },
		{ "select 1 `\xe4\xb8\xad``, 'a` secret #'", "SELECT ? ..." },
		{ "select a,\xa0"
		  "4111",
		  "SELECT a ..." },
		{ "select 'a\\' secret ', /*M! \\ */ '\\' #'", "SELECT ? ..." },
		{ "select 1 --\xa0'\n, ' secret #'", "SELECT ? ..." },
		{ "select /*M! # */ '\n secret #'", "SELECT ..." },
		{ "select /*M! /* */ ' */ secret #'", "SELECT ..." },
		{ "select /*!99999 /* */ ' */ ' secret #'", "SELECT ?" },
		/* These mean the same in every reading, or hide no more in another. */
		{ "select [a b] from [t] where c = '[x]'", "SELECT [ a b ] FROM [ t ] WHERE c = ?" },
		{ "select `\xe5\x90\x8d` from t where a = 'x' or `\xe6\x96\x87`",
		  "SELECT \xe5\x90\x8d FROM t WHERE a = ? OR \xe6\x96\x87" },
		{ "select 'it\\'s #1', b", "SELECT ?, b" },
		{ "update t set a='it\\'s late', b='#fff' where c", "UPDATE t SET a = ?, b = ? WHERE c" },
		{ "select /*!80000 a /* b */, 'c' */, /*M! d */ from t", "SELECT a, ?, d FROM t" },
	};
	static const struct example cut[] = {
		{ "select 'it\\'s a day', b, c, d", "SELECT ?, b, c, ..." },
		{ "insert t values ('Bob\\'s, too'), ('a'), ('b", "INSERT t VALUES (?)" },
	};

	(void)state;
	check(examples, COUNT(examples), false);
	check(cut, COUNT(cut), true);
}

static void only_the_names_of_savepoints_and_prepared_statements_go(void **state)
{
	static const struct example examples[] = {
		{ "savepoint a; do 1; rollback to b; execute c",
		  "SAVEPOINT ?; DO ?; ROLLBACK TO ?; EXECUTE ?" },
		{ "begin not atomic savepoint a; if x then execute b; else rollback to c; end if; end",
		  "BEGIN NOT atomic SAVEPOINT ?; IF x THEN EXECUTE ?; ELSE ROLLBACK TO ?; END IF; END" },
		{ "set statement a=1 for execute b using 2", "SET statement a = ? FOR EXECUTE ? USING ?" },
		{ "execute immediate 'do 1'", "EXECUTE immediate ?" },
		{ "execute immediate @a", "EXECUTE immediate @a" },
		{ "select prepare a from savepoint b", "SELECT PREPARE a FROM SAVEPOINT b" },
		{ "select case when a then savepoint end", "SELECT CASE WHEN a THEN SAVEPOINT END" },
		{ "delete a from a join execute b using (c)", "DELETE a FROM a JOIN EXECUTE b USING (c)" },
		{ "rename table rollback to a", "RENAME TABLE ROLLBACK TO a" },
		{ "alter table t modify savepoint int", "ALTER TABLE t modify SAVEPOINT int" },
		{ "grant execute on a to b", "GRANT EXECUTE ON a TO b" },
	};

	(void)state;
	check(examples, COUNT(examples), false);
}

static void a_label_of_any_size_keeps_both_ends_and_whole_characters(void **state)
{
	char text[1000], label[sizeof(text)];

	(void)state;
	for (int columns = 0; columns < 40; columns++) {
		char *end = stpcpy(text, "SELECT a");

		for (int i = 0; i < 60; i++)
			end = stpcpy(end, i == columns	? " FROM t "
					  : columns % 2 ? ", \xc3\xa9"
							  "b"
							: "\xe4\xb8\xad");
		end = stpcpy(end, "z");
		for (size_t limit = 0; limit < (size_t)(end - text); limit++) {
			size_t length =
				sql_abridge(memcpy(label, text, end - text), label, end - text, limit);

			assert_true(length <= limit);
			label[length] = '\0';
			for (size_t i = 0, step; i < length; i += step)
				assert_true((step = utf8_decode(label + i, length - i, &(uint32_t){ 0 })));
			if (limit >= 10)
				assert_true(label[0] == 'S' && strstr(label, " ... ") &&
					    label[length - 1] == 'z');
			if (limit >= 100)
				assert_non_null(strstr(label, " FROM t"));
		}
	}
}

static void broken_quoting_hides_the_rest(void **state)
{
	static const struct example examples[] = {
		{ "select a from t where b='it's secret'", "SELECT a FROM t WHERE b = ? ..." },
		{ "select 'it's Bob's secret'", "SELECT ? ..." },
		{ "select 'a, ' secret '", "SELECT ? ..." },
		{ "select `a from t where b='secret' and `c`", "SELECT ..." },
		{ "create user u identified by s3cret!", "CREATE user u IDENTIFIED BY ..." },
		{ "alter user u identified with p by `secret`", "ALTER user u IDENTIFIED WITH p BY ..." },
		{ "create user u identified by random password",
		  "CREATE user u IDENTIFIED BY random password" },
		{ "select identified from t order by a", "SELECT IDENTIFIED FROM t ORDER BY a" },
		{ "select 1 /* secret", "SELECT ? ..." },
		{ "select /*!90000 it' */ ' secret -- '", "SELECT it ? ..." },
	};

	(void)state;
	check(examples, COUNT(examples), false);
}

static void truncated_text_is_marked(void **state)
{
	static const struct example examples[] = {
		{ "select a from t where b='sec", "SELECT a FROM t WHERE b = ? ..." },
		{ "select a from t where b='sec\\", "SELECT a FROM t WHERE b = ? ..." },
		{ "select 123e", "SELECT ..." },
		{ "select 123e+", "SELECT ? ..." },
		{ "select a /* sec", "SELECT a ..." },
		{ "select 'a', b /*!50000 , 'sec*/ret", "SELECT ?, b, ? ..." },
		{ "select a, `na", "SELECT a, ..." },
		{ "select a in (1, 2, -", "SELECT a IN (?) ..." },
		{ "sel", "..." },
	};

	(void)state;
	check(examples, COUNT(examples), true);
}

static void an_insert_has_one_shape_wherever_its_rows_are_cut(void **state)
{
	const char text[] = "INSERT INTO t VALUES (1, 'a', -2.5), (NULL, 'O\\'Brien', 0x1F), (3, 'c', 4)";

	(void)state;
	for (size_t length = strlen("INSERT INTO t VALUES (1"); length < sizeof(text); length++)
		assert_string_equal(normalise(text, length, true), "INSERT INTO t VALUES (?)");
}

static void no_literal_leaks_in_any_mode_at_any_cut(void **state)
{
	unsigned seed = 1;

	(void)state;
	for (int round = 0; round < 3000; round++) {
		struct sql_sample sample;
		uint8_t choices[48];

		for (size_t i = 0; i < sizeof(choices); i++)
			choices[i] = rand_r(&seed) >> 8;
		sql_sample_build(&sample, choices, sizeof(choices));
		for (size_t length = 0; length <= sample.length; length++)
			if (sql_sample_leaked(normalise(sample.text, length, length < sample.length)))
				fail_msg("%.*s => %s", (int)length, sample.text, shape.text);
	}
}

static void long_and_deep_text_stays_in_bounds(void **state)
{
	static const char *const units[] = { "a+", "a in(", "(", ")", "f(1,", "`\0`" };
	static char text[SQL_TEXT_MAX + 100];

	(void)state;
	for (size_t i = 0; i < COUNT(units); i++) {
		for (size_t at = 0; at < sizeof(text); at++)
			text[at] = units[i][at % (units[i][0] == '`' ? 3 : strlen(units[i]))];
		normalise(text, sizeof(text), false);
		assert_true(shape.length < SQL_SHAPE_SIZE);
		assert_string_equal(shape.text + shape.length - 3, "...");
	}
}

static void operations_come_from_the_verb(void **state)
{
	static const struct example examples[] = {
		{ "/* c */ (select 1) union (select 2)", "SELECT" },
		{ "with x as (select 1) update t, x set a=1", "UPDATE" },
		{ "with recursive x as (select 1) select replace(a,1,2) from x", "SELECT" },
		{ "start transaction read only", "BEGIN" },
		{ "start replica", "OTHER" },
		{ "set statement a=1 for select 1 for update", "SELECT" },
		{ "set statement = 1; select 1 for update", "SET" },
		{ "desc t", "EXPLAIN" },
		{ "insert into t select 1; delete from t", "INSERT" },
		{ "nonsense select", "OTHER" },
		{ "", "OTHER" },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(examples); i++) {
		normalise(examples[i].text, strlen(examples[i].text), false);
		assert_string_equal(sql_operation_name(shape.operation), examples[i].expected);
	}
	for (enum sql_operation operation = SQL_OP_OTHER; operation < SQL_OP_COUNT; operation++) {
		normalise(sql_operation_name(operation), strlen(sql_operation_name(operation)), false);
		/* Those from COPY on are PostgreSQL's. As released, MySQL has them as OTHER. */
		assert_int_equal(shape.operation, operation < SQL_OP_COPY ? operation : SQL_OP_OTHER);
	}
}

/* Users have stored these values. Each is XXH3-64 of the shape, as `xxhsum -H3` prints it. */
static void digests_are_those_of_every_release(void **state)
{
	static const struct example examples[] = {
		{ "select 1", "a3a8f2b7cf2a1b0e" },
		{ "commit", "585cecf79ab25517" },
		{ "select c from sbtest1 where id = 1", "5fbc65912aea4495" },
		{ "insert into t(a, b) values (1)", "93a8cbc9c1486505" },
		{ "update t set k = k + 1 where id in (1) and b is not null", "dd810a24af211f96" },
		{ "select sleep(1)", "e546fe4c6afe7406" },
		{ "select distinct u.name, count(*) as n from users u left join orders o on "
		  "o.user_id = u.id where o.total between 1 and 1 group by u.name having n > 1 "
		  "order by n desc limit 1 offset 1 for update",
		  "2592e72242439e75" },
	};
	char digest[SQL_DIGEST_SIZE];

	(void)state;
	for (size_t i = 0; i < COUNT(examples); i++) {
		normalise(examples[i].text, strlen(examples[i].text), false);
		sql_digest_format(shape.digest, digest);
		assert_string_equal(digest, examples[i].expected);
	}
}

static void passwords_are_hidden_in_raw_text(void **state)
{
	static const struct example examples[] = {
		{ "create user 'u'@'%' identified by 'pw', v identified with p as 0xAB",
		  "create user 'u'@'%' IDENTIFIED BY ?, v IDENTIFIED WITH p AS ?" },
		{ "alter user u identified by \"pw\" replace 'pw'",
		  "alter user u IDENTIFIED BY ? REPLACE ?" },
		{ "grant all on *.* to u/* x */identified by'pw'", "grant all on *.* to u IDENTIFIED BY ?" },
		{ "/*!50000CREATE USER u IDENTIFIED BY 'pw'*/", "/*!50000CREATE USER u IDENTIFIED BY ?" },
		{ "set password for 'u'='pw'", "set password FOR ? = ?" },
		{ "update t set a=1; set password='pw'", "update t set a=1; set password = ?" },
		{ "select 1, old_password ('pw')", "select 1, old_password(?)" },
		{ "change master to master_host='h', master_password='pw'",
		  "change master to master_host='h', master_password = ?" },
		{ "start replica user='u' password='pw'", "start replica user='u' password = ?" },
		{ "create server s foreign data wrapper mysql options (password 'pw')",
		  "create server s foreign data wrapper mysql options (password ?)" },
		{ "create table t (a int) connection='mysql://u:pw@h/d/t'",
		  "create table t (a int) connection = ?" },
		{ "update user set authentication_string='pw'", "update user set authentication_string = ?" },
		{ "insert into mysql.user values ('h','u','pw')", "insert into mysql.user VALUES (?)" },
		{ "prepare s from 'create user u identified by ''pw'''", "prepare s from ?" },
		{ "select 1 /* create user u identified by 'pw' */", "select 1" },
		{ "create user 'u\\' identified by 'pw'", "CREATE user ? IDENTIFIED BY ?" },
		{ "create user 'u identified by 'pw'", "create user ? ..." },
		{ "create user u identified by 'it's pw'", "create user u IDENTIFIED BY ? ..." },
	};
	static const char *const harmless[] = {
		"select * from users where password='x'",
		"update users set password='x'",
		"insert into t values ('identified')",
		"create table t (a int default 5)",
	};

	(void)state;
	for (size_t i = 0; i < COUNT(examples); i++) {
		size_t whole = strlen(examples[i].text);

		assert_true(sql_redact(&mysql_dialect, &shape, examples[i].text, whole, false));
		assert_string_equal(shape.text, examples[i].expected);
		for (size_t length = 0; length < whole; length++)
			if (sql_redact(&mysql_dialect, &shape, examples[i].text, length, true))
				assert_null(strstr(shape.text, "pw"));
			else
				assert_null(memmem(examples[i].text, length, "pw", 2));
	}
	for (size_t i = 0; i < COUNT(harmless); i++)
		assert_false(sql_redact(&mysql_dialect, &shape, harmless[i], strlen(harmless[i]), false));
}

static void a_text_that_comes_again_is_recalled_unless_it_differs(void **state)
{
	static const struct {
		const char *text, *expected;
		bool recalled;
	} steps[] = {
		{ "select c from t1 where id=1", "SELECT c FROM t1 WHERE id = ?", false },
		{ "select c from t1 where id=1", "SELECT c FROM t1 WHERE id = ?", true },
		{ "select c from t1 where id=2345", "SELECT c FROM t1 WHERE id = ?", true },
		{ "select c from t2 where id=2345", "SELECT c FROM t2 WHERE id = ?", false },
		{ "select `a 1 b`", "SELECT `a 1 b`", false },
		{ "select `a 1 b`", "SELECT `a 1 b`", true },
		{ "select `a 2 b`", "SELECT `a 2 b`", false },
		{ "select _binary 0", "SELECT ?", false },
		{ "select _binary 7", "SELECT _binary ?", false },
	};
	static struct sql_recent recent;

	(void)state;
	for (size_t i = 0; i < COUNT(steps); i++) {
		const char *text = steps[i].text;

		shape.length = 0;
		assert_string_equal(
			sql_recall_or_normalise(&recent, &mysql_dialect, &shape, text, strlen(text))->text,
			steps[i].expected);
		assert_int_equal(shape.length == 0, steps[i].recalled);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(literals_become_placeholders),
		cmocka_unit_test(case_spacing_and_comments_do_not_matter),
		cmocka_unit_test(lists_and_rows_collapse),
		cmocka_unit_test(other_modes_and_character_sets_are_recognised),
		cmocka_unit_test(what_any_reading_takes_for_a_literal_is_hidden),
		cmocka_unit_test(only_the_names_of_savepoints_and_prepared_statements_go),
		cmocka_unit_test(a_label_of_any_size_keeps_both_ends_and_whole_characters),
		cmocka_unit_test(broken_quoting_hides_the_rest),
		cmocka_unit_test(truncated_text_is_marked),
		cmocka_unit_test(an_insert_has_one_shape_wherever_its_rows_are_cut),
		cmocka_unit_test(no_literal_leaks_in_any_mode_at_any_cut),
		cmocka_unit_test(long_and_deep_text_stays_in_bounds),
		cmocka_unit_test(a_text_that_comes_again_is_recalled_unless_it_differs),
		cmocka_unit_test(operations_come_from_the_verb),
		cmocka_unit_test(digests_are_those_of_every_release),
		cmocka_unit_test(passwords_are_hidden_in_raw_text),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
