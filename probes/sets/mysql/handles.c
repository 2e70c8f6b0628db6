/* Where MySQL and MariaDB statements name a savepoint or a prepared statement. */
#include "probes/sets/mysql/dialect.h"

/* If the first `*length` bytes of the shape end in this word, takes it off, with the space before it. */
static bool take_last(const char *shape, size_t *length, const char *word)
{
	size_t size = strlen(word), start = *length - size;

	if (size > *length || memcmp(shape + start, word, size) != 0 || (start && shape[start - 1] != ' '))
		return false;
	*length = start - (start > 0);
	return true;
}

/* Whether a statement within a compound one, a handler or a routine can start after this much of the shape.
 */
static bool starts_inner_statement(const char *shape, size_t length)
{
	static const char *const words[] = {
		"BEGIN", "atomic", "THEN", "ELSE",  "DO",	    "loop",	  "repeat",
		"FOR",	 "ROW",	   "?",	   "found", "sqlexception", "sqlwarning",
	};

	for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
		if (take_last(shape, &length, words[i]))
			return true;
	return shape[length - 1] == ')';
}

/*
 *   [RELEASE] SAVEPOINT name        ROLLBACK [WORK] TO [SAVEPOINT] name
 *   PREPARE name FROM ...           EXECUTE name [USING ...]              {DEALLOCATE | DROP} PREPARE name
 *
 * A table or a column may be called savepoint too, so what is on both sides must fit.
 */
bool mysql_handle_follows(const char *shape, size_t length, struct sql_token next, struct sql_lexer lexer)
{
	struct sql_token after = sql_lexer_next(&lexer);
	bool fits = after.kind == TOKEN_END || sql_token_is(after, ";");

	if (take_last(shape, &length, "EXECUTE")) {
		fits |= sql_token_is(after, "USING");
	} else if (take_last(shape, &length, "PREPARE")) {
		if (!take_last(shape, &length, "DEALLOCATE") && !take_last(shape, &length, "DROP"))
			fits = sql_token_is(after, "FROM");
	} else {
		take_last(shape, &length, "SAVEPOINT");
		if (take_last(shape, &length, "TO")) {
			take_last(shape, &length, "work");
			fits &= take_last(shape, &length, "ROLLBACK");
		} else {
			take_last(shape, &length, "RELEASE");
		}
	}
	return fits && (length == 0 || shape[length - 1] == ';' ||
			(starts_inner_statement(shape, length) && !sql_token_is(next, "END")));
}
