#include "probes/sql/scan.h"

const uint8_t sql_byte_classes[256] = {
	[0 ... ' '] = SQL_SPACE,    [0x7f] = SQL_SPACE,
	['\''] = SQL_QUOTE,	    ['"'] = SQL_QUOTE,
	['0' ... '9'] = SQL_DIGIT,  ['a' ... 'z'] = SQL_LETTER,
	['A' ... 'Z'] = SQL_LETTER, ['_'] = SQL_LETTER,
	['$'] = SQL_LETTER,	    [0x80 ... 0xff] = SQL_LETTER,
};

const uint8_t sql_first_bytes[256] = {
	[0x81 ... 0x9f] = READING_GBK | READING_SJIS,
	[0xa0] = READING_GBK,
	[0xa1 ... 0xdf] = READING_GBK | READING_BIG5,
	[0xe0 ... 0xf9] = READING_GBK | READING_BIG5 | READING_SJIS,
	[0xfa ... 0xfc] = READING_GBK | READING_SJIS,
	[0xfd ... 0xfe] = READING_GBK,
};

void sql_doubt_rest(struct sql_lexer *lexer, const uint8_t *from)
{
	if (!lexer->unsure_from || from < lexer->unsure_from)
		lexer->unsure_from = from;
	lexer->rejoin = NULL;
}

const uint8_t *sql_give_up(struct sql_lexer *lexer, const uint8_t *at)
{
	const uint8_t *p = at;

	for (const char *quote = lexer->dialect->string_quotes; *quote; quote++)
		p = memchr(lexer->start, *quote, p - lexer->start) ?: p;
	lexer->trusted_end = p < lexer->end ? p + 1 : p;
	return lexer->end;
}

static const uint8_t *unterminated(struct sql_lexer *lexer, const uint8_t *opening)
{
	return lexer->truncated ? lexer->end : sql_give_up(lexer, opening);
}

__attribute__((always_inline)) inline const uint8_t *sql_find_closing(const struct sql_lexer *lexer,
								      const uint8_t *opening, bool escapes)
{
	const uint8_t quote = *opening, *end = lexer->end, *p = opening + 1;

	while (p < end) {
		const uint8_t *next = memchr(p, quote, end - p);

		if (!next)
			return NULL;
		/* Step through only those bytes before this quote that can swallow the next one. */
		if (next[-1] == '\\' || (lexer->reading & READING_TWO_BYTES)) {
			const uint8_t *first = p;

			for (p = next;
			     p > first && (p[-1] == '\\' || (sql_first_bytes[p[-1]] & lexer->reading));)
				p--;
			while (p < next)
				p += 1 + ((escapes && *p == '\\') || sql_starts_pair(lexer, p));
			if (p > next)
				continue;
		}
		if (sql_byte_at(lexer, next, 1) != quote)
			return next + 1;
		p = next + 2;
	}
	return NULL;
}

/* In 'it's Bob's' a word touches a closing quote. Valid SQL hardly does that, except with a keyword. */
static bool touches_word(const struct sql_lexer *lexer, const uint8_t *p)
{
	const uint8_t *after = sql_skip_word(lexer, p);

	return after > p && !(after == lexer->end && lexer->truncated) &&
	       !sql_keyword_find(lexer->dialect->keywords, p, after - p);
}

/*
 * Whether the word at `p`, which touches a string, can be SQL: an alias, or a keyword that is not listed. The
 * "s" of 'it\'s late' is neither. A wrong reading mostly ends in a string with no end, but truncated text may
 * do so anyway, and then only an alias will do.
 */
static bool may_follow_string(const struct sql_lexer *lexer, const uint8_t *p)
{
	const uint8_t *after = sql_skip_word(lexer, p);

	if (after - p > 2 && !lexer->truncated)
		return true;
	for (p = after; p < lexer->end && sql_byte_classes[*p] == SQL_SPACE;)
		p++;
	after = sql_skip_word(lexer, p);
	if (after == lexer->end || *p >= 0x80)
		return true;
	return after == p ? sql_byte_classes[*p] == SQL_SYMBOL
			  : sql_keyword_find(lexer->dialect->keywords, p, after - p) != NULL;
}

const uint8_t *sql_skip_string(struct sql_lexer *lexer, const uint8_t *opening, bool escapes)
{
	const uint8_t *after = sql_find_closing(lexer, opening, escapes);

	if (!after)
		return unterminated(lexer, opening);
	if (!touches_word(lexer, after))
		return after;
	if (may_follow_string(lexer, after)) {
		if (lexer->reading & READING_RARE)
			return after;
		lexer->rare_doubts |= READING_RARE;
	}
	return sql_give_up(lexer, opening);
}

const uint8_t *sql_skip_quoted_name(struct sql_lexer *lexer, const uint8_t *opening)
{
	const uint8_t *p = sql_skip_word(lexer, opening + 1);

	if (sql_byte_at(lexer, p, 0) == *opening && sql_byte_at(lexer, p, 1) != *opening)
		return p + 1;
	/* The quote that lacks its partner may be any of those so far. */
	return sql_find_closing(lexer, opening, false)
		       ?: unterminated(lexer, memchr(lexer->start, *opening, opening + 1 - lexer->start));
}

const uint8_t *sql_skip_dollar_string(struct sql_lexer *lexer, const uint8_t *start, const uint8_t *word_end)
{
	const uint8_t *tag_end = memchr(start + 1, '$', word_end - start - 1), *closing;
	size_t length;

	if (!tag_end)
		return NULL;
	length = ++tag_end - start;
	closing = memmem(tag_end, lexer->end - tag_end, start, length);
	return closing ? closing + length : unterminated(lexer, start);
}

const uint8_t *sql_skip_block_comment(struct sql_lexer *lexer, const uint8_t *opening, bool nests)
{
	const uint8_t *p = opening + 2, *star;
	size_t depth = 1;

	/* `p` is the first byte that no mark has used. */
	while ((star = memchr(p, '*', lexer->end - p))) {
		if (nests && star > p && star[-1] == '/') {
			depth++;
			p = star + 1;
		} else if (sql_byte_at(lexer, star, 1) == '/') {
			p = star + 2;
			if (--depth == 0)
				return p;
		} else {
			p = star + 1;
		}
	}
	return unterminated(lexer, opening);
}

unsigned sql_backslash_doubts(const char *text, size_t length, unsigned before_single, unsigned before_double)
{
	const uint8_t *start = (const uint8_t *)text, *end = start + length;
	unsigned doubts = 0;

	for (const uint8_t *p = start; (p = memchr(p, '\\', end - p)) && p + 1 < end; p++) {
		if (sql_byte_classes[p[1]] == SQL_QUOTE)
			doubts |= p[1] == '"' ? before_double : before_single;
		if (p > start && (sql_byte_classes[p[1]] == SQL_QUOTE || p[1] == '\\'))
			doubts |= sql_first_bytes[p[-1]];
	}
	return doubts;
}
