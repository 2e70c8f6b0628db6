/*
 * What a dialect builds its scanner from: the loop over tokens, and the pieces that most SQL shares. Each
 * sql_skip_ function returns the byte after what it skipped. What runs for every token is inline.
 */
#pragma once

#include "probes/sql/dialect.h"

/* Past the end there is NUL, which counts as space. */
static inline uint8_t sql_byte_at(const struct sql_lexer *lexer, const uint8_t *at, size_t ahead)
{
	return ahead < (size_t)(lexer->end - at) ? at[ahead] : 0;
}

static inline bool sql_digit_at(const struct sql_lexer *lexer, const uint8_t *at, size_t ahead)
{
	return sql_byte_classes[sql_byte_at(lexer, at, ahead)] == SQL_DIGIT;
}

/* For each byte, the flags of the readings in which a character of two bytes can start with it. */
extern const uint8_t sql_first_bytes[256];

/* Whether such a character starts here, in this reading. */
static inline bool sql_starts_pair(const struct sql_lexer *lexer, const uint8_t *at)
{
	return (sql_first_bytes[*at] & lexer->reading) && sql_byte_at(lexer, at, 1) >= 0x40;
}

static inline const uint8_t *sql_skip_word(const struct sql_lexer *lexer, const uint8_t *p)
{
	if (lexer->reading & READING_TWO_BYTES) {
		while (p < lexer->end && sql_is_word_byte(*p))
			p += 1 + sql_starts_pair(lexer, p);
		return p;
	}
	while (p < lexer->end && sql_is_word_byte(*p))
		p++;
	return p;
}

static inline const uint8_t *sql_skip_digits(const struct sql_lexer *lexer, const uint8_t *p)
{
	while (p < lexer->end && sql_byte_classes[*p] == SQL_DIGIT)
		p++;
	return p;
}

/* 1, 1.5, .5 or 1e-3. Returns NULL if whole digits run into a word, as in 2fa_codes. */
static inline const uint8_t *sql_skip_decimal(const struct sql_lexer *lexer, const uint8_t *start)
{
	const uint8_t *p = sql_skip_digits(lexer, start);
	bool fraction = sql_byte_at(lexer, p, 0) == '.';

	if (fraction)
		p = sql_skip_digits(lexer, p + 1);
	if ((sql_byte_at(lexer, p, 0) | 0x20) == 'e') {
		uint8_t next = sql_byte_at(lexer, p, 1);

		if (next == '+' || next == '-' || sql_byte_classes[next] == SQL_DIGIT)
			return sql_skip_digits(lexer, p + 2);
	}
	return fraction || !sql_is_word_byte(sql_byte_at(lexer, p, 0)) ? p : NULL;
}

/*
 * For text that cannot be valid in this reading. Ends the scan, and trusts nothing after the first quote of a
 * string, or after `at` if that comes sooner. The sql_skip_ functions below do this when they find no end,
 * unless the text was truncated.
 */
const uint8_t *sql_give_up(struct sql_lexer *lexer, const uint8_t *at);

/* Sets `unsure_from`, for good. */
void sql_doubt_rest(struct sql_lexer *lexer, const uint8_t *from);

/*
 * Returns the byte after the closing quote, or NULL. A doubled quote stands for itself, and with `escapes`,
 * so does one after a backslash.
 */
const uint8_t *sql_find_closing(const struct sql_lexer *lexer, const uint8_t *opening, bool escapes);

/* Gives up on a string that runs straight into a name, and leaves that to a rare reading. */
const uint8_t *sql_skip_string(struct sql_lexer *lexer, const uint8_t *opening, bool escapes);
const uint8_t *sql_skip_quoted_name(struct sql_lexer *lexer, const uint8_t *opening);

/* $tag$...$tag$, where the word at `start` ends at `word_end`. Returns NULL if it opens no such string. */
const uint8_t *sql_skip_dollar_string(struct sql_lexer *lexer, const uint8_t *start, const uint8_t *word_end);

const uint8_t *sql_skip_block_comment(struct sql_lexer *lexer, const uint8_t *opening, bool nests);

/*
 * For a dialect's `doubts`: `before_single` if a backslash comes before a single quote, `before_double`
 * likewise, and each character set in which a backslash that matters may be the second half of a character.
 */
unsigned sql_backslash_doubts(const char *text, size_t length, unsigned before_single,
			      unsigned before_double);

/*
 * The next token, by a dialect's two rules. Being inline, it calls them directly.
 *
 *   skip_comment  is asked at each SQL_SYMBOL byte, and returns NULL if no comment starts there.
 *   scan          moves lexer->at past the token that starts at `p`, and returns its kind.
 *
 * Of truncated text, a last token that may be incomplete is dropped unless it is a literal.
 */
static inline __attribute__((always_inline)) struct sql_token
sql_scan_next(struct sql_lexer *lexer, const uint8_t *(*skip_comment)(struct sql_lexer *, const uint8_t *p),
	      enum sql_token_kind (*scan)(struct sql_lexer *, const uint8_t *p))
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
