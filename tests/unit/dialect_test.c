/* A second dialect, with a little of PostgreSQL's syntax, made only of what probes/sql offers. */
#include "probes/sql/keyword_list.h"
#include "probes/sql/prepared.h"
#include "probes/sql/redact.h"
#include "probes/sql/scan.h"
#include "tests/unit/unit.h"

#define READING_ESCAPES READING_FIRST_OWN

static const sql_keyword_list keywords = {
	LETTER('A', R(ALTER, ROLE(PASSWORD), OP(ALTER)), N(ARRAY, ROLE(LIST))),
	LETTER('F', R(FROM)),
	LETTER('P', N(PASSWORD, ROLE(PASSWORD))),
	LETTER('S', R(SELECT, ROLE(SUBQUERY), OP(SELECT))),
};

static const uint8_t *skip_comment(struct sql_lexer *lexer, const uint8_t *p)
{
	return *p == '/' && sql_byte_at(lexer, p, 1) == '*' ? sql_skip_block_comment(lexer, p, true) : NULL;
}

static const uint8_t *skip_literal(struct sql_lexer *lexer, const uint8_t *p)
{
	uint8_t second = sql_byte_at(lexer, p, 1);

	if (*p == '\'')
		return sql_skip_string(lexer, p, lexer->reading & READING_ESCAPES);
	if (*p == 'E' && second == '\'')
		return sql_skip_string(lexer, p + 1, true);
	if (*p == 'U' && second == '&' && sql_byte_at(lexer, p, 2) == '\'')
		return sql_skip_string(lexer, p + 2, false);
	if (*p == '$')
		return sql_digit_at(lexer, p, 1) ? sql_skip_digits(lexer, p + 1)
						 : sql_skip_dollar_string(lexer, p, sql_skip_word(lexer, p));
	return sql_digit_at(lexer, p, 0) ? sql_skip_decimal(lexer, p) : NULL;
}

static enum sql_token_kind scan(struct sql_lexer *lexer, const uint8_t *p)
{
	lexer->at = skip_literal(lexer, p);
	if (lexer->at)
		return TOKEN_LITERAL;
	if (sql_is_word_byte(*p)) {
		lexer->at = sql_skip_word(lexer, p);
		return TOKEN_WORD;
	}
	if (*p == '"') {
		lexer->at = sql_skip_quoted_name(lexer, p);
		return TOKEN_QUOTED_NAME;
	}
	if (*p == ':' && sql_byte_at(lexer, p, 1) == ':') {
		lexer->at = p + 2;
		return TOKEN_CAST;
	}
	lexer->at = p + 1;
	return *p == '[' || *p == ']' ? TOKEN_BRACKET : TOKEN_SYMBOL;
}

static struct sql_token next_token(struct sql_lexer *lexer)
{
	return sql_scan_next(lexer, skip_comment, scan);
}

static unsigned doubts(const char *text, size_t length)
{
	return sql_backslash_doubts(text, length, READING_ESCAPES, 0);
}

static const char *find_password_clause(const char *text, const char *end)
{
	for (struct sql_word word; (word = sql_take_word(&text, end)).length;)
		if (SQL_ENDS_IN(word, "password"))
			return word.start;
	return NULL;
}

static bool bare_password_follows(const struct sql_keyword *keyword, struct sql_token next _unused_,
				  bool *in_clause)
{
	*in_clause |= keyword->operation == SQL_OP_ALTER;
	return *in_clause && keyword->operation != SQL_OP_ALTER;
}

static const struct sql_dialect dialect = {
	.next_token = next_token,
	.next_rare_token = next_token,
	.string_quotes = "'",
	.quoted_names_keep_case = true,
	.keywords = &keywords,
	.doubts = doubts,
	.other_readings = (const unsigned[]){ READING_ESCAPES, 0 },
	.find_password_clause = find_password_clause,
	.bare_password_follows = bare_password_follows,
};

static struct sql_reader reader = { .dialect = &dialect, .max_shown = SQL_SHAPE_SIZE };

static const struct sql_statement *read_text(const char *text, bool raw, bool truncated)
{
	reader.raw = raw;
	return sql_read_statement(&reader, text, strlen(text), truncated);
}

TEST(shapes_follow_the_dialect)
{
	static const char *const examples[][2] = {
		{ "select $1, $12, -1.5e3", "SELECT ?, ?, ?" },
		{ "select $$it's$$, $a$ $$ $a$ from t", "SELECT ?, ? FROM t" },
		{ "select E'it\\'s secret', U&'\\0041', 'C:\\'", "SELECT ?, ?, ?" },
		{ "select /* a /* b */ secret /*/ */ */ c /**/", "SELECT c" },
		{ "select /* a /* b */ secret", "SELECT ..." },
		{ "select \"Name\", \"name\", Name, \"from\", \"a\"\"b\"",
		  "SELECT \"Name\", name, name, \"from\", \"a\"\"b\"" },
		{ "select '1' :: Int, a::array - 1", "SELECT ?::int, a::array - ?" },
		{ "select array[1, -2], array[[1], [2]], a[1] - 1", "SELECT ARRAY[?], ARRAY[[?]], a[?] - ?" },
		{ "select a # b, a ? b, a @ b where c", "SELECT a # b, a ? b, a @ b where c" },
		/* Valid only with escapes, and then valid both ways. */
		{ "select 'it\\'s secret', a", "SELECT ?, a" },
		{ "select a, 'x\\', secret /* ' /* */ */", "SELECT a, ..." },
		{ "alter role r password secret", "ALTER role r PASSWORD ..." },
		{ "alter role r; select password from t", "ALTER role r; SELECT PASSWORD FROM t" },
	};

	for (size_t i = 0; i < ELEMENTSOF(examples); i++)
		assert_string_equal(read_text(examples[i][0], false, false)->text, examples[i][1]);
	assert_string_equal(read_text("select array[1, 2, 'sec", false, true)->text, "SELECT ARRAY[?] ...");
}

TEST(prepared_and_plain_forms_share_a_digest)
{
	struct sql_statement plain = *read_text("select 'a'::text", false, false);

	assert_int_equal(plain.operation, SQL_OP_SELECT);
	assert_int_equal(read_text("SELECT $1::text", false, false)->digest, plain.digest);
}

TEST(raw_text_loses_its_password)
{
	const struct sql_statement *statement =
		read_text("alter role R valid '1' password $$pw$$", true, false);

	assert_true(statement->has_password);
	assert_string_equal(statement->text, "alter role R valid '1' PASSWORD ?");
}

TEST(a_prepared_statement_has_an_id_of_64_bits)
{
	struct prepared_cache *cache = prepared_cache_new(2);
	const uint64_t high = UINT64_C(1) << 63 | 1;
	struct prepared_list list = { 0 };

	prepared_put(cache, &list, 1, read_text("select a", false, false));
	prepared_put(cache, &list, high, read_text("select b", false, false));
	assert_string_equal(prepared_get(cache, &list, 1)->text, "SELECT a");
	assert_string_equal(prepared_get(cache, &list, high)->text, "SELECT b");
	prepared_clear(cache, &list);
	prepared_cache_free(cache);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(shapes_follow_the_dialect),
		cmocka_unit_test(prepared_and_plain_forms_share_a_digest),
		cmocka_unit_test(raw_text_loses_its_password),
		cmocka_unit_test(a_prepared_statement_has_an_id_of_64_bits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
