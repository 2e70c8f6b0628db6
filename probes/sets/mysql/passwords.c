/* Where MySQL and MariaDB statements carry passwords. */
#include "probes/sets/mysql/dialect.h"
#include "probes/sql/redact.h"

static bool opens_call(const char *p, const char *end)
{
	while (p < end && (uint8_t)*p <= ' ')
		p++;
	return p < end && *p == '(';
}

/*
 * The search for a password's clause ignores quoting, so that it also finds one in PREPARE ... FROM '...', in
 * a comment, or in a statement with a syntax error. It errs towards hiding.
 */
const char *mysql_find_password_clause(const char *text, const char *end)
{
	bool administrative = false, changes_rows = false, names_accounts = false;

	for (struct sql_word word; (word = sql_take_word(&text, end)).length;) {
		if (*word.start == ';') {
			changes_rows = false;
			continue;
		}
		if (SQL_ENDS_IN(word, "password") && (administrative || opens_call(text, end)))
			return word.start;
		if (administrative && SQL_ENDS_IN(word, "identified", "connection"))
			return word.start;
		if (SQL_ENDS_IN(word, "authentication_string") ||
		    (names_accounts && SQL_ENDS_IN(word, "user", "priv")))
			return word.start;

		names_accounts = SQL_ENDS_IN(word, "mysql") && changes_rows;
		changes_rows |= SQL_ENDS_IN(word, "insert", "update", "replace");
		administrative |= SQL_ENDS_IN(word, "create", "alter", "grant", "change", "start", "clone") ||
				  (!changes_rows && SQL_ENDS_IN(word, "set"));
	}
	return NULL;
}

/* Forgetting the quotes in IDENTIFIED BY 'secret' is a common slip. */
bool mysql_bare_password_follows(const struct sql_keyword *keyword, struct sql_token next, bool *in_clause)
{
	if (strcmp(keyword->name, "BY") == 0)
		return *in_clause && !sql_token_is(next, "PASSWORD") && !sql_token_is(next, "RANDOM");
	*in_clause = sql_token_is(next, "BY") || sql_token_is(next, "WITH");
	return false;
}
