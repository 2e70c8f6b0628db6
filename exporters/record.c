#include "exporters/record.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"

static bool ends_table(const struct field *field)
{
	return !field->name && !field->heading;
}

static bool is_column(const struct field *field, const struct value *value)
{
	return field->heading && value->type != VALUE_LINES;
}

static void put_value(struct buffer *out, const struct value *value)
{
	switch (value->type) {
	case VALUE_TEXT:
		text_put_escaped(out, value->text, value->size);
		break;
	case VALUE_INT:
		buffer_put_int(out, value->integer);
		break;
	case VALUE_UINT:
		buffer_put_uint(out, value->number);
		break;
	case VALUE_BOOL:
		buffer_puts(out, value->number ? "yes" : "no");
		break;
	case VALUE_DURATION:
		text_put_duration(out, value->number);
		break;
	case VALUE_NULL:
	case VALUE_LINES:
		buffer_putc(out, '-');
		break;
	}
}

static void separate(struct buffer *out)
{
	if (out->size && out->data[out->size - 1] != '\n')
		buffer_putc(out, ' ');
}

/* Pads what was written from `start` on. A value that is too wide is never cut. */
static void align(struct buffer *out, size_t start, int width)
{
	size_t size = out->size - start, padding = abs(width) - MIN(size, (size_t)abs(width));

	buffer_repeat(out, ' ', padding);
	if (width > 0 && padding && !out->failed) {
		memmove(out->data + start + padding, out->data + start, size);
		memset(out->data + start, ' ', padding);
	}
}

static void put_cell(struct buffer *out, const struct value *value, int width)
{
	size_t start;

	separate(out);
	start = out->size;
	put_value(out, value);
	align(out, start, width);
}

void record_put_headings(struct buffer *out, const struct field *fields)
{
	for (; !ends_table(fields); fields++)
		if (fields->heading)
			put_cell(out, &BYTES_VALUE(fields->heading, strlen(fields->heading)), fields->width);
}

void record_put_columns(struct buffer *out, const struct field *fields, const struct value *values)
{
	for (; !ends_table(fields); fields++, values++)
		if (is_column(fields, values))
			put_cell(out, values, fields->width);
}

void record_put_pairs(struct buffer *out, const struct field *fields, const struct value *values)
{
	for (; !ends_table(fields); fields++, values++) {
		if (!is_column(fields, values) || values->type == VALUE_NULL)
			continue;
		separate(out);
		for (const char *c = fields->heading; *c; c++)
			buffer_putc(out, (char)tolower(*c));
		buffer_putc(out, '=');
		put_value(out, values);
	}
}

void record_put_lines(struct buffer *out, const struct field *fields, const struct value *values)
{
	for (; !ends_table(fields); fields++, values++) {
		for (size_t i = 0; values->type == VALUE_LINES && i < values->size; i++) {
			buffer_puts(out, "\n        ");
			text_put_escaped(out, values->lines[i], strlen(values->lines[i]));
		}
	}
}

static void put_json_value(struct buffer *out, const struct value *value)
{
	switch (value->type) {
	case VALUE_NULL:
		buffer_puts(out, "null");
		break;
	case VALUE_TEXT:
		text_put_json(out, value->text, value->size);
		break;
	case VALUE_BOOL:
		buffer_puts(out, value->number ? "true" : "false");
		break;
	case VALUE_DURATION:
		buffer_printf(out, "%ju.%09ju", (uintmax_t)(value->number / NS_PER_S),
			      (uintmax_t)(value->number % NS_PER_S));
		break;
	case VALUE_LINES:
		buffer_putc(out, '[');
		for (size_t i = 0; i < value->size; i++) {
			buffer_puts(out, i ? "," : "");
			text_put_json(out, value->lines[i], strlen(value->lines[i]));
		}
		buffer_putc(out, ']');
		break;
	case VALUE_INT:
	case VALUE_UINT:
		put_value(out, value);
		break;
	}
}

void record_put_json(struct buffer *out, const struct field *fields, const struct value *values)
{
	for (; !ends_table(fields); fields++, values++) {
		if (!fields->name)
			continue;
		buffer_puts(out, out->size && out->data[out->size - 1] == '{' ? "\"" : ",\"");
		buffer_puts(out, fields->name);
		buffer_puts(out, "\":");
		put_json_value(out, values);
	}
}
