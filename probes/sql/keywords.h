/* The words that a shape prints in upper case, and what they mean to the normaliser. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
	KEYWORD_RESERVED = 1 << 0, /* a name only in quotes; a sign after it belongs to the number */
	KEYWORD_FUNCTION = 1 << 1, /* a keyword only before "(" */
	KEYWORD_OPERAND = 1 << 2,  /* reserved, yet it stands for a value */
};

/* The few that change how the text around them is read. */
enum keyword_role {
	ROLE_NONE,
	ROLE_CONSTANT, /* NULL, TRUE, FALSE */
	ROLE_DEFAULT,
	ROLE_ENDS_ROWS,	     /* if a word follows it, VALUES is a function in the rest of the statement */
	ROLE_FOR,	     /* the verb follows it in SET STATEMENT ... FOR */
	ROLE_HANDLE,	     /* the dialect is asked whether a name that is to be hidden follows */
	ROLE_KEEPS_CONSTANT, /* IS NULL and NOT NULL are syntax, not values */
	ROLE_LIST,	     /* IN: in the list that follows, equal neighbours are written once */
	ROLE_PASSWORD,	     /* the dialect is asked whether a password without quotes follows */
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

/* For each letter, NULL or the keywords that start with it and then one with no name. See keyword_list.h. */
typedef const struct sql_keyword *sql_keyword_list['Z' - 'A' + 1];

/* Ignores case. Returns NULL for any other word. */
const struct sql_keyword *sql_keyword_find(const sql_keyword_list *list, const uint8_t *word, size_t length);
