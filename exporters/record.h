/* Events as sonde prints them: a table row or a JSON object, both made from one table of fields. */
#pragma once

#include "base/buffer.h"

/* What a field says about a record that the daemon may keep. */
enum field_role {
	FIELD_PLAIN,
	FIELD_OUTCOME, /* how it ended: a status or an error */
	FIELD_KIND, /* what it was: a path, a route or a digest. Records that agree in all these are alike. */
	FIELD_EXEMPLAR, /* a text that becomes a label of its exemplar, under the field's name: trace_id */
};

/* A table of fields ends in { 0 }. */
struct field {
	const char *name;    /* in JSON; NULL for a column of the table only */
	const char *heading; /* in the table; NULL for a field of JSON only */
	int width;	/* as in printf: negative aligns left; 0 for the last column, wherever it is listed */
	bool wide;	/* its column is shown only with --wide */
	bool when_kept; /* or in a table of kept records */
	bool explained; /* the set's `explain` shows it, so a record in full has no line for it */
	bool optional;	/* left out of JSON when it is null */
	const struct field *members; /* of its object, or of each object in its list */
	enum field_role role;
};

enum value_type {
	VALUE_NULL, /* null, or "-" in a table */
	VALUE_TEXT,
	VALUE_INT,
	VALUE_UINT,
	VALUE_BOOL,
	VALUE_DURATION, /* seconds in JSON, "1.20ms" in a table */
	VALUE_LINES,	/* an array in JSON; in a table, indented lines below the row, with no heading */
	VALUE_OBJECT,	/* a value for each of the field's `members`; "name=value ..." in a table */
	VALUE_LIST,	/* of texts, objects or any other values; joined by "; " in a table */
};

struct value {
	enum value_type type;
	size_t size; /* bytes of text, or the number of lines or items */
	union {
		const char *text; /* any bytes */
		const char *const *lines;
		const struct value *items;
		int64_t integer;
		uint64_t number;
	};
};

#define NULL_VALUE ((struct value){ .type = VALUE_NULL })
#define BYTES_VALUE(data, bytes) ((struct value){ .type = VALUE_TEXT, .size = (bytes), .text = (data) })
#define INT_VALUE(n) ((struct value){ .type = VALUE_INT, .integer = (n) })
#define UINT_VALUE(n) ((struct value){ .type = VALUE_UINT, .number = (n) })
#define BOOL_VALUE(n) ((struct value){ .type = VALUE_BOOL, .number = (n) })
#define DURATION_VALUE(ns) ((struct value){ .type = VALUE_DURATION, .number = (ns) })
#define LINES_VALUE(array, count) ((struct value){ .type = VALUE_LINES, .size = (count), .lines = (array) })
#define OBJECT_VALUE(array) ((struct value){ .type = VALUE_OBJECT, .items = (array) })
#define LIST_VALUE(array, count) ((struct value){ .type = VALUE_LIST, .size = (count), .items = (array) })

static inline bool ends_fields(const struct field *field)
{
	return !field->name && !field->heading;
}

/* A C string; null if it is NULL or empty. */
static inline struct value text_value(const char *text)
{
	return text && *text ? BYTES_VALUE(text, strlen(text)) : NULL_VALUE;
}

/* One value of `field`, as in a table. */
void record_put_value(struct buffer *out, const struct field *field, const struct value *value);

/* Which columns a table has, besides the plain ones. `wide` as a bool is one of the first two. */
enum columns {
	COLUMNS_PLAIN,
	COLUMNS_WIDE,
	COLUMNS_KEPT,
};

/* Each of these appends a part of a line, so that a line can be made from several tables. */
void record_put_headings(struct buffer *out, const struct field *fields, enum columns columns);
void record_put_columns(struct buffer *out, const struct field *fields, const struct value *values,
			enum columns columns);
/* The columns as "heading=value", for a timeline whose rows differ in their columns. */
void record_put_pairs(struct buffer *out, const struct field *fields, const struct value *values,
		      enum columns columns);
void record_put_lines(struct buffer *out, const struct field *fields, const struct value *values);
/* Members of an object whose "{" is already there. */
void record_put_json(struct buffer *out, const struct field *fields, const struct value *values);
void record_put_json_member(struct buffer *out, const struct field *field, const struct value *value);
void record_put_json_value(struct buffer *out, const struct field *field, const struct value *value);

struct time_part {
	const char *name;
	uint64_t ns;
	bool even_if_zero;
};

/* A line for each part that took any time: its name, time, share of the sum, and its stretch of one bar. */
void record_draw_bar(struct buffer *out, const struct time_part *parts, size_t count);
