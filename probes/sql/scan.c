#include "probes/sql/scan.h"

const uint8_t sql_byte_classes[256] = {
	[0 ... ' '] = SQL_SPACE,    [0x7f] = SQL_SPACE,
	['\''] = SQL_QUOTE,	    ['"'] = SQL_QUOTE,
	['0' ... '9'] = SQL_DIGIT,  ['a' ... 'z'] = SQL_LETTER,
	['A' ... 'Z'] = SQL_LETTER, ['_'] = SQL_LETTER,
	['$'] = SQL_LETTER,	    [0x80 ... 0xff] = SQL_LETTER,
};

const uint8_t *sql_give_up(struct sql_lexer *lexer, const uint8_t *at)
{
	const uint8_t *p = lexer->start;

	while (p < at && !(*p && strchr(lexer->dialect->string_quotes, *p)))
		p++;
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
		/* Step through only if something before this quote can swallow it. */
		if ((lexer->reading & READING_TWO_BYTES) || (escapes && next[-1] == '\\')) {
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

const uint8_t *sql_skip_string(struct sql_lexer *lexer, const uint8_t *opening, bool escapes)
{
	const uint8_t *after = sql_find_closing(lexer, opening, escapes);

	if (!after)
		return unterminated(lexer, opening);
	return touches_word(lexer, after) ? sql_give_up(lexer, opening) : after;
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
		if (p > start && p[-1] >= 0x80 && (sql_byte_classes[p[1]] == SQL_QUOTE || p[1] == '\\'))
			doubts |= READING_TWO_BYTES;
	}
	return doubts;
}
