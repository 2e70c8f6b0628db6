#include "exporters/record.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"

/* Columns are written in two passes, so that the one of no fixed width comes last. */
static bool is_column(const struct field *field, enum columns columns, int pass)
{
	bool shown = !field->wide || columns == COLUMNS_WIDE || (columns == COLUMNS_KEPT && field->when_kept);

	return field->heading && shown && (field->width == 0) == pass;
}

static void put_members(struct buffer *out, const struct field *fields, const struct value *values)
{
	size_t start = out->size;

	for (; !ends_fields(fields); fields++, values++) {
		if (!fields->name || values->type == VALUE_NULL)
			continue;
		buffer_printf(out, "%s%s=", out->size > start ? " " : "", fields->name);
		buffer_puts(out, fields->members ? "(" : "");
		record_put_value(out, fields, values);
		buffer_puts(out, fields->members ? ")" : "");
	}
	buffer_puts(out, out->size > start ? "" : "-");
}

void record_put_value(struct buffer *out, const struct field *field, const struct value *value)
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
	case VALUE_OBJECT:
		put_members(out, field->members, value->items);
		break;
	case VALUE_LIST:
		buffer_puts(out, value->size ? "" : "-");
		for (size_t i = 0; i < value->size; i++) {
			buffer_puts(out, i ? "; " : "");
			record_put_value(out, field, &value->items[i]);
		}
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

static void put_cell(struct buffer *out, const struct field *field, const struct value *value)
{
	size_t start;

	separate(out);
	start = out->size;
	record_put_value(out, field, value);
	align(out, start, field->width);
}

void record_put_headings(struct buffer *out, const struct field *fields, enum columns columns)
{
	for (int pass = 0; pass < 2; pass++)
		for (const struct field *field = fields; !ends_fields(field); field++)
			if (is_column(field, columns, pass))
				put_cell(out, field, &BYTES_VALUE(field->heading, strlen(field->heading)));
}

void record_put_columns(struct buffer *out, const struct field *fields, const struct value *values,
			enum columns columns)
{
	for (int pass = 0; pass < 2; pass++)
		for (size_t i = 0; !ends_fields(&fields[i]); i++)
			if (is_column(&fields[i], columns, pass) && values[i].type != VALUE_LINES)
				put_cell(out, &fields[i], &values[i]);
}

static void put_pair(struct buffer *out, const struct field *field, const struct value *value)
{
	if (value->type == VALUE_NULL || value->type == VALUE_LINES)
		return;
	separate(out);
	for (const char *c = field->heading; *c; c++)
		buffer_putc(out, (char)tolower(*c));
	buffer_putc(out, '=');
	record_put_value(out, field, value);
}

void record_put_pairs(struct buffer *out, const struct field *fields, const struct value *values,
		      enum columns columns)
{
	for (int pass = 0; pass < 2; pass++)
		for (size_t i = 0; !ends_fields(&fields[i]); i++)
			if (is_column(&fields[i], columns, pass))
				put_pair(out, &fields[i], &values[i]);
}

void record_put_lines(struct buffer *out, const struct field *fields, const struct value *values)
{
	for (; !ends_fields(fields); fields++, values++) {
		for (size_t i = 0; values->type == VALUE_LINES && i < values->size; i++) {
			buffer_puts(out, "\n        ");
			text_put_escaped(out, values->lines[i], strlen(values->lines[i]));
		}
	}
}

void record_put_json_value(struct buffer *out, const struct field *field, const struct value *value)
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
	case VALUE_OBJECT:
		buffer_putc(out, '{');
		record_put_json(out, field->members, value->items);
		buffer_putc(out, '}');
		break;
	case VALUE_LIST:
		buffer_putc(out, '[');
		for (size_t i = 0; i < value->size; i++) {
			buffer_puts(out, i ? "," : "");
			record_put_json_value(out, field, &value->items[i]);
		}
		buffer_putc(out, ']');
		break;
	case VALUE_INT:
	case VALUE_UINT:
		record_put_value(out, field, value);
		break;
	}
}

void record_put_json_member(struct buffer *out, const struct field *field, const struct value *value)
{
	if (!field->name || (field->optional && value->type == VALUE_NULL))
		return;
	buffer_puts(out, out->size && out->data[out->size - 1] == '{' ? "\"" : ",\"");
	buffer_puts(out, field->name);
	buffer_puts(out, "\":");
	record_put_json_value(out, field, value);
}

void record_put_json(struct buffer *out, const struct field *fields, const struct value *values)
{
	for (; !ends_fields(fields); fields++, values++)
		record_put_json_member(out, fields, values);
}
