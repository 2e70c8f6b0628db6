#include "probes/sql/lexer.h"

#include <string.h>

#include "probes/sql/keywords.h"

const uint8_t sql_byte_classes[256] = {
	[0 ... ' '] = SQL_SPACE,    [0x7f] = SQL_SPACE,		  ['\''] = SQL_QUOTE,
	['"'] = SQL_QUOTE,	    ['`'] = SQL_BACKTICK,	  ['0' ... '9'] = SQL_DIGIT,
	['a' ... 'z'] = SQL_LETTER, ['A' ... 'Z'] = SQL_LETTER,	  ['_'] = SQL_LETTER,
	['$'] = SQL_LETTER,	    [0x80 ... 0xff] = SQL_LETTER,
};

/* Past the end there is NUL, which counts as space. */
static uint8_t byte_at(const struct sql_lexer *lexer, const uint8_t *at, size_t ahead)
{
	return ahead < (size_t)(lexer->end - at) ? at[ahead] : 0;
}

static bool starts_pair(const struct sql_lexer *lexer, const uint8_t *at)
{
	if (!(lexer->reading & (READING_GBK | READING_SJIS)) || at[0] < 0x81 || at[0] == 0xff ||
	    byte_at(lexer, at, 1) < 0x40)
		return false;
	return (lexer->reading & READING_GBK) || at[0] < 0xa0 || (at[0] >= 0xe0 && at[0] <= 0xfc);
}

/* Ends the scan, and trusts nothing after the first of `quotes`, or after `at` if that comes sooner. */
static const uint8_t *give_up(struct sql_lexer *lexer, const uint8_t *at, const char *quotes)
{
	const uint8_t *p = lexer->start;

	while (p < at && !(*p && strchr(quotes, *p)))
		p++;
	lexer->trusted_end = p < lexer->end ? p + 1 : p;
	return lexer->end;
}

static const uint8_t *unterminated(struct sql_lexer *lexer, const uint8_t *opening, const char *quotes)
{
	return lexer->truncated ? lexer->end : give_up(lexer, opening, quotes);
}

static const uint8_t *skip_word(const struct sql_lexer *lexer, const uint8_t *p)
{
	if (lexer->reading) {
		while (p < lexer->end && sql_is_word_byte(*p))
			p += 1 + starts_pair(lexer, p);
		return p;
	}
	while (p < lexer->end && sql_is_word_byte(*p))
		p++;
	return p;
}

static const uint8_t *skip_digits(const struct sql_lexer *lexer, const uint8_t *p)
{
	while (p < lexer->end && sql_byte_classes[*p] == SQL_DIGIT)
		p++;
	return p;
}

/* Returns the byte after the closing quote, or NULL. */
static const uint8_t *find_closing(const struct sql_lexer *lexer, const uint8_t *opening, bool escapes)
{
	const uint8_t quote = *opening, *end = lexer->end, *p = opening + 1;

	while (p < end) {
		const uint8_t *next = memchr(p, quote, end - p);

		if (!next)
			return NULL;
		/* Step through only if something before this quote can swallow it. */
		if (lexer->reading || (escapes && next[-1] == '\\')) {
			while (p < next)
				p += 1 + ((escapes && *p == '\\') || starts_pair(lexer, p));
			if (p > next)
				continue;
		}
		if (byte_at(lexer, next, 1) != quote)
			return next + 1;
		p = next + 2;
	}
	return NULL;
}

/* In 'it's Bob's' a word touches a closing quote. Valid SQL hardly does that, except with a keyword. */
static bool touches_word(const struct sql_lexer *lexer, const uint8_t *p)
{
	const uint8_t *after = skip_word(lexer, p);

	return after > p && !(after == lexer->end && lexer->truncated) && !sql_keyword_find(p, after - p);
}

static const uint8_t *skip_string(struct sql_lexer *lexer, const uint8_t *opening)
{
	bool escapes = !(lexer->reading & READING_NO_BACKSLASH_ESCAPES) &&
		       !(*opening == '"' && (lexer->reading & READING_ANSI_QUOTES));
	const uint8_t *after = find_closing(lexer, opening, escapes);

	if (!after)
		return unterminated(lexer, opening, "'\"");
	/* A server that is too old for a versioned comment ends it even inside a string. */
	if (touches_word(lexer, after) ||
	    (lexer->in_versioned_comment && memmem(opening, after - opening, "*/", 2)))
		return give_up(lexer, opening, "'\"");
	return after;
}

static const uint8_t *skip_quoted_name(struct sql_lexer *lexer, const uint8_t *opening)
{
	const uint8_t *p = skip_word(lexer, opening + 1);

	if (byte_at(lexer, p, 0) == '`' && byte_at(lexer, p, 1) != '`')
		return p + 1;
	return find_closing(lexer, opening, false) ?: unterminated(lexer, opening, "'\"`");
}

