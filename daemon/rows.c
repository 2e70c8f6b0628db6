#include "daemon/rows.h"

#include "base/clock.h"
#include "probes/sets/list.h"

#define NAME_CELLS 18

static const struct field json_fields[] = {
	{ "time" },	 { "set" },  { "pid" },		 { "tid" },	{ "uid" },	 { "comm" },
	{ "thread" },	 { "unit" }, { "container_id" }, { "pod_uid" }, { "container" }, { "pod" },
	{ "namespace" }, { 0 },
};
static const struct field kept_fields[] = {
	{ "id" },
	{ "similar" },
	{ "mixed", .optional = true },
	{ 0 },
};
static const struct field kept_columns[] = {
	{ NULL, "TIME", -23 },
	{ NULL, "ID", -18 },
	{ NULL, "SIMILAR", 7 },
	{ 0 },
};
static const struct field time_column[] = { { NULL, "TIME", -15 }, { 0 } };
static const struct field set_column[] = { { NULL, "SET", -5 }, { 0 } };
static const struct field task_columns[] = {
	{ NULL, "PID", -7 },
	{ NULL, "COMM", -15 },
	{ NULL, "UNIT", -20, .wide = true },
	{ NULL, "CONTAINER", -12, .wide = true },
	{ 0 },
};
static const struct field details_column[] = { { NULL, "DETAILS" }, { 0 } };
static const struct task_id nobody = { .uid = NO_UID };

const struct probe_set *rows_only_set(const bool *chosen)
{
	const struct probe_set *set = NULL;

	for (size_t i = 0; i < probe_set_count; i++) {
		if (chosen[i] && set)
			return NULL;
		if (chosen[i])
			set = probe_sets[i];
	}
	return set;
}

static enum columns columns_of(const struct row_style *style)
{
	return style->wide ? COLUMNS_WIDE : style->kept ? COLUMNS_KEPT : COLUMNS_PLAIN;
}

void rows_put_header(const struct row_style *style, struct buffer *out)
{
	if (style->json)
		return;
	if (style->kept)
		record_put_headings(out, kept_columns, false);
	else if (style->time)
		record_put_headings(out, time_column, false);
	if (!style->fields)
		record_put_headings(out, set_column, false);
	record_put_headings(out, task_columns, style->wide);
	record_put_headings(out, style->fields ?: details_column, columns_of(style));
	buffer_putc(out, '\n');
}

/* RFC 3339 in UTC for JSON, and the local time of day for people. */
static struct value format_time(struct row_style *style, uint64_t ns, char text[static 64])
{
	time_t second = (time_t)(ns / NS_PER_S);
	char digits[UINT_TEXT_SIZE], *end;
	struct tm parts;

	if (second != style->second) {
		style->second = second;
		if (style->json)
			strftime(style->second_text, sizeof(style->second_text), "%Y-%m-%dT%H:%M:%S.",
				 gmtime_r(&second, &parts));
		else
			strftime(style->second_text, sizeof(style->second_text), "%H:%M:%S.",
				 localtime_r(&second, &parts));
	}
	/* The added million keeps the leading zeros. */
	end = stpcpy(stpcpy(text, style->second_text),
		     uint_text(digits, 1000000 + ns % NS_PER_S / NS_PER_US) + 1);
	return BYTES_VALUE(text, stpcpy(end, style->json ? "Z" : "") - text);
}

static struct value id_value(uint32_t id)
{
	return id ? UINT_VALUE(id) : NULL_VALUE;
}

static struct value container_value(const struct cgroup_name *name)
{
	return text_value(*name->container ? name->container : name->container_id);
}

static struct value name_value(const char name[static COMM_SIZE])
{
	return *name ? BYTES_VALUE(name, strnlen(name, COMM_SIZE)) : NULL_VALUE;
}

static void visit_fields(const struct field *fields, const struct value *values, row_visitor *visit,
			 void *user)
{
	for (; !ends_fields(fields); fields++, values++)
		if (fields->name)
			visit(user, fields, values);
}

static void visit_row(struct row_style *style, const struct row *row, row_visitor *visit, void *user)
{
	const struct task_id *task = row->record->task ?: &nobody;
	char time[64];
	const struct value values[] = {
		format_time(style, row->wall_ns, time),
		text_value(row->set->name),
		id_value(task->pid),
		id_value(task->tid),
		task->uid == NO_UID ? NULL_VALUE : UINT_VALUE(task->uid),
		name_value(task->comm),
		name_value(task->thread),
		text_value(row->name->unit),
		text_value(row->name->container_id),
		text_value(row->name->pod_uid),
		text_value(row->name->container),
		text_value(row->name->pod),
		text_value(row->name->namespace),
	};

	if (row->id)
		visit_fields(kept_fields,
			     (struct value[]){ text_value(row->id), UINT_VALUE(row->similar),
					       row->mixed ? BOOL_VALUE(true) : NULL_VALUE },
			     visit, user);
	visit_fields(json_fields, values, visit, user);
	visit_fields(row->fields, row->record->values, visit, user);
}

