/* The Prometheus text format, version 0.0.4, and OpenMetrics 1.0, which differs from it in a few lines. */
#include <utlist.h>

#include "exporters/encode.h"
#include "exporters/store.h"

struct encoder {
	struct buffer *out;
	bool openmetrics;
	/* Of the family at hand. */
	const char *name;
	size_t stem_size; /* the name less _total */
	uint64_t unit_ns;
	struct buffer bounds;		      /* le="0.1"} for each bucket, each followed by a space */
	size_t ends[SETTING_BUCKETS_MAX + 1]; /* of each of those */
	/* Of the series at hand: {a="x",b="y" */
	struct buffer labels;
};

static void put_escaped(struct buffer *out, const char *text, const char *special)
{
	for (;; text++) {
		size_t plain = strcspn(text, special);

		buffer_append(out, text, plain);
		text += plain;
		if (!*text)
			return;
		buffer_putc(out, '\\');
		buffer_putc(out, *text == '\n' ? 'n' : *text);
	}
}

/* Exact, and much faster than printing a double. `unit` is a power of ten. */
static void put_fixed(struct buffer *out, unsigned __int128 value, uint64_t unit)
{
	uint64_t rest = value % unit;

	buffer_put_uint(out, value / unit);
	if (rest)
		buffer_putc(out, '.');
	while (rest) {
		unit /= 10;
		buffer_putc(out, (char)('0' + rest / unit));
		rest %= unit;
	}
}

static void prepare_labels(struct encoder *encoder, const struct series *series)
{
	const struct metric *metric = series->metric;
	struct buffer *labels = &encoder->labels;
	const char *value = series->values;

	labels->size = 0;
	for (size_t i = 0; i < metric->label_count; i++, value += strlen(value) + 1) {
		if (!*value)
			continue;
		buffer_putc(labels, labels->size ? ',' : '{');
		buffer_puts(labels, metric->spec->labels[i].name);
		buffer_puts(labels, "=\"");
		put_escaped(labels, value, "\\\"\n");
		buffer_putc(labels, '"');
	}
}

/* Bounds are written as Prometheus 3 rewrites them, so that version 2 stores the same text. */
static void prepare_bounds(struct encoder *encoder, const struct buckets *buckets)
{
	struct buffer *bounds = &encoder->bounds;

	bounds->size = 0;
	for (size_t i = 0; i < buckets->count; i++) {
		size_t start;

		buffer_puts(bounds, "le=\"");
		start = bounds->size;
		buffer_put_double(bounds, (double)buckets->bounds[i] / (double)encoder->unit_ns);
		if (!strpbrk(buffer_string(bounds) + start, ".e"))
			buffer_puts(bounds, ".0");
		buffer_puts(bounds, "\"} ");
		encoder->ends[i] = bounds->size;
	}
	buffer_puts(bounds, "le=\"+Inf\"} ");
	encoder->ends[buckets->count] = bounds->size;
}

static void put_name(struct encoder *encoder, const char *suffix)
{
	buffer_append(encoder->out, encoder->name, encoder->stem_size);
	buffer_puts(encoder->out, suffix);
	buffer_append(encoder->out, encoder->labels.data, encoder->labels.size);
}

static void put_sample(struct encoder *encoder, const char *suffix, unsigned __int128 value, uint64_t unit)
{
	put_name(encoder, suffix);
	buffer_puts(encoder->out, encoder->labels.size ? "} " : " ");
	if (unit)
		put_fixed(encoder->out, value, unit);
	else
		buffer_put_uint(encoder->out, value);
	buffer_putc(encoder->out, '\n');
}

static void put_histogram(struct encoder *encoder, const struct histogram *histogram, size_t buckets)
{
	uint64_t total = 0;
	size_t start = 0;

	for (size_t i = 0; i <= buckets && !encoder->bounds.failed; start = encoder->ends[i++]) {
		total = i < buckets ? total + histogram->classic[i] : histogram->count;
		put_name(encoder, "_bucket");
		buffer_putc(encoder->out, encoder->labels.size ? ',' : '{');
		buffer_append(encoder->out, encoder->bounds.data + start, encoder->ends[i] - start);
		buffer_put_uint(encoder->out, total);
		buffer_putc(encoder->out, '\n');
	}
	put_sample(encoder, "_sum", histogram->sum_ns, encoder->unit_ns);
	put_sample(encoder, "_count", histogram->count, 0);
}

static void put_family(struct encoder *encoder, const struct metric *metric)
{
	static const char *const types[] = { "counter", "gauge", "histogram" };
	const struct metric_spec *spec = metric->spec;
	const char *suffix = spec->type == METRIC_COUNTER ? "_total" : "";
	int header_size;

	encoder->name = spec->name;
	encoder->stem_size = strlen(spec->name) - strlen(suffix);
	encoder->unit_ns = metric_unit_ns(metric);
	header_size = encoder->openmetrics ? encoder->stem_size : strlen(spec->name);
	buffer_printf(encoder->out, "# HELP %.*s ", header_size, spec->name);
	put_escaped(encoder->out, spec->help, encoder->openmetrics ? "\\\"\n" : "\\\n");
	buffer_printf(encoder->out, "\n# TYPE %.*s %s\n", header_size, spec->name, types[spec->type]);
	if (spec->type == METRIC_HISTOGRAM)
		prepare_bounds(encoder, &metric->buckets);

	for (const struct series *series = metric->series; series; series = series->hh.next) {
		prepare_labels(encoder, series);
		if (series->histogram)
			put_histogram(encoder, series->histogram, metric->buckets.count);
		else
			put_sample(encoder, suffix, series->value, encoder->unit_ns);
		if (encoder->openmetrics && spec->type != METRIC_GAUGE)
			put_sample(encoder, "_created", series->created_ms, 1000);
	}
}

void encode_text(const struct metrics *metrics, bool openmetrics, struct buffer *out)
{
	struct encoder encoder = { .out = out, .openmetrics = openmetrics };
	const struct metric *metric;

	DL_FOREACH (metrics->families, metric)
		if (metric->series)
			put_family(&encoder, metric);
	if (openmetrics)
		buffer_puts(out, "# EOF\n");
	out->failed |= encoder.labels.failed || encoder.bounds.failed;
	buffer_free(&encoder.labels);
	buffer_free(&encoder.bounds);
}
