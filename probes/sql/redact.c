/*
 * The search for a password's clause ignores quoting, so that it also finds one in PREPARE ... FROM '...', in
 * a comment, or in a statement with a syntax error. It errs towards hiding.
 */
#include "probes/sql/redact.h"

#include <string.h>
#include <strings.h>

#include "probes/sql/lexer.h"

struct word {
	const char *start;
	size_t length;
};

/* By its end, since a word may follow "\n" in a string or a version in a comment, or be SOURCE_PASSWORD. */
static bool ends_in_any(struct word word, const char *const *suffixes)
{
	for (; *suffixes; suffixes++) {
		size_t length = strlen(*suffixes);

		if (word.length >= length &&
		    strncasecmp(word.start + word.length - length, *suffixes, length) == 0)
			return true;
	}
	return false;
}

#define ENDS_IN(word, ...) ends_in_any(word, (const char *const[]){ __VA_ARGS__, NULL })

static bool opens_call(const char *p, const char *end)
{
	while (p < end && (uint8_t)*p <= ' ')
		p++;
	return p < end && *p == '(';
}

/* Returns the first word after which a password may come, or NULL. */
static const char *find_clause(const char *p, const char *end)
{
	bool administrative = false, changes_rows = false, names_accounts = false;

	while (p < end) {
		struct word word = { p, 0 };

		if (!sql_is_word_byte(*p)) {
			changes_rows &= *p++ != ';';
			continue;
		}
		while (p < end && sql_is_word_byte(*p))
			p++;
		word.length = p - word.start;

		if (ENDS_IN(word, "password") && (administrative || opens_call(p, end)))
			return word.start;
		if (administrative && ENDS_IN(word, "identified", "connection"))
			return word.start;
		if (ENDS_IN(word, "authentication_string") ||
		    (names_accounts && ENDS_IN(word, "user", "priv")))
			return word.start;

		names_accounts = ENDS_IN(word, "mysql") && changes_rows;
		changes_rows |= ENDS_IN(word, "insert", "update", "replace");
		administrative |= ENDS_IN(word, "create", "alter", "grant", "change", "start", "clone") ||
				  (!changes_rows && ENDS_IN(word, "set"));
	}
	return NULL;
}

/* Returns the start of the token that holds `clause`, or of the comments before it. */
static size_t find_safe_cut(const char *text, size_t length, bool truncated, const char *clause)
{
	struct sql_lexer lexer = sql_lexer_start(text, length, truncated, 0);
	const uint8_t *cut = lexer.start;
	bool found = false;

	if (sql_doubts(text, clause - text))
		return 0;
	for (;;) {
		struct sql_token token = sql_lexer_next(&lexer);

		if (token.kind == TOKEN_END)
			return lexer.trusted_end && lexer.trusted_end <= cut ? 0 : cut - lexer.start;
		found |= (const char *)lexer.at > clause;
		if (!found)
			cut = lexer.at;
	}
}

bool sql_redact(struct sql_shape *out, const char *text, size_t length, bool truncated)
{
	const char *clause;
	size_t cut;

	if (length > SQL_TEXT_MAX) {
		length = SQL_TEXT_MAX;
		truncated = true;
	}
	clause = find_clause(text, text + length);
	if (!clause)
		return false;

	cut = find_safe_cut(text, length, truncated, clause);
	sql_normalise(out, text + cut, length - cut, truncated);
	if (cut > 0 && cut + 1 + out->length < sizeof(out->text)) {
		size_t gap = out->length > 0 && !sql_is_word_byte(text[cut]);

		memmove(out->text + cut + gap, out->text, out->length + 1);
		memcpy(mempcpy(out->text, text, cut), " ", gap);
		out->length += cut + gap;
	}
	return true;
}
