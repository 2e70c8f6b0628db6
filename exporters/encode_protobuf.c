/*
 * Prometheus's protobuf format (io.prometheus.client.MetricFamily, each after its length), which alone can
 * carry native histograms. Written straight from the store: a library would have us build a tree of
 * messages for every series first.
 *
 * A family's length comes before its series, and they keep changing. So a family is encoded once, into a
 * spool, and sent when it is whole. One that outgrows the spool goes on in another message of the same name.
 */
#include <endian.h>
#include <errno.h>
#include <math.h>

#include "base/clock.h"
#include "exporters/cursor.h"
#include "exporters/encode.h"
#include "exporters/spool.h"

#define SPOOL_BYTES_MAX (3 << 20)

enum {
	WIRE_VARINT = 0,
	WIRE_FIXED64 = 1,
	WIRE_BYTES = 2
};

/* Field numbers, by message. */
enum {
	FAMILY_NAME = 1,
	FAMILY_HELP,
	FAMILY_TYPE,
	FAMILY_METRIC
};
enum {
	SERIES_LABEL = 1,
	SERIES_GAUGE,
	SERIES_COUNTER,
	SERIES_HISTOGRAM = 7
};
enum {
	LABEL_NAME = 1,
	LABEL_VALUE
};
enum {
	NUMBER_VALUE = 1,
	COUNTER_CREATED = 3
};
enum {
	TIME_SECONDS = 1,
	TIME_NANOSECONDS
};
enum {
	BUCKET_COUNT = 1,
	BUCKET_BOUND,
	BUCKET_EXEMPLAR
};
enum {
	EXEMPLAR_LABEL = 1,
	EXEMPLAR_VALUE,
	EXEMPLAR_TIME
};
enum {
	SPAN_OFFSET = 1,
	SPAN_LENGTH
};
enum {
	HISTOGRAM_COUNT = 1,
	HISTOGRAM_SUM,
	HISTOGRAM_BUCKET,
	HISTOGRAM_SCHEMA = 5,
	HISTOGRAM_ZERO_THRESHOLD,
	HISTOGRAM_ZERO_COUNT,
	HISTOGRAM_SPAN = 12,
	HISTOGRAM_DELTA,
	HISTOGRAM_CREATED = 15,
	HISTOGRAM_EXEMPLAR,
};

#define VARINT_SIZE_MAX 10

static size_t varint(char bytes[static VARINT_SIZE_MAX], uint64_t value)
{
	size_t size = 0;

	for (; value >= 0x80; value >>= 7)
		bytes[size++] = (char)(value | 0x80);
	bytes[size++] = (char)value;
	return size;
}

static void put_varint(struct buffer *out, uint64_t value)
{
	if (buffer_grow(out, VARINT_SIZE_MAX))
		out->size += varint(out->data + out->size, value);
}

static uint64_t zigzag(int64_t value)
{
	return value < 0 ? ~((uint64_t)value << 1) : (uint64_t)value << 1;
}

static void put_uint(struct buffer *out, int field, uint64_t value)
{
	put_varint(out, field << 3 | WIRE_VARINT);
	put_varint(out, value);
}

static void put_double(struct buffer *out, int field, double value)
{
	uint64_t bits;

	memcpy(&bits, &value, sizeof(bits));
	bits = htole64(bits);
	put_varint(out, field << 3 | WIRE_FIXED64);
	buffer_append(out, &bits, sizeof(bits));
}

static void put_string(struct buffer *out, int field, const char *text)
{
	put_varint(out, field << 3 | WIRE_BYTES);
	put_varint(out, strlen(text));
	buffer_puts(out, text);
}

/* Starts a message, leaving one byte for its length. */
static size_t begin(struct buffer *out, int field)
{
	put_varint(out, field << 3 | WIRE_BYTES);
	buffer_putc(out, 0);
	return out->size;
}

static void end(struct buffer *out, size_t start)
{
	char length[VARINT_SIZE_MAX];
	size_t body = out->size - start, size = varint(length, body);

	if (out->failed || !buffer_grow(out, size))
		return;
	if (size > 1)
		memmove(out->data + start + size - 1, out->data + start, body);
	memcpy(out->data + start - 1, length, size);
	out->size += size - 1;
}