/* Returns NULL if the digits only begin a name, as in 2fa_codes. */
static const uint8_t *skip_number(const struct sql_lexer *lexer, const uint8_t *start)
{
	const uint8_t *p = skip_digits(lexer, start);
	uint8_t base = byte_at(lexer, start, 1) | 0x20, next;
	bool fraction = byte_at(lexer, p, 0) == '.';

	if (*start == '0' &&
	    (base == 'x' || (base == 'b' && sql_byte_classes[byte_at(lexer, start, 2)] == SQL_DIGIT)))
		return skip_word(lexer, start);
	if (fraction)
		p = skip_digits(lexer, p + 1);
	next = byte_at(lexer, p, 1);
	if ((byte_at(lexer, p, 0) | 0x20) == 'e' &&
	    (next == '+' || next == '-' || sql_byte_classes[next] == SQL_DIGIT))
		return skip_digits(lexer, p + 2);
	return fraction || !sql_is_word_byte(byte_at(lexer, p, 0)) ? p : NULL;
}

/* MySQL's $tag$...$tag$ around the body of a routine. Returns NULL if `start` opens none. */
static const uint8_t *skip_dollar_string(struct sql_lexer *lexer, const uint8_t *start,
					 const uint8_t *word_end)
{
	const uint8_t *tag_end = memchr(start + 1, '$', word_end - start - 1), *closing;
	size_t length;

	if (!tag_end)
		return NULL;
	length = ++tag_end - start;
	closing = memmem(tag_end, lexer->end - tag_end, start, length);
	return closing ? closing + length : unterminated(lexer, start, "'\"");
}

/* N'..', X'..', B'..', and a character set's name, as in _utf8mb4'..' and _binary 0x00. */
static const uint8_t *skip_prefixed_literal(struct sql_lexer *lexer, const uint8_t *start, const uint8_t *p)
{
	uint8_t letter = *start | 0x20;

	if (*start == '$')
		return skip_dollar_string(lexer, start, p);
	if (*start == '_') {
		while (p < lexer->end && sql_byte_classes[*p] == SQL_SPACE)
			p++;
		if (byte_at(lexer, p, 0) == '0')
			return skip_number(lexer, p);
		if ((byte_at(lexer, p, 0) | 0x20) == 'x' && byte_at(lexer, p, 1) == '\'')
			p++;
		return sql_byte_classes[byte_at(lexer, p, 0)] == SQL_QUOTE ? skip_string(lexer, p) : NULL;
	}
	if (p == start + 1 && byte_at(lexer, p, 0) == '\'' &&
	    (letter == 'n' || letter == 'x' || letter == 'b'))
		return skip_string(lexer, p);
	return NULL;
}

/* The servers run what a versioned comment holds, so only its opening is skipped. */
static const uint8_t *skip_block_comment(struct sql_lexer *lexer, const uint8_t *start)
{
	size_t mark = byte_at(lexer, start, 2) == 'M' ? 3 : 2;
	const uint8_t *closing;

	if (byte_at(lexer, start, mark) == '!') {
		const uint8_t *version = start + mark + 1, *code = skip_digits(lexer, version);

		/* Dumps use version 99999 for what no server is to run. */
		if (code - version < 5 || memcmp(version, "99999", 5) != 0) {
			lexer->in_versioned_comment = true;
			return code - version < 5 ? version : code;
		}
	}
	closing = memmem(start + 2, lexer->end - start - 2, "*/", 2);
	return closing ? closing + 2 : unterminated(lexer, start, "'\"");
}

/* Returns NULL if no comment starts at `p`. */
static const uint8_t *skip_comment(struct sql_lexer *lexer, const uint8_t *p)
{
	uint8_t next = byte_at(lexer, p, 1);

	if (*p == '#' || (*p == '-' && next == '-' && sql_byte_classes[byte_at(lexer, p, 2)] == SQL_SPACE))
		return memchr(p, '\n', lexer->end - p) ?: lexer->end;
	if (*p == '/' && next == '*')
		return skip_block_comment(lexer, p);
	if (*p == '*' && next == '/' && (lexer->in_versioned_comment || byte_at(lexer, p, 2) != '*')) {
		lexer->in_versioned_comment = false;
		return p + 2;
	}
	return NULL;
}

