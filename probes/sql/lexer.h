/* Tokens, and the state of a scan that splits SQL into them and skips space and comments. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

/*
 * Where a string ends depends on the session's settings and character set, which the wire does not reliably
 * tell. A reading is one guess at both, as a set of flags; zero is the server's default.
 */
enum {
	READING_GBK = 1 << 0, /* and GB18030: a character's second byte may look like "\" */
	READING_SJIS = 1 << 1,
	READING_BIG5 = 1 << 2,
	READING_TWO_BYTES = READING_GBK | READING_SJIS | READING_BIG5, /* a reading has one of them at most */
	/*
	 * One that is possible but unlikely. It allows what is legal yet odd, as in 'a'b. No shape is written
	 * from it, but what it takes for a literal is hidden.
	 */
	READING_RARE = 1 << 3,
	READING_FIRST_OWN = 1 << 4, /* from here to READING_END, the flags are the dialect's to define */
	READING_END = 1 << 10,
};

/* Among a dialect's `doubts`, flags that only rare readings are to have. */
#define SQL_RARELY(flags) ((flags)*READING_END)

enum sql_token_kind {
	TOKEN_END,
	TOKEN_WORD,
	TOKEN_QUOTED_NAME, /* with its quotes */
	TOKEN_LITERAL,	   /* a string, a number or a placeholder */
	TOKEN_SYMBOL,	   /* an operator, or one of ( ) , . ; */
	/* These are for the dialects that have them. */
	TOKEN_SIGIL,   /* starts a name, as in @total */
	TOKEN_CAST,    /* joins a value to a name, as in a::text */
	TOKEN_BRACKET, /* [ or ], of an array or a subscript */
};

/* Small enough to travel in registers. */
struct sql_token {
	const uint8_t *start;
	uint32_t length;
	enum sql_token_kind kind;
};

struct sql_dialect;

struct sql_lexer {
	const struct sql_dialect *dialect;
	const uint8_t *start, *at, *end;
	unsigned reading;
	bool truncated;
	uint8_t state; /* the dialect's own; it starts as zero */
	/*
	 * Set when the text cannot be valid in this reading. What looked like words may then be the inside of
	 * a string, and only the text before this point can be trusted.
	 */
	const uint8_t *trusted_end;
	/* Flags of the rare readings that would have split the text so far in another way. */
	unsigned rare_doubts;
	/*
	 * Set when a server may take the text after this point in a way that no reading stands for. Nothing
	 * after it is shown, unless the dialect finds that all ways meet again, at `rejoin`, and clears it.
	 */
	const uint8_t *unsure_from, *rejoin;
};

static inline struct sql_lexer sql_lexer_start(const struct sql_dialect *dialect, const char *text,
					       size_t length, bool truncated, unsigned reading)
{
	const uint8_t *start = (const uint8_t *)text;

	return (struct sql_lexer){
		.dialect = dialect,
		.start = start,
		.at = start,
		.end = start + length,
		.reading = reading,
		.truncated = truncated,
	};
}

/* Ignores case. */
static inline bool sql_token_is(struct sql_token token, const char *word)
{
	return token.length == strlen(word) &&
	       strncasecmp((const char *)token.start, word, token.length) == 0;
}

enum sql_byte_class {
	SQL_SYMBOL,
	SQL_SPACE,
	SQL_QUOTE, /* single or double */
	SQL_DIGIT,
	SQL_LETTER, /* or "_", "$" or a byte beyond ASCII */
};

extern const uint8_t sql_byte_classes[256];

static inline bool sql_is_word_byte(uint8_t byte)
{
	return sql_byte_classes[byte] >= SQL_DIGIT;
}