static void put_time(struct buffer *out, int field, uint64_t ms)
{
	size_t start = begin(out, field);

	put_uint(out, TIME_SECONDS, ms / 1000);
	put_uint(out, TIME_NANOSECONDS, ms % 1000 * NS_PER_MS);
	end(out, start);
}

static void put_label(struct buffer *out, int field, const char *name, const char *value)
{
	size_t start = begin(out, field);

	put_string(out, LABEL_NAME, name);
	put_string(out, LABEL_VALUE, value);
	end(out, start);
}

static void put_exemplar(struct buffer *out, int field, const struct exemplar *exemplar, double unit)
{
	size_t start = begin(out, field);

	for (size_t i = 0; i < exemplar->label_count; i++)
		put_label(out, EXEMPLAR_LABEL, exemplar->labels[i].name, exemplar->labels[i].value);
	put_double(out, EXEMPLAR_VALUE, (double)exemplar->duration_ns / unit);
	put_time(out, EXEMPLAR_TIME, exemplar->wall_ns / NS_PER_MS);
	end(out, start);
}

static void put_span(struct buffer *out, int offset, int length)
{
	size_t start = begin(out, HISTOGRAM_SPAN);

	put_uint(out, SPAN_OFFSET, zigzag(offset));
	put_uint(out, SPAN_LENGTH, length);
	end(out, start);
}

static void put_native(struct buffer *out, const struct histogram *histogram)
{
	uint64_t previous = 0;
	int covered = 0; /* the index after the last span */

	put_uint(out, HISTOGRAM_SCHEMA, zigzag(NATIVE_SCHEMA));
	put_double(out, HISTOGRAM_ZERO_THRESHOLD, ldexp(1, NATIVE_ZERO_EXPONENT));
	put_uint(out, HISTOGRAM_ZERO_COUNT, histogram->zeros);
	/* With no span at all, Prometheus would take it for a classic histogram. */
	if (histogram->length == 0)
		put_span(out, 0, 0);
	for (int i = 0; i < histogram->length; i++) {
		int start = i;

		while (i < histogram->length && histogram->native[i])
			i++;
		if (i == start)
			continue;
		put_span(out, histogram->first + start - covered, i - start);
		covered = histogram->first + i;
	}
	for (int i = 0; i < histogram->length; i++) {
		if (!histogram->native[i])
			continue;
		put_uint(out, HISTOGRAM_DELTA, zigzag((int64_t)(histogram->native[i] - previous)));
		previous = histogram->native[i];
	}
}

static void put_histogram(struct buffer *out, const struct series *series, double unit)
{
	const struct histogram *histogram = series->histogram;
	const struct buckets *buckets = &series->metric->buckets;
	size_t start = begin(out, SERIES_HISTOGRAM);
	struct exemplar exemplars[SETTING_BUCKETS_MAX + 1];
	size_t exemplar_count = 0;
	uint64_t total = 0;

	put_uint(out, HISTOGRAM_COUNT, histogram->count);
	put_double(out, HISTOGRAM_SUM, (double)histogram->sum_ns / unit);
	for (size_t i = 0; i <= buckets->count; i++) {
		size_t bucket = begin(out, HISTOGRAM_BUCKET);

		total = i < buckets->count ? total + histogram->classic[i] : histogram->count;
		put_uint(out, BUCKET_COUNT, total);
		put_double(out, BUCKET_BOUND,
			   i < buckets->count ? (double)buckets->bounds[i] / unit : INFINITY);
		if (series_exemplar(series, i, &exemplars[exemplar_count]))
			put_exemplar(out, BUCKET_EXEMPLAR, &exemplars[exemplar_count++], unit);
		end(out, bucket);
	}
	put_native(out, histogram);
	put_time(out, HISTOGRAM_CREATED, series->created_ms);
	/* A native histogram has a list of its own. */
	for (size_t i = 0; i < exemplar_count; i++)
		put_exemplar(out, HISTOGRAM_EXEMPLAR, &exemplars[i], unit);
	end(out, start);
}

