#include "daemon/rows.h"

#include "base/clock.h"
#include "probes/sets/list.h"

static const struct field json_fields[] = {
	{ "time" },	 { "set" },  { "pid" },		 { "tid" },	{ "uid" },	 { "comm" },
	{ "thread" },	 { "unit" }, { "container_id" }, { "pod_uid" }, { "container" }, { "pod" },
	{ "namespace" }, { 0 },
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

void rows_put_header(const struct row_style *style, struct buffer *out)
{
	if (style->json)
		return;
	if (style->time)
		record_put_headings(out, time_column, false);
	if (!style->fields)
		record_put_headings(out, set_column, false);
	record_put_headings(out, task_columns, style->wide);
	record_put_headings(out, style->fields ?: details_column, style->wide);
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

static struct value name_value(const char name[static COMM_SIZE])
{
	return *name ? BYTES_VALUE(name, strnlen(name, COMM_SIZE)) : NULL_VALUE;
}

static void put_json(struct row_style *style, const struct row *row, struct buffer *out)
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

	buffer_putc(out, '{');
	record_put_json(out, json_fields, values);
	record_put_json(out, row->fields, row->record->values);
	buffer_putc(out, '}');
}

static void put_columns(struct row_style *style, const struct row *row, struct buffer *out)
{
	const struct task_id *task = row->record->task ?: &nobody;
	const struct value who[] = { id_value(task->pid), name_value(task->comm), text_value(row->name->unit),
				     text_value(*row->name->container ? row->name->container
								      : row->name->container_id) };
	char time[64];

	if (style->time)
		record_put_columns(out, time_column,
				   (struct value[]){ format_time(style, row->wall_ns, time) }, false);
	if (!style->fields)
		record_put_columns(out, set_column, (struct value[]){ text_value(row->set->name) }, false);
	record_put_columns(out, task_columns, who, style->wide);
	if (style->fields)
		record_put_columns(out, row->fields, row->record->values, style->wide);
	else
		record_put_pairs(out, row->fields, row->record->values, style->wide);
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
