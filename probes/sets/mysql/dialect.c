/* How MySQL and MariaDB split text into tokens: their quotes, numbers, comments and operators. */
#include "probes/sets/mysql/dialect.h"

#include "probes/sql/scan.h"

/* The two parts of sql_mode that move the end of a string. */
enum {
	READING_NO_BACKSLASH_ESCAPES = READING_FIRST_OWN,
	READING_ANSI_QUOTES = READING_FIRST_OWN << 1,
};

/* The lexer's `state`. */
enum {
	IN_PLAIN_TEXT,
	IN_VERSIONED_COMMENT,
};

static const unsigned other_readings[] = {
	READING_NO_BACKSLASH_ESCAPES,
	READING_ANSI_QUOTES,
	READING_GBK,
	READING_GBK | READING_NO_BACKSLASH_ESCAPES,
	READING_GBK | READING_ANSI_QUOTES,
	READING_SJIS,
	READING_SJIS | READING_NO_BACKSLASH_ESCAPES,
	READING_SJIS | READING_ANSI_QUOTES,
	0,
};

static const uint8_t *skip_string(struct sql_lexer *lexer, const uint8_t *opening)
{
	bool escapes = !(lexer->reading & READING_NO_BACKSLASH_ESCAPES) &&
		       !(*opening == '"' && (lexer->reading & READING_ANSI_QUOTES));
	const uint8_t *after = sql_skip_string(lexer, opening, escapes);

	/* A server that is too old for a versioned comment ends it even inside a string. */
	if (lexer->state == IN_VERSIONED_COMMENT && memmem(opening, after - opening, "*/", 2) &&
	    sql_find_closing(lexer, opening, escapes))
		return sql_give_up(lexer, opening);
	return after;
}

/* Returns NULL if the digits only begin a name, as in 2fa_codes. */
static const uint8_t *skip_number(const struct sql_lexer *lexer, const uint8_t *start)
{
	if (*start == '0') {
		uint8_t base = sql_byte_at(lexer, start, 1) | 0x20;

		if (base == 'x' || (base == 'b' && sql_digit_at(lexer, start, 2)))
			return sql_skip_word(lexer, start);
	}
	return sql_skip_decimal(lexer, start);
}

/* N'..', X'..', B'..', and a character set's name, as in _utf8mb4'..' and _binary 0x00. */
static const uint8_t *skip_prefixed_literal(struct sql_lexer *lexer, const uint8_t *start, const uint8_t *p)
{
	uint8_t letter = *start | 0x20;

	if (*start == '$') /* around the body of a routine */
		return sql_skip_dollar_string(lexer, start, p);
	if (*start == '_') {
		while (p < lexer->end && sql_byte_classes[*p] == SQL_SPACE)
			p++;
		if (sql_byte_at(lexer, p, 0) == '0')
			return skip_number(lexer, p);
		if ((sql_byte_at(lexer, p, 0) | 0x20) == 'x' && sql_byte_at(lexer, p, 1) == '\'')
			p++;
		return sql_byte_classes[sql_byte_at(lexer, p, 0)] == SQL_QUOTE ? skip_string(lexer, p) : NULL;
	}
	if (p == start + 1 && sql_byte_at(lexer, p, 0) == '\'' &&
	    (letter == 'n' || letter == 'x' || letter == 'b'))
		return skip_string(lexer, p);
	return NULL;
}

/* The servers run what a versioned comment holds, so only its opening is skipped. */
static const uint8_t *skip_block_comment(struct sql_lexer *lexer, const uint8_t *start)
{
	size_t mark = sql_byte_at(lexer, start, 2) == 'M' ? 3 : 2;

	if (sql_byte_at(lexer, start, mark) == '!') {
		const uint8_t *version = start + mark + 1, *code = sql_skip_digits(lexer, version);

		/* Dumps use version 99999 for what no server is to run. */
		if (code - version < 5 || memcmp(version, "99999", 5) != 0) {
			lexer->state = IN_VERSIONED_COMMENT;
			return code - version < 5 ? version : code;
		}
	}
	return sql_skip_block_comment(lexer, start, false);
}

/* Returns NULL if no comment starts at `p`. */
static const uint8_t *skip_comment(struct sql_lexer *lexer, const uint8_t *p)
{
	uint8_t next = sql_byte_at(lexer, p, 1);

	if (*p == '#' ||
	    (*p == '-' && next == '-' && sql_byte_classes[sql_byte_at(lexer, p, 2)] == SQL_SPACE))
		return memchr(p, '\n', lexer->end - p) ?: lexer->end;
	if (*p == '/' && next == '*')
		return skip_block_comment(lexer, p);
	if (*p == '*' && next == '/' &&
	    (lexer->state == IN_VERSIONED_COMMENT || sql_byte_at(lexer, p, 2) != '*')) {
		lexer->state = IN_PLAIN_TEXT;
		return p + 2;
	}
	return NULL;
}

