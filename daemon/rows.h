/* A record as one line: a row of a table, or a JSON object. */
#pragma once

#include <time.h>

#include "probes/probe_set.h"

struct row {
	const struct probe_set *set;
	const struct field *fields; /* that name the record's values */
	const struct record *record;
	const struct cgroup_name *name;
	uint64_t wall_ns; /* the record's time, since 1970 */
};

struct row_style {
	bool json, wide, time;
	const struct field *fields; /* the table's columns; NULL for a timeline of several sets */

	/* The last second that was formatted. */
	time_t second;
	char second_text[32];
};

/* The one chosen set, or NULL if there are several. */
const struct probe_set *rows_only_set(const bool *chosen);

/* Each ends its line. JSON has no header. */
void rows_put_header(const struct row_style *style, struct buffer *out);
void rows_put(struct row_style *style, const struct row *row, struct buffer *out);
