/* Holds a shape against the rare readings of its text: see READING_RARE. */
#pragma once

#include "probes/sql/dialect.h"

/* Text that calls for more readings, or more tokens in all, is shown only up to its first quote. */
#define SQL_RARE_READINGS_MAX 128
#define SQL_RARE_TOKENS_MAX 65536

/* Those that are to be tried. It is empty if `count` is zero. */
struct sql_rare_readings {
	size_t count;
	uint16_t readings[SQL_RARE_READINGS_MAX];
};

/* Adds those that differ from `reading` by one flag of `doubts`. */
void sql_rare_add(struct sql_rare_readings *rare, unsigned reading, unsigned doubts);

/*
 * Tries them, and those that they or `doubts` lead to, on the text of `whole`. Returns where the text of
 * `shown` must end, for none of its words and symbols to be in a literal. Both lexers are at the start.
 */
const uint8_t *sql_rare_check(struct sql_rare_readings *rare, unsigned doubts, const struct sql_lexer *whole,
			      const struct sql_lexer *shown);
