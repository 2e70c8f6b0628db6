/* Hides the passwords of account statements in text that is otherwise shown as it was sent. */
#pragma once

#include "probes/sql/lexer.h"
#include "probes/sql/normalise.h"

/*
 * Returns false, and leaves `out` alone, if the statement carries no password.
 *
 * Otherwise out->text and out->length are what to show instead: the text as sent up to the password's
 * clause, and its shape from there on. The rest of `out` means nothing. The server's error text for such a
 * statement must be withheld too, because a syntax error quotes the statement.
 */
bool sql_redact(const struct sql_dialect *dialect, struct sql_shape *out, const char *text, size_t length,
		bool truncated);

/* The rest is for a dialect's find_password_clause(). */

struct sql_word {
	const char *start;
	size_t length;
};

/* Takes the next word or ";" from `*at` on, even inside a string or a comment. It is empty at the end. */
static inline struct sql_word sql_take_word(const char **at, const char *end)
{
	const char *start = *at, *p;

	while (start < end && !sql_is_word_byte(*start) && *start != ';')
		start++;
	for (p = start; p < end && sql_is_word_byte(*p);)
		p++;
	*at = p + (p == start && p < end);
	return (struct sql_word){ start, *at - start };
}

/* By its end, since a word may follow "\n" in a string or a number in a comment, or be OLD_PASSWORD. */
static inline bool sql_ends_in_any(struct sql_word word, const char *const *suffixes)
{
	for (; *suffixes; suffixes++) {
		size_t length = strlen(*suffixes);

		if (word.length >= length &&
		    (word.start[word.length - length] | 0x20) == (**suffixes | 0x20) &&
		    strncasecmp(word.start + word.length - length, *suffixes, length) == 0)
			return true;
	}
	return false;
}

#define SQL_ENDS_IN(word, ...) sql_ends_in_any(word, (const char *const[]){ __VA_ARGS__, NULL })
