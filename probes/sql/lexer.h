/* Splits SQL into tokens as MySQL and MariaDB do, and skips space and comments. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Where a string ends depends on the session's sql_mode and character set, which the wire does not reliably
 * tell. A reading is one guess at both; zero is the servers' default.
 */
enum {
	READING_NO_BACKSLASH_ESCAPES = 1 << 0,
	READING_ANSI_QUOTES = 1 << 1,
	READING_GBK = 1 << 2, /* and Big5 and GB18030: a character's second byte may be "\" or "`" */
	READING_SJIS = 1 << 3,
};

enum sql_token_kind {
	TOKEN_END,
	TOKEN_WORD,
	TOKEN_QUOTED_NAME, /* with its backticks */
	TOKEN_LITERAL,	   /* a string, a number or a placeholder */
	TOKEN_SYMBOL,
};

/* Small enough to travel in registers. */
struct sql_token {
	const uint8_t *start;
	uint32_t length;
	enum sql_token_kind kind;
};

struct sql_lexer {
	const uint8_t *start, *at, *end;
	unsigned reading;
	bool truncated;
	bool in_versioned_comment;
	/*
	 * Set when the text cannot be valid in this reading. What looked like words may then be the inside of
	 * a string, and only the text before this point can be trusted.
	 */
	const uint8_t *trusted_end;
};

struct sql_lexer sql_lexer_start(const char *text, size_t length, bool truncated, unsigned reading);

/* Of truncated text, a last token that may be incomplete is dropped unless it is a literal. */
struct sql_token sql_lexer_next(struct sql_lexer *lexer);

/* The READING_ flags that could change how this text is split. Nearly always none. */
unsigned sql_doubts(const char *text, size_t length);

enum sql_byte_class {
	SQL_SYMBOL,
	SQL_SPACE,
	SQL_QUOTE,
	SQL_BACKTICK,
	SQL_DIGIT,
	SQL_LETTER,
};

extern const uint8_t sql_byte_classes[256];

static inline bool sql_is_word_byte(uint8_t byte)
{
	return sql_byte_classes[byte] >= SQL_DIGIT;
}