static size_t symbol_length(const struct sql_lexer *lexer, const uint8_t *p)
{
	uint8_t second = sql_byte_at(lexer, p, 1);

	switch (*p) {
	case '<':
		if (second == '=')
			return sql_byte_at(lexer, p, 2) == '>' ? 3 : 2;
		return 1 + (second == '<' || second == '>');
	case '>':
		return 1 + (second == '>' || second == '=');
	case '-':
		return second != '>' ? 1 : sql_byte_at(lexer, p, 2) == '>' ? 3 : 2;
	case '!':
	case ':':
		return 1 + (second == '=');
	case '|':
	case '&':
		return 1 + (second == *p);
	default:
		return 1;
	}
}

/* The dot of ".5", as opposed to that of "db.2fa_codes". */
static bool starts_fraction(const struct sql_lexer *lexer, const uint8_t *p)
{
	return *p == '.' && sql_digit_at(lexer, p, 1) &&
	       (p == lexer->start || !(sql_is_word_byte(p[-1]) || p[-1] == '`'));
}

static enum sql_token_kind scan_symbol(struct sql_lexer *lexer, const uint8_t *p)
{
	switch (*p) {
	case '`':
		lexer->at = sql_skip_quoted_name(lexer, p);
		return TOKEN_QUOTED_NAME;
	case '@':
		lexer->at = p + 1 + (sql_byte_at(lexer, p, 1) == '@');
		return TOKEN_SIGIL;
	case '?':
		lexer->at = p + 1;
		return TOKEN_LITERAL;
	case '\\':
		/* Outside a string there is only \N, for NULL. */
		if (sql_byte_at(lexer, p, 1) == 'N' && !sql_is_word_byte(sql_byte_at(lexer, p, 2)))
			lexer->at = p + 2;
		else
			lexer->at = sql_give_up(lexer, p);
		return TOKEN_LITERAL;
	default:
		if (starts_fraction(lexer, p)) {
			lexer->at = skip_number(lexer, p);
			return TOKEN_LITERAL;
		}
		lexer->at = p + symbol_length(lexer, p);
		return TOKEN_SYMBOL;
	}
}

static enum sql_token_kind scan(struct sql_lexer *lexer, const uint8_t *p)
{
	const uint8_t *literal_end;

	switch (sql_byte_classes[*p]) {
	case SQL_LETTER:
		lexer->at = sql_skip_word(lexer, p);
		literal_end = skip_prefixed_literal(lexer, p, lexer->at);
		lexer->at = literal_end ?: lexer->at;
		return literal_end ? TOKEN_LITERAL : TOKEN_WORD;
	case SQL_DIGIT:
		literal_end = skip_number(lexer, p);
		lexer->at = literal_end ?: sql_skip_word(lexer, p);
		return literal_end ? TOKEN_LITERAL : TOKEN_WORD;
	case SQL_QUOTE:
		lexer->at = skip_string(lexer, p);
		return TOKEN_LITERAL;
	default:
		return scan_symbol(lexer, p);
	}
}

static struct sql_token next_token(struct sql_lexer *lexer)
{
	return sql_scan_next(lexer, skip_comment, scan);
}

/* Whether the bytes before `at` end in a whole UTF-8 character. */
static bool follows_utf8(const uint8_t *start, const uint8_t *at)
{
	const uint8_t *lead = at - 1;

	while (lead > start && at - lead < 4 && (*lead & 0xc0) == 0x80)
		lead--;
	return *lead >= 0xc2 && *lead <= 0xf4 && at - lead == (*lead < 0xe0 ? 2 : *lead < 0xf0 ? 3 : 4);
}

static bool is_ascii(const uint8_t *text, size_t length)
{
	uint64_t bits = 0, eight;
	size_t i = 0;

	for (; i + sizeof(eight) <= length; i += sizeof(eight)) {
		memcpy(&eight, text + i, sizeof(eight));
		bits |= eight;
	}
	for (; i < length; i++)
		bits |= text[i];
	return !(bits & UINT64_C(0x8080808080808080));
}

static unsigned find_doubts(const char *text, size_t length)
{
	const uint8_t *start = (const uint8_t *)text, *end = start + length;
	unsigned doubts = sql_backslash_doubts(text, length, READING_NO_BACKSLASH_ESCAPES,
					       READING_NO_BACKSLASH_ESCAPES | READING_ANSI_QUOTES);

	if (is_ascii(start, length))
		return doubts;
	/* A backtick, too, may be the second half of a character. */
	for (const uint8_t *p = start; (p = memchr(p, '`', end - p)); p++)
		if (p > start && p[-1] >= 0x80 && !follows_utf8(start, p))
			doubts |= READING_TWO_BYTES;
	return doubts;
}

const struct sql_dialect mysql_dialect = {
	.next_token = next_token,
	.string_quotes = "'\"",
	.keywords = &mysql_keywords,
	.doubts = find_doubts,
	.other_readings = other_readings,
	.find_password_clause = mysql_find_password_clause,
	.bare_password_follows = mysql_bare_password_follows,
};
