/*
 * Reduces a statement to its shape, which holds no literal, and names the shape with a digest:
 *
 *   select * from T where a in (1, 2) and b='x' -- why   =>   SELECT * FROM t WHERE a IN (?) AND b = ?
 *
 * Users keep digests in dashboards and alerts, so the result for a given text must not change between
 * releases. tests/unit/normalise_test.c pins it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "probes/sql/operation.h"

/* Input beyond this is ignored, as if it had been truncated there. */
#define SQL_TEXT_MAX 16384
/* Spacing can make a shape longer than its text. One that would pass this size ends in " ...". */
#define SQL_SHAPE_SIZE (SQL_TEXT_MAX + SQL_TEXT_MAX / 2)
#define SQL_DIGEST_SIZE 17

struct sql_dialect;

/* Large: keep one and use it again. It needs no initialisation. */
struct sql_shape {
	uint64_t digest;
	enum sql_operation operation; /* of the first statement */
	size_t length;
	/* Ends in NUL and holds no other. Names keep their bytes, so it need not be valid UTF-8. */
	char text[SQL_SHAPE_SIZE];
	char scratch[SQL_SHAPE_SIZE];
};

/* Takes any bytes. `truncated` says that the statement went on after `length`. */
void sql_normalise(const struct sql_dialect *dialect, struct sql_shape *shape, const char *text,
		   size_t length, bool truncated);

/* Writes 16 hexadecimal digits and a NUL. */
void sql_digest_format(uint64_t digest, char out[static SQL_DIGEST_SIZE]);
