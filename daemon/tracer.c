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

void tracer_free(struct tracer *tracer)
{
	buffer_free(&tracer->out);
	buffer_free(&tracer->held_text);
	buffer_free(&tracer->held_lines);
	buffer_free(&tracer->line);
	for (size_t i = 0; i < probe_set_count; i++)
		histogram_free(tracer->histograms[i]);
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
	tracer->sink.muted = false;
	tracer->rows = rows;
	if (rows)
		rows_put_header(&tracer->style, &tracer->out);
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

static bool is_full(const struct tracer *tracer)
{
	return tracer->out.size + tracer->held_text.size > TRACE_BACKLOG_BYTES_MAX;
}

/* One drain can bring more text than may wait, however fast the reader is. Better early than lost. */
static bool make_room(struct tracer *tracer)
{
	if (is_full(tracer) && tracer->held_text.size > TRACE_BACKLOG_BYTES_MAX / 2) {
		tracer_release(tracer, UINT64_MAX);
		tracer->on_full(tracer->user);
	}
	return !is_full(tracer);
}

static void take(struct sink *sink, const struct probe_set *set, const struct record *record,
		 const struct cgroup_name *name)
{
	struct tracer *tracer = (struct tracer *)sink;

	if (tracer->options->histogram) {
		add_to_histogram(tracer, set, &record->duration);
		return;
	}
	if (!tracer->rows)
		return;
	if (!make_room(tracer)) {
		tracer->dropped++;
		return;
	}
	if (!tracer->clock_followed)
		follow_clock(tracer);
	tracer->line.size = 0;
	rows_put(&tracer->style,
		 &(struct row){ set, set->fields, record, name, record->time_ns + tracer->clock_offset_ns },
		 &tracer->line);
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
		.style = { .json = options->json, .wide = options->wide },
	};
	tracer->style.fields = rows_only_set(options->chosen) ? rows_only_set(options->chosen)->fields : NULL;
	tracer->style.time = options->time_column || !tracer->style.fields;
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
