/* How PostgreSQL splits text into tokens: its quotes, numbers, comments and operators. */
#include "probes/sets/postgres/dialect.h"

#include "probes/sql/scan.h"

/* standard_conforming_strings = off */
#define READING_ESCAPES READING_FIRST_OWN

static const unsigned other_readings[] = {
	READING_ESCAPES,
	READING_GBK,
	READING_GBK | READING_ESCAPES,
	READING_SJIS,
	READING_SJIS | READING_ESCAPES,
	READING_BIG5,
	READING_BIG5 | READING_ESCAPES,
	0,
};

static bool ends_line(uint8_t byte)
{
	return byte == '\n' || byte == '\r';
}

static const uint8_t *skip_comment(struct sql_lexer *lexer, const uint8_t *p)
{
	if (*p == '/' && sql_byte_at(lexer, p, 1) == '*')
		return sql_skip_block_comment(lexer, p, true);
	if (*p != '-' || sql_byte_at(lexer, p, 1) != '-')
		return NULL;
	while (p < lexer->end && !ends_line(*p))
		p++;
	return p;
}

/* The quote at which a string that ended before `p` goes on, on a later line; or NULL. */
static const uint8_t *find_continuation(struct sql_lexer *lexer, const uint8_t *p)
{
	bool new_line = false;

	while (p && p < lexer->end && *p != '\'') {
		new_line |= ends_line(*p);
		p = sql_byte_classes[*p] == SQL_SPACE ? p + 1 : *p == '-' ? skip_comment(lexer, p) : NULL;
	}
	return new_line && p && p < lexer->end ? p : NULL;
}

/* The later parts of a string have the escapes of its first. */
static const uint8_t *skip_string(struct sql_lexer *lexer, const uint8_t *opening, bool escapes)
{
	const uint8_t *after;

	do
		after = sql_skip_string(lexer, opening, escapes);
	while ((opening = find_continuation(lexer, after)));
	return after;
}

/* In B'..' and X'..' nothing is an escape, not even a doubled quote. */
static const uint8_t *skip_bits(struct sql_lexer *lexer, const uint8_t *opening)
{
	const uint8_t *closing;

	do {
		closing = memchr(opening + 1, '\'', lexer->end - opening - 1);
		if (!closing)
			return sql_skip_string(lexer, opening, false);
	} while ((opening = find_continuation(lexer, closing + 1)));
	return closing + 1;
}

/* E'..', B'..', X'..', N'..' and U&'..'. Returns NULL if the letter at `p` starts none. */
static const uint8_t *skip_prefixed_string(struct sql_lexer *lexer, const uint8_t *p)
{
	uint8_t letter = *p | 0x20;

	if (letter == 'u' && sql_byte_at(lexer, p, 1) == '&' && sql_byte_at(lexer, p, 2) == '\'')
		return skip_string(lexer, p + 2, false);
	if (sql_byte_at(lexer, p, 1) != '\'')
		return NULL;
	if (letter == 'b' || letter == 'x')
		return skip_bits(lexer, p + 1);
	if (letter == 'e' || letter == 'n')
		return skip_string(lexer, p + 1, letter == 'e' || (lexer->reading & READING_ESCAPES));
	return NULL;
}

/* With any letters that touch it, as in 0x1F, 1_000 and 1e-3. */
static const uint8_t *skip_number(struct sql_lexer *lexer, const uint8_t *start)
{
	const uint8_t *p = start + 1;
	bool letters = false;

	for (; p < lexer->end; p++) {
		bool exponent =
			(*p == '+' || *p == '-') && (p[-1] | 0x20) == 'e' && sql_digit_at(lexer, p, 1);

		if (!exponent && *p != '.' && (!sql_is_word_byte(*p) || *p == '$'))
			break;
		letters |= sql_byte_classes[*p] == SQL_LETTER;
	}
	/* Before version 15 the letters could be a word of their own, and so start a string or take in a "$".
	 */
	return letters && p < lexer->end && (*p == '\'' || *p == '$' || *p == '&') ? sql_give_up(lexer, start)
										   : p;
}

