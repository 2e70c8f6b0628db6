#include "daemon/tracer.h"

#include <stdlib.h>

#include "base/clock.h"
#include "exporters/histogram.h"

/* How long a program may take from reading the clock to submitting its event. */
#define SUBMIT_SLACK_NS (20 * NS_PER_MS)

/* A line in `held_text`. */
struct held_line {
	uint64_t time_ns;
	size_t offset, size;
};

static const struct field json_fields[] = {
	{ "time" },   { "set" },  { "pid" },	      { "tid" },     { "uid" }, { "comm" },
	{ "thread" }, { "unit" }, { "container_id" }, { "pod_uid" }, { 0 },
};
static const struct field time_column[] = { { NULL, "TIME", -15 }, { 0 } };
static const struct field set_column[] = { { NULL, "SET", -5 }, { 0 } };
static const struct field task_columns[] = { { NULL, "PID", -7 }, { NULL, "COMM", -15 }, { 0 } };
static const struct field details_column[] = { { NULL, "DETAILS" }, { 0 } };

void tracer_free(struct tracer *tracer)
{
	buffer_free(&tracer->out);
	buffer_free(&tracer->held_text);
	buffer_free(&tracer->held_lines);
	buffer_free(&tracer->line);
	for (size_t i = 0; i < probe_set_count; i++)
		histogram_free(tracer->histograms[i]);
}

/* The one chosen set, or NULL if the rows are a timeline of several. */
static const struct probe_set *only_set(const struct trace_options *options)
{
	const struct probe_set *set = NULL;

	for (size_t i = 0; i < probe_set_count; i++) {
		if (options->chosen[i] && set)
			return NULL;
		if (options->chosen[i])
			set = probe_sets[i];
	}
	return set;
}

static void follow_clock(struct tracer *tracer)
{
	int64_t offset = (int64_t)(clock_ns(CLOCK_REALTIME) - monotonic_ns());

	/* Follow a step of the clock but not the jitter of reading it, which could make times run backwards.
	 */
	if (llabs(offset - tracer->clock_offset_ns) > (int64_t)(50 * NS_PER_MS))
		tracer->clock_offset_ns = offset;
	tracer->clock_followed = true;
}

void tracer_start(struct tracer *tracer, bool rows)
{
	const struct probe_set *set = only_set(tracer->options);

	tracer->sink.muted = false;
	tracer->rows = rows;
	if (!rows || tracer->options->json)
		return;
	if (tracer->options->time_column || !set)
		record_put_headings(&tracer->out, time_column);
	if (!set)
		record_put_headings(&tracer->out, set_column);
	record_put_headings(&tracer->out, task_columns);
	record_put_headings(&tracer->out, set ? set->fields : details_column);
	buffer_putc(&tracer->out, '\n');
}

/* RFC 3339 in UTC for JSON, and the local time of day for people. */
static struct value format_time(struct tracer *tracer, uint64_t monotonic, char text[static 64])
{
	uint64_t ns = monotonic + tracer->clock_offset_ns;
	time_t second = (time_t)(ns / NS_PER_S);
	bool json = tracer->options->json;
	char digits[UINT_TEXT_SIZE], *end;
	struct tm parts;

	if (second != tracer->formatted_second) {
		tracer->formatted_second = second;
		if (json)
			strftime(tracer->second_text, sizeof(tracer->second_text), "%Y-%m-%dT%H:%M:%S.",
				 gmtime_r(&second, &parts));
		else
			strftime(tracer->second_text, sizeof(tracer->second_text), "%H:%M:%S.",
				 localtime_r(&second, &parts));
	}
	/* The added million keeps the leading zeros. */
	end = stpcpy(stpcpy(text, tracer->second_text),
		     uint_text(digits, 1000000 + ns % NS_PER_S / NS_PER_US) + 1);
	return BYTES_VALUE(text, stpcpy(end, json ? "Z" : "") - text);
}

static struct value id_value(uint32_t id)
{
	return id ? UINT_VALUE(id) : NULL_VALUE;
}

static struct value name_value(const char name[static COMM_SIZE])
{
	return *name ? BYTES_VALUE(name, strnlen(name, COMM_SIZE)) : NULL_VALUE;
}

static void format_json(struct tracer *tracer, const struct probe_set *set, const struct record *record,
			const struct task_id *task, const struct cgroup_name *name)
{
	char time[64];
	const struct value values[] = {
		format_time(tracer, record->time_ns, time),
		text_value(set->name),
		id_value(task->pid),
		id_value(task->tid),
		task->uid == NO_UID ? NULL_VALUE : UINT_VALUE(task->uid),
		name_value(task->comm),
		name_value(task->thread),
		text_value(name->unit),
		text_value(name->container_id),
		text_value(name->pod_uid),
	};

	buffer_putc(&tracer->line, '{');
	record_put_json(&tracer->line, json_fields, values);
	record_put_json(&tracer->line, set->fields, record->values);
	buffer_putc(&tracer->line, '}');
}

