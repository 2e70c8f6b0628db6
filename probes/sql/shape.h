/* Writes the shape of a statement in one reading. normalise.c chooses between the readings. */
#pragma once

#include "probes/sql/dialect.h"
#include "probes/sql/normalise.h"

/* Ends a shape that does not show the whole statement. */
#define SQL_CUT_MARK " ..."

/* Reads `lexer` to its end. Returns the length written, which leaves room for SQL_CUT_MARK and a NUL. */
size_t sql_write_shape(struct sql_lexer *lexer, char out[static SQL_SHAPE_SIZE],
		       enum sql_operation *operation);
