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
	/* Of a kept record. */
	const char *id;
	uint64_t similar;
	bool mixed;
};

struct row_style {
	bool json, wide, time;
	bool kept;		    /* the table has dates, ids and `similar` */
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

/* The local date and time, as a table of kept records has it and --since takes it. */
void rows_put_time(struct buffer *out, uint64_t wall_ns);
/* A timeline's line, without its time, padding or end. */
void rows_put_summary(const struct row *row, struct buffer *out);

/* Each field that JSON has, in its order. */
typedef void row_visitor(void *user, const struct field *field, const struct value *value);
void rows_visit(const struct row *row, row_visitor *visit, void *user);
/* A line for each field that is known, and then what the set explains of it. */
void rows_put_in_full(const struct row *row, struct buffer *out);