static bool is_operator_byte(uint8_t byte)
{
	return byte && strchr("+-*/<>=~!@#%^&|`?", byte);
}

/* An operator ends before a comment. It ends in a sign only if it has a byte that standard SQL's lack. */
static size_t operator_length(const struct sql_lexer *lexer, const uint8_t *p)
{
	size_t length = 1;
	bool standard = strchr("+-*/<>=", *p);

	for (uint8_t byte; is_operator_byte(byte = sql_byte_at(lexer, p, length)); length++) {
		if ((byte == '-' || byte == '/') &&
		    sql_byte_at(lexer, p, length + 1) == (byte == '-' ? '-' : '*'))
			break;
		standard &= strchr("+-*/<>=", byte) != NULL;
	}
	while (standard && length > 1 && (p[length - 1] == '+' || p[length - 1] == '-'))
		length--;
	return length;
}

static enum sql_token_kind scan_symbol(struct sql_lexer *lexer, const uint8_t *p)
{
	uint8_t next = sql_byte_at(lexer, p, 1);

	lexer->at = p + 1;
	switch (*p) {
	case '[':
	case ']':
		return TOKEN_BRACKET;
	case ':':
		lexer->at += next == ':' || next == '=';
		return next == ':' ? TOKEN_CAST : TOKEN_SYMBOL;
	case '.':
		if (!sql_digit_at(lexer, p, 1))
			return TOKEN_SYMBOL;
		lexer->at = skip_number(lexer, p);
		return TOKEN_LITERAL;
	case '\\':
		lexer->at = sql_give_up(lexer, p);
		return TOKEN_LITERAL;
	case '(':
	case ')':
	case ',':
		return TOKEN_SYMBOL;
	default:
		if (is_operator_byte(*p))
			lexer->at = p + operator_length(lexer, p);
		return TOKEN_SYMBOL;
	}
}

/* $1, or $tag$...$tag$. */
static enum sql_token_kind scan_dollar(struct sql_lexer *lexer, const uint8_t *p)
{
	const uint8_t *after = sql_digit_at(lexer, p, 1)
				       ? skip_number(lexer, p)
				       : sql_skip_dollar_string(lexer, p, sql_skip_word(lexer, p));

	lexer->at = after ?: p + 1;
	return after ? TOKEN_LITERAL : TOKEN_SYMBOL;
}

static enum sql_token_kind scan(struct sql_lexer *lexer, const uint8_t *p)
{
	const uint8_t *after;

	switch (sql_byte_classes[*p]) {
	case SQL_LETTER:
		if (*p == '$')
			return scan_dollar(lexer, p);
		after = skip_prefixed_string(lexer, p);
		lexer->at = after ?: sql_skip_word(lexer, p);
		return after ? TOKEN_LITERAL : TOKEN_WORD;
	case SQL_DIGIT:
		lexer->at = skip_number(lexer, p);
		return TOKEN_LITERAL;
	case SQL_QUOTE:
		lexer->at = *p == '"' ? sql_skip_quoted_name(lexer, p)
				      : skip_string(lexer, p, lexer->reading & READING_ESCAPES);
		return *p == '"' ? TOKEN_QUOTED_NAME : TOKEN_LITERAL;
	default:
		return scan_symbol(lexer, p);
	}
}

static struct sql_token next_token(struct sql_lexer *lexer)
{
	return sql_scan_next(lexer, skip_comment, scan);
}

static unsigned find_doubts(const char *text, size_t length)
{
	return sql_backslash_doubts(text, length, READING_ESCAPES, 0);
}

const struct sql_dialect postgres_dialect = {
	.next_token = next_token,
	.next_rare_token = next_token,
	.string_quotes = "'$",
	.quoted_names_keep_case = true,
	.keywords = &postgres_keywords,
	.doubts = find_doubts,
	.other_readings = other_readings,
	.find_password_clause = postgres_find_password_clause,
	.bare_password_follows = postgres_bare_password_follows,
	.handle_follows = postgres_handle_follows,
};