static void format_row(struct tracer *tracer, const struct probe_set *set, const struct record *record,
		       const struct task_id *task)
{
	bool timeline = !only_set(tracer->options);
	struct buffer *line = &tracer->line;
	char time[64];

	if (tracer->options->time_column || timeline)
		record_put_columns(line, time_column,
				   (struct value[]){ format_time(tracer, record->time_ns, time) });
	if (timeline)
		record_put_columns(line, set_column, (struct value[]){ text_value(set->name) });
	record_put_columns(line, task_columns,
			   (struct value[]){ id_value(task->pid), name_value(task->comm) });
	if (timeline)
		record_put_pairs(line, set->fields, record->values);
	else
		record_put_columns(line, set->fields, record->values);
	record_put_lines(line, set->fields, record->values);
}

/* Lines arrive almost in order, so a new one moves back only a few places. */
static void hold_line(struct tracer *tracer, uint64_t time_ns)
{
	struct held_line line = { time_ns, tracer->held_text.size, tracer->line.size }, *lines;
	size_t i = tracer->held_lines.size / sizeof(line);

	if (tracer->line.failed || !buffer_grow(&tracer->held_text, line.size) ||
	    !buffer_grow(&tracer->held_lines, sizeof(line))) {
		tracer->dropped++;
		return;
	}
	buffer_append(&tracer->held_text, tracer->line.data, line.size);
	tracer->held_lines.size += sizeof(line);
	for (lines = (struct held_line *)tracer->held_lines.data; i > 0 && lines[i - 1].time_ns > time_ns;
	     i--)
		lines[i] = lines[i - 1];
	lines[i] = line;
}

static void add_to_histogram(struct tracer *tracer, const struct probe_set *set, const struct value *duration)
{
	static const struct buckets no_buckets;

	for (size_t i = 0; i < probe_set_count && duration->type != VALUE_NULL; i++) {
		if (probe_sets[i] != set)
			continue;
		if (!tracer->histograms[i])
			tracer->histograms[i] = histogram_new(0);
		if (tracer->histograms[i])
			histogram_observe(tracer->histograms[i], &no_buckets, NS_PER_MS, duration->number);
	}
}

static void take(struct sink *sink, const struct probe_set *set, const struct record *record,
		 const struct cgroup_name *name)
{
	static const struct task_id nobody = { .uid = NO_UID };
	struct tracer *tracer = (struct tracer *)sink;
	const struct task_id *task = record->task ? record->task : &nobody;

	if (tracer->options->histogram) {
		add_to_histogram(tracer, set, &record->duration);
		return;
	}
	if (!tracer->rows)
		return;
	if (tracer->out.size + tracer->held_text.size > TRACE_BACKLOG_BYTES_MAX) {
		tracer->dropped++;
		return;
	}
	if (!tracer->clock_followed)
		follow_clock(tracer);
	tracer->line.size = 0;
	if (tracer->options->json)
		format_json(tracer, set, record, task, name);
	else
		format_row(tracer, set, record, task);
	buffer_putc(&tracer->line, '\n');
	hold_line(tracer, record->time_ns);
}

void tracer_release(struct tracer *tracer, uint64_t horizon_ns)
{
	struct held_line *lines = (struct held_line *)tracer->held_lines.data;
	size_t count = tracer->held_lines.size / sizeof(*lines), released = 0,
	       unused = tracer->held_text.size;

	for (; released < count && lines[released].time_ns + SUBMIT_SLACK_NS <= horizon_ns; released++)
		buffer_append(&tracer->out, tracer->held_text.data + lines[released].offset,
			      lines[released].size);
	if (released == 0)
		return;
	for (size_t i = released; i < count; i++)
		unused = MIN(unused, lines[i].offset);
	for (size_t i = released; i < count; i++)
		lines[i - released] =
			(struct held_line){ lines[i].time_ns, lines[i].offset - unused, lines[i].size };
	tracer->held_lines.size -= released * sizeof(*lines);
	tracer->held_text.size -= unused;
	memmove(tracer->held_text.data, tracer->held_text.data + unused, tracer->held_text.size);
}

static void on_drained(struct sink *sink, uint64_t horizon_ns)
{
	struct tracer *tracer = (struct tracer *)sink;

	tracer->clock_followed = false;
	tracer_release(tracer, horizon_ns);
}

void tracer_init(struct tracer *tracer, const struct trace_options *options)
{
	*tracer = (struct tracer){
		.sink = { .wish.all = true,
			  .filter = &options->filter,
			  .muted = true,
			  .take = take,
			  .on_drained = on_drained },
		.options = options,
	};
}

void tracer_draw_histograms(const struct tracer *tracer, struct buffer *out)
{
	static const struct histogram empty;

	for (size_t i = 0; tracer->options->histogram && i < probe_set_count; i++) {
		if (!tracer->options->chosen[i] || !probe_sets[i]->timed)
			continue;
		buffer_printf(out, "%s latency\n", probe_sets[i]->name);
		/* In milliseconds, so that the rows break at 500us, 1ms, 2ms and so on. */
		histogram_draw(tracer->histograms[i] ? tracer->histograms[i] : &empty, NS_PER_MS, out);
	}
}
