/* The Prometheus text format, version 0.0.4, and OpenMetrics 1.0, which differs from it in a few lines. */
#include <errno.h>

#include "base/clock.h"
#include "exporters/cursor.h"
#include "exporters/encode.h"

struct encoder {
	struct stream stream;
	struct cursor cursor;
	struct buffer *out;
	bool openmetrics, created_lines;
	/* Of the family at hand. */
	uint64_t serial;
	const char *suffix;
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

static void put_exemplar(struct encoder *encoder, const struct series *series, size_t bucket)
{
	struct exemplar exemplar;

	if (!series_exemplar(series, bucket, &exemplar))
		return;
	for (size_t i = 0; i < exemplar.label_count; i++)
		buffer_printf(encoder->out, "%s%s=\"%s\"", i ? "," : " # {", exemplar.labels[i].name,
			      exemplar.labels[i].value);
	buffer_puts(encoder->out, "} ");
	put_fixed(encoder->out, exemplar.duration_ns, MAX(encoder->unit_ns, 1));
	buffer_putc(encoder->out, ' ');
	put_fixed(encoder->out, exemplar.wall_ns / NS_PER_MS, 1000);
}

static void put_histogram(struct encoder *encoder, const struct series *series)
{
	const struct histogram *histogram = series->histogram;
	size_t buckets = series->metric->buckets.count;
	uint64_t total = 0;
	size_t start = 0;

	for (size_t i = 0; i <= buckets && !encoder->bounds.failed; start = encoder->ends[i++]) {
		total = i < buckets ? total + histogram->classic[i] : histogram->count;
		put_name(encoder, "_bucket");
		buffer_putc(encoder->out, encoder->labels.size ? ',' : '{');
		buffer_append(encoder->out, encoder->bounds.data + start, encoder->ends[i] - start);
		buffer_put_uint(encoder->out, total);
		if (encoder->openmetrics && series->exemplars)
			put_exemplar(encoder, series, i);
		buffer_putc(encoder->out, '\n');
	}
	put_sample(encoder, "_sum", histogram->sum_ns, encoder->unit_ns);
	put_sample(encoder, "_count", histogram->count, 0);
}

static void prepare_family(struct encoder *encoder, const struct metric *metric)
{
	encoder->serial = metric->serial;
	encoder->name = metric->spec->name;
	encoder->suffix = metric->spec->type == METRIC_COUNTER ? "_total" : "";
	encoder->stem_size = strlen(encoder->name) - strlen(encoder->suffix);
	encoder->unit_ns = metric_unit_ns(metric);
	if (metric->spec->type == METRIC_HISTOGRAM)
		prepare_bounds(encoder, &metric->buckets);
}

static void put_header(struct encoder *encoder, const struct metric_spec *spec)
{
	static const char *const types[] = { "counter", "gauge", "histogram" };
	int size = encoder->openmetrics ? encoder->stem_size : strlen(spec->name);

	buffer_printf(encoder->out, "# HELP %.*s ", size, spec->name);
	put_escaped(encoder->out, spec->help, encoder->openmetrics ? "\\\"\n" : "\\\n");
	buffer_printf(encoder->out, "\n# TYPE %.*s %s\n", size, spec->name, types[spec->type]);
}

static void put_series(struct encoder *encoder, const struct series *series)
{
	prepare_labels(encoder, series);
	if (series->histogram)
		put_histogram(encoder, series);
	else
		put_sample(encoder, encoder->suffix, series->value, encoder->unit_ns);
	if (encoder->created_lines && series->metric->spec->type != METRIC_GAUGE)
		put_sample(encoder, "_created", series->created_ms, 1000);
}

static int encoder_read(struct stream *stream, struct buffer *out)
{
	struct encoder *encoder = (struct encoder *)stream;
	size_t end = out->size + STREAM_PIECE_BYTES;
	/* Each piece prepares anew, since a reload may have changed the family's buckets. */
	const struct metric *prepared = NULL;
	const struct series *series;

	encoder->out = out;
	buffer_grow(out, STREAM_PIECE_BYTES + STREAM_PIECE_BYTES / 8);
	while ((series = cursor_peek(&encoder->cursor)) && out->size < end && !out->failed) {
		if (!prepared || series->metric != prepared) {
			bool opens = series->metric->serial != encoder->serial;

			prepared = series->metric;
			prepare_family(encoder, prepared);
			if (opens)
				put_header(encoder, prepared->spec);
		}
		put_series(encoder, series);
		cursor_advance(&encoder->cursor);
	}
	if (!series && encoder->openmetrics)
		buffer_puts(out, "# EOF\n");
	return out->failed || encoder->labels.failed || encoder->bounds.failed ? -ENOMEM : series != NULL;
}

static size_t encoder_held_bytes(const struct stream *stream)
{
	const struct encoder *encoder = (const struct encoder *)stream;

	return sizeof(*encoder) + encoder->labels.capacity + encoder->bounds.capacity;
}

static void encoder_free(struct stream *stream)
{
	struct encoder *encoder = (struct encoder *)stream;

	cursor_close(&encoder->cursor);
	buffer_free(&encoder->labels);
	buffer_free(&encoder->bounds);
	free(encoder);
}

static struct stream *encoder_new(struct metrics *metrics, bool openmetrics, bool created_lines)
{
	struct encoder *encoder = malloc(sizeof(*encoder));

	if (!encoder)
		return NULL;
	*encoder = (struct encoder){
		.stream = { encoder_read, encoder_held_bytes, encoder_free },
		.openmetrics = openmetrics,
		.created_lines = created_lines,
	};
	cursor_open(&encoder->cursor, metrics);
	return &encoder->stream;
}

struct stream *encode_text(struct metrics *metrics)
{
	return encoder_new(metrics, false, false);
}

struct stream *encode_openmetrics(struct metrics *metrics, bool created_lines)
{
	return encoder_new(metrics, true, created_lines);
}