void rows_visit(const struct row *row, row_visitor *visit, void *user)
{
	visit_row(&(struct row_style){ .json = true, .second = -1 }, row, visit, user);
}

static void put_member(void *out, const struct field *field, const struct value *value)
{
	record_put_json_member(out, field, value);
}

static void put_json(struct row_style *style, const struct row *row, struct buffer *out)
{
	buffer_putc(out, '{');
	visit_row(style, row, put_member, out);
	buffer_putc(out, '}');
}

void rows_put_time(struct buffer *out, uint64_t wall_ns)
{
	time_t second = (time_t)(wall_ns / NS_PER_S);
	struct tm parts;
	char text[32];

	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", localtime_r(&second, &parts));
	buffer_printf(out, "%s.%03ju", text, (uintmax_t)(wall_ns % NS_PER_S / NS_PER_MS));
}

static void put_kept_columns(const struct row *row, struct buffer *out)
{
	_cleanup_buffer_ struct buffer time = { 0 }, similar = { 0 };

	rows_put_time(&time, row->wall_ns);
	buffer_printf(&similar, "%s%ju", row->mixed ? "~" : "", (uintmax_t)row->similar);
	record_put_columns(out, kept_columns,
			   (struct value[]){ text_value(buffer_string(&time)), text_value(row->id),
					     text_value(buffer_string(&similar)) },
			   false);
}

void rows_put_summary(const struct row *row, struct buffer *out)
{
	static const struct field fields[] = {
		{ NULL, "COMM", 1 },
		{ NULL, "UNIT", 1 },
		{ NULL, "CONTAINER", 1 },
		{ NULL, "SIMILAR", 1 },
		{ 0 },
	};
	const struct value values[] = {
		name_value((row->record->task ?: &nobody)->comm),
		text_value(row->name->unit),
		container_value(row->name),
		row->similar ? UINT_VALUE(row->similar) : NULL_VALUE,
	};

	buffer_printf(out, "%s:", row->set->name);
	record_put_pairs(out, fields, values, false);
	record_put_pairs(out, row->fields, row->record->values, COLUMNS_KEPT);
}

static void put_field_in_full(void *out, const struct field *field, const struct value *value)
{
	bool listed = (value->type == VALUE_LIST || value->type == VALUE_LINES) && value->size;
	const char *unit = strstr(field->name, "_seconds");
	int length = unit ? (int)(unit - field->name) : (int)strlen(field->name);

	for (size_t i = 0; value->type != VALUE_NULL && !field->explained && i < (listed ? value->size : 1);
	     i++) {
		buffer_printf(out, "%-*.*s ", NAME_CELLS, i ? 0 : length, field->name);
		if (listed && value->type == VALUE_LINES)
			record_put_value(out, field, &BYTES_VALUE(value->lines[i], strlen(value->lines[i])));
		else
			record_put_value(out, field, listed ? &value->items[i] : value);
		buffer_putc(out, '\n');
	}
}

void rows_put_in_full(const struct row *row, struct buffer *out)
{
	_cleanup_buffer_ struct buffer explained = { 0 };

	rows_visit(row, put_field_in_full, out);
	if (row->set->explain && row->fields == row->set->fields)
		row->set->explain(row->record, &explained);
	if (!explained.size)
		record_draw_bar(&explained,
				&(struct time_part){ "duration", record_duration_ns(row->record) }, 1);
	if (explained.size)
		buffer_printf(out, "\n%s", buffer_string(&explained));
}

static void put_columns(struct row_style *style, const struct row *row, struct buffer *out)
{
	const struct task_id *task = row->record->task ?: &nobody;
	const struct value who[] = { id_value(task->pid), name_value(task->comm), text_value(row->name->unit),
				     container_value(row->name) };
	char time[64];

	if (style->kept)
		put_kept_columns(row, out);
	else if (style->time)
		record_put_columns(out, time_column,
				   (struct value[]){ format_time(style, row->wall_ns, time) }, false);
	if (!style->fields)
		record_put_columns(out, set_column, (struct value[]){ text_value(row->set->name) }, false);
	record_put_columns(out, task_columns, who, style->wide);
	if (style->fields)
		record_put_columns(out, row->fields, row->record->values, columns_of(style));
	else
		record_put_pairs(out, row->fields, row->record->values, columns_of(style));
	record_put_lines(out, row->fields, row->record->values);
}

void rows_put(struct row_style *style, const struct row *row, struct buffer *out)
{
	if (style->json)
		put_json(style, row, out);
	else
		put_columns(style, row, out);
	buffer_putc(out, '\n');
}