static size_t symbol_length(const struct sql_lexer *lexer, const uint8_t *p)
{
	uint8_t second = byte_at(lexer, p, 1);

	switch (*p) {
	case '<':
		if (second == '=')
			return byte_at(lexer, p, 2) == '>' ? 3 : 2;
		return 1 + (second == '<' || second == '>');
	case '>':
		return 1 + (second == '>' || second == '=');
	case '-':
		return second != '>' ? 1 : byte_at(lexer, p, 2) == '>' ? 3 : 2;
	case '!':
	case ':':
		return 1 + (second == '=');
	case '|':
	case '&':
	case '@':
		return 1 + (second == *p);
	default:
		return 1;
	}
}

/* The dot of ".5", as opposed to that of "db.2fa_codes". */
static bool starts_fraction(const struct sql_lexer *lexer, const uint8_t *p)
{
	return *p == '.' && sql_byte_classes[byte_at(lexer, p, 1)] == SQL_DIGIT &&
	       (p == lexer->start || !(sql_is_word_byte(p[-1]) || p[-1] == '`'));
}

static enum sql_token_kind scan_symbol(struct sql_lexer *lexer, const uint8_t *p)
{
	if (*p == '?') {
		lexer->at = p + 1;
	} else if (starts_fraction(lexer, p)) {
		lexer->at = skip_number(lexer, p);
	} else if (*p == '\\') {
		/* Outside a string there is only \N, for NULL. */
		bool null = byte_at(lexer, p, 1) == 'N' && !sql_is_word_byte(byte_at(lexer, p, 2));

		lexer->at = null ? p + 2 : give_up(lexer, p, "'\"");
	} else {
		lexer->at = p + symbol_length(lexer, p);
		return TOKEN_SYMBOL;
	}
	return TOKEN_LITERAL;
}

static enum sql_token_kind scan(struct sql_lexer *lexer, const uint8_t *p)
{
	const uint8_t *literal_end;

	switch (sql_byte_classes[*p]) {
	case SQL_LETTER:
		lexer->at = skip_word(lexer, p);
		literal_end = skip_prefixed_literal(lexer, p, lexer->at);
		lexer->at = literal_end ?: lexer->at;
		return literal_end ? TOKEN_LITERAL : TOKEN_WORD;
	case SQL_DIGIT:
		literal_end = skip_number(lexer, p);
		lexer->at = literal_end ?: skip_word(lexer, p);
		return literal_end ? TOKEN_LITERAL : TOKEN_WORD;
	case SQL_QUOTE:
		lexer->at = skip_string(lexer, p);
		return TOKEN_LITERAL;
	case SQL_BACKTICK:
		lexer->at = skip_quoted_name(lexer, p);
		return TOKEN_QUOTED_NAME;
	default:
		return scan_symbol(lexer, p);
	}
}

struct sql_lexer sql_lexer_start(const char *text, size_t length, bool truncated, unsigned reading)
{
	const uint8_t *start = (const uint8_t *)text;

	return (struct sql_lexer){
		.start = start,
		.at = start,
		.end = start + length,
		.reading = reading,
		.truncated = truncated,
	};
}

struct sql_token sql_lexer_next(struct sql_lexer *lexer)
{
	const uint8_t *p = lexer->at, *after;
	enum sql_token_kind kind;

	while (p < lexer->end) {
		if (sql_byte_classes[*p] == SQL_SPACE) {
			p++;
		} else if (sql_byte_classes[*p] == SQL_SYMBOL && (after = skip_comment(lexer, p))) {
			p = after;
		} else {
			kind = scan(lexer, p);
			if (lexer->at == lexer->end &&
			    (lexer->trusted_end || (lexer->truncated && kind != TOKEN_LITERAL)))
				break;
			return (struct sql_token){ p, lexer->at - p, kind };
		}
	}
	lexer->at = lexer->end;
	return (struct sql_token){ lexer->end, 0, TOKEN_END };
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

unsigned sql_doubts(const char *text, size_t length)
{
	const uint8_t *start = (const uint8_t *)text, *end = start + length, *p;
	unsigned doubts = 0;

	for (p = start; (p = memchr(p, '\\', end - p)) && p + 1 < end; p++) {
		if (p[1] == '\'' || p[1] == '"')
			doubts |= READING_NO_BACKSLASH_ESCAPES | (p[1] == '"' ? READING_ANSI_QUOTES : 0);
		if (p > start && p[-1] >= 0x80 && (sql_byte_classes[p[1]] == SQL_QUOTE || p[1] == '\\'))
			doubts |= READING_GBK | READING_SJIS;
	}
	if (is_ascii(start, length))
		return doubts;
	for (p = start; (p = memchr(p, '`', end - p)); p++)
		if (p > start && p[-1] >= 0x80 && !follows_utf8(start, p))
			doubts |= READING_GBK | READING_SJIS;
	return doubts;
}