static void put_series(struct buffer *out, const struct series *series)
{
	const struct metric *metric = series->metric;
	double unit = (double)MAX(metric_unit_ns(metric), 1);
	const char *value = series->values;
	size_t start = begin(out, FAMILY_METRIC), inner;

	for (size_t i = 0; i < metric->label_count; i++, value += strlen(value) + 1) {
		if (*value)
			put_label(out, SERIES_LABEL, metric->spec->labels[i].name, value);
	}
	if (series->histogram) {
		put_histogram(out, series, unit);
	} else {
		inner = begin(out, metric->spec->type == METRIC_COUNTER ? SERIES_COUNTER : SERIES_GAUGE);
		put_double(out, NUMBER_VALUE, (double)series->value / unit);
		if (metric->spec->type == METRIC_COUNTER)
			put_time(out, COUNTER_CREATED, series->created_ms);
		end(out, inner);
	}
	end(out, start);
}

struct encoder {
	struct stream stream;
	struct cursor cursor;
	/* The message at hand is what the spool holds, and then `tail`. */
	struct spool spool;
	struct buffer tail;
	uint64_t family; /* its serial number while the message grows; 0 once it is whole */
};

static void open_message(struct encoder *encoder, const struct metric *metric)
{
	static const int types[] = { [METRIC_COUNTER] = 0, [METRIC_GAUGE] = 1, [METRIC_HISTOGRAM] = 4 };

	encoder->family = metric->serial;
	put_string(&encoder->tail, FAMILY_NAME, metric->spec->name);
	put_string(&encoder->tail, FAMILY_HELP, metric->spec->help);
	put_uint(&encoder->tail, FAMILY_TYPE, types[metric->spec->type]);
}

/* Adds a piece to the message, and writes its length if it is then whole. */
static int grow_message(struct encoder *encoder, struct buffer *out)
{
	struct buffer *tail = &encoder->tail;
	const struct series *series;

	while ((series = cursor_peek(&encoder->cursor)) && series->metric->serial == encoder->family &&
	       encoder->spool.held_bytes < SPOOL_BYTES_MAX && !tail->failed) {
		if (tail->size >= STREAM_PIECE_BYTES) {
			int r = spool_put(&encoder->spool, tail->data, tail->size);

			tail->size = 0;
			return r;
		}
		put_series(tail, series);
		cursor_advance(&encoder->cursor);
	}
	encoder->family = 0;
	put_varint(out, encoder->spool.size + tail->size);
	return tail->failed ? -ENOMEM : 0;
}

static int encoder_read(struct stream *stream, struct buffer *out)
{
	struct encoder *encoder = (struct encoder *)stream;
	size_t end = out->size + STREAM_PIECE_BYTES;
	const struct series *series;
	int r = 0;

	while (r == 0 && out->size < end && !out->failed) {
		if (encoder->family) {
			r = grow_message(encoder, out);
			if (encoder->family)
				break;
		} else if (encoder->spool.pieces) {
			r = spool_take(&encoder->spool, out);
		} else {
			buffer_append(out, encoder->tail.data, encoder->tail.size);
			encoder->tail.size = 0;
			series = cursor_peek(&encoder->cursor);
			if (!series)
				return out->failed ? -ENOMEM : 0;
			open_message(encoder, series->metric);
		}
	}
	return r < 0 || out->failed ? -ENOMEM : 1;
}

static size_t encoder_held_bytes(const struct stream *stream)
{
	const struct encoder *encoder = (const struct encoder *)stream;

	return sizeof(*encoder) + encoder->spool.held_bytes + encoder->tail.capacity;
}

static void encoder_free(struct stream *stream)
{
	struct encoder *encoder = (struct encoder *)stream;

	cursor_close(&encoder->cursor);
	spool_clear(&encoder->spool);
	buffer_free(&encoder->tail);
	free(encoder);
}

struct stream *encode_protobuf(struct metrics *metrics)
{
	struct encoder *encoder = malloc(sizeof(*encoder));

	if (!encoder)
		return NULL;
	*encoder = (struct encoder){ .stream = { encoder_read, encoder_held_bytes, encoder_free } };
	cursor_open(&encoder->cursor, metrics);
	return &encoder->stream;
}
