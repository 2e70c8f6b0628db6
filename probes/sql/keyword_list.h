/*
 * Short names for writing a dialect's keywords, in upper case and under their first letters:
 *
 *   const sql_keyword_list keywords = { LETTER('S', R(SELECT, ROLE(SUBQUERY), OP(SELECT)), F(SUM)) };
 */
#pragma once

#include "probes/sql/keywords.h"
#include "probes/sql/operation.h"

/* Reserved, a reserved value, not reserved, a function. */
#define R(word, ...)                                                                                         \
	{                                                                                                    \
#word, .flags = KEYWORD_RESERVED, __VA_ARGS__                                                \
	}
#define V(word, ...)                                                                                         \
	{                                                                                                    \
#word, .flags = KEYWORD_RESERVED | KEYWORD_OPERAND, __VA_ARGS__                              \
	}
#define N(word, ...)                                                                                         \
	{                                                                                                    \
#word, .flags = 0, __VA_ARGS__                                                               \
	}
#define F(word, ...)                                                                                         \
	{                                                                                                    \
#word, .flags = KEYWORD_FUNCTION, __VA_ARGS__                                                \
	}
#define OP(name) .operation = SQL_OP_##name
#define ROLE(name) .role = ROLE_##name
#define LETTER(letter, ...)                                                                                  \
	[(letter) - 'A'] = (const struct sql_keyword[])                                                      \
	{                                                                                                    \
		__VA_ARGS__,                                                                                 \
		{                                                                                            \
			.name = ""                                                                           \
		}                                                                                            \
	}
