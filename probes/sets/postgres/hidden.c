/* What is hidden in PostgreSQL's statements besides literals: passwords, and names that programs make up. */
#include "probes/sets/postgres/dialect.h"
#include "probes/sql/redact.h"

static bool goes_on_with(const char *p, const char *end, const char *text)
{
	while (p < end && (uint8_t)*p <= ' ')
		p++;
	return (size_t)(end - p) >= strlen(text) && memcmp(p, text, strlen(text)) == 0;
}

/* It ignores quoting, so that it finds one in a DO block and in a connection string too. */
const char *postgres_find_password_clause(const char *text, const char *end)
{
	const char *definition = NULL;

	for (struct sql_word word; (word = sql_take_word(&text, end)).length;) {
		/* One without its quotes is known only by how the statement starts. */
		if (definition && SQL_ENDS_IN(word, "password", "identified"))
			return goes_on_with(text, end, "'") ? word.start : definition;
		if ((SQL_ENDS_IN(word, "password") && goes_on_with(text, end, "=")) ||
		    (SQL_ENDS_IN(word, "postgres", "postgresql") && goes_on_with(text, end, "://")) ||
		    (SQL_ENDS_IN(word, "crypt") && goes_on_with(text, end, "(")) ||
		    SQL_ENDS_IN(word, "pg_authid", "pg_shadow"))
			return word.start;
		if (!definition && SQL_ENDS_IN(word, "create", "alter"))
			definition = word.start;
	}
	return NULL;
}

/* A common slip is to leave the quotes off a role's password, or to use those of a name. */
bool postgres_bare_password_follows(const struct sql_keyword *keyword, struct sql_token next, bool *in_clause)
{
	if (!keyword->operation)
		return *in_clause && !sql_token_is(next, "NULL");
	*in_clause |= sql_token_is(next, "ROLE") || sql_token_is(next, "USER") || sql_token_is(next, "GROUP");
	return false;
}

static bool is_verb(struct sql_word word, const char *verb)
{
	return word.length == strlen(verb) && memcmp(word.start, verb, word.length) == 0;
}

/*
 *   SAVEPOINT name    RELEASE [SAVEPOINT] name    ROLLBACK TO [SAVEPOINT] name
 *   PREPARE name ...  EXECUTE name ...            DEALLOCATE [PREPARE] name
 *   DECLARE name ...  {FETCH | MOVE} [... FROM] name    CLOSE name
 */
bool postgres_handle_follows(const char *shape, size_t length, struct sql_token next, struct sql_lexer lexer)
{
	const char *end = shape + length, *at = memrchr(shape, ';', length);
	struct sql_token after;
	struct sql_word verb;

	at = at ? at + 1 : shape;
	verb = sql_take_word(&at, end);
	if (is_verb(verb, "PREPARE") || is_verb(verb, "EXECUTE") || is_verb(verb, "DECLARE"))
		return at == end && !sql_token_is(next, "TRANSACTION");
	if (!is_verb(verb, "SAVEPOINT") && !is_verb(verb, "RELEASE") && !is_verb(verb, "ROLLBACK") &&
	    !is_verb(verb, "DEALLOCATE") && !is_verb(verb, "FETCH") && !is_verb(verb, "MOVE") &&
	    !is_verb(verb, "CLOSE"))
		return false;
	after = sql_lexer_next(&lexer);
	return !sql_token_is(next, "ALL") && (after.kind == TOKEN_END || sql_token_is(after, ";"));
}
