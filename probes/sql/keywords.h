/* The words that a shape prints in upper case, and what they mean to the normaliser. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
	KEYWORD_RESERVED = 1 << 0, /* a name only in backticks; a sign after it belongs to the number */
	KEYWORD_FUNCTION = 1 << 1, /* a keyword only before "(" */
	KEYWORD_OPERAND = 1 << 2,  /* reserved, yet it stands for a value */
};

/* The few that change how the text around them is read. */
enum keyword_role {
	ROLE_NONE,
	ROLE_BY,
	ROLE_CONSTANT, /* NULL, TRUE, FALSE */
	ROLE_DEFAULT,
	ROLE_DUPLICATE,
	ROLE_IDENTIFIED,
	ROLE_IN,
	ROLE_KEEPS_CONSTANT, /* IS NULL and NOT NULL are syntax, not values */
	ROLE_ROW,
	ROLE_START,
	ROLE_SUBQUERY,
	ROLE_TRANSACTION,
	ROLE_VALUES,
	ROLE_WITH,
};

struct sql_keyword {
	char name[21];
	uint8_t flags;
	uint8_t role;	   /* enum keyword_role */
	uint8_t operation; /* enum sql_operation, of a statement that starts with it */
};

/* Ignores case. Returns NULL for any other word. */
const struct sql_keyword *sql_keyword_find(const uint8_t *word, size_t length);
