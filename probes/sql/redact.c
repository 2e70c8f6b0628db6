#include "probes/sql/redact.h"

#include "probes/sql/dialect.h"

/* Returns the start of the token that holds `clause`, or of the comments before it. */
static size_t find_safe_cut(const struct sql_dialect *dialect, const char *text, size_t length,
			    bool truncated, const char *clause)
{
	struct sql_lexer lexer = sql_lexer_start(dialect, text, length, truncated, 0);
	const uint8_t *cut = lexer.start;
	bool found = false;

	if (dialect->doubts(text, clause - text))
		return 0;
	for (;;) {
		struct sql_token token = sql_lexer_next(&lexer);

		if (token.kind == TOKEN_END)
			return lexer.trusted_end && lexer.trusted_end <= cut ? 0 : cut - lexer.start;
		if (!found && (lexer.rare_doubts || lexer.unsure_from))
			return 0;
		found |= (const char *)lexer.at > clause;
		if (!found)
			cut = lexer.at;
	}
}

bool sql_redact(const struct sql_dialect *dialect, struct sql_shape *out, const char *text, size_t length,
		bool truncated)
{
	const char *clause;
	size_t cut;

	if (length > SQL_TEXT_MAX) {
		length = SQL_TEXT_MAX;
		truncated = true;
	}
	clause = dialect->find_password_clause(text, text + length);
	if (!clause)
		return false;

	cut = find_safe_cut(dialect, text, length, truncated, clause);
	sql_normalise(dialect, out, text + cut, length - cut, truncated);
	if (cut > 0 && cut + 1 + out->length < sizeof(out->text)) {
		size_t gap = out->length > 0 && !sql_is_word_byte(text[cut]);

		memmove(out->text + cut + gap, out->text, out->length + 1);
		memcpy(mempcpy(out->text, text, cut), " ", gap);
		out->length += cut + gap;
	}
	return true;
}
