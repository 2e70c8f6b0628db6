/* From the text that was sent to what may be counted and shown of it. */
#pragma once

#include "probes/sql/recent.h"

struct sql_statement {
	uint64_t digest;
	enum sql_operation operation;
	bool truncated;
	bool has_password;
	const char *text; /* what is shown: the shape, or with --raw the text as it was sent */
	size_t length;
};

/* Large: keep one and use it again. */
struct sql_reader {
	const struct sql_dialect *dialect;
	size_t max_shown; /* a longer shape is abridged to this many bytes */
	bool raw;
	struct sql_recent recent;

	/* The rest needs no initialisation. */
	struct sql_statement statement;
	struct sql_shape shape;
	struct sql_shape second_shape; /* under `raw`, the text that is shown may be in the first */
};

/*
 * Writes a longer text in at most `limit` bytes, and returns how many. " ... " stands for its middle. If that
 * holds FROM, the words from there on are a third piece, since they name the table. `out` may be `text`.
 */
size_t sql_abridge(char *out, const char *text, size_t length, size_t limit);

/* Valid until the next call, and under `raw` only as long as `text` is. */
const struct sql_statement *sql_read_statement(struct sql_reader *reader, const char *text, size_t length,
					       bool truncated);

/* The statement without its literals, even under `raw`. Valid until the next call. */
const char *sql_statement_shape(struct sql_reader *reader, const struct sql_statement *statement,
				size_t *ret_length);
