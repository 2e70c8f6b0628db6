#include "exporters/histogram.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"

#define BAR_WIDTH 40
/* Of an IEEE 754 double. */
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023

struct histogram *histogram_new(size_t classic_buckets)
{
	return calloc(1, sizeof(struct histogram) + classic_buckets * sizeof(uint64_t));
}

void histogram_free(struct histogram *histogram)
{
	if (histogram)
		free(histogram->native);
	free(histogram);
}

int native_index(double value)
{
	/* 2^(i/16) */
	static const double bounds[NATIVE_PER_DOUBLING + 1] = {
		1.0,
		1.0442737824274138,
		1.0905077326652577,
		1.1387886347566916,
		1.189207115002721,
		1.241857812073484,
		1.2968395546510096,
		1.3542555469368927,
		1.4142135623730951,
		1.4768261459394993,
		1.5422108254079407,
		1.6104903319492543,
		1.681792830507429,
		1.7562521603732995,
		1.8340080864093424,
		1.9152065613971474,
		2.0,
	};
	/* The last bound up to 1 + i/32. A 32nd is narrower than any bucket, so one comparison settles the
	 * rest. */
	static const uint8_t nearest[32] = { 0, 0, 1,  2,  2,  3,  3,  4,  5,  5,  6,  6,  7,  7,  8,  8,
					     9, 9, 10, 10, 11, 11, 12, 12, 12, 13, 13, 14, 14, 14, 15, 15 };
	const uint64_t fraction = (UINT64_C(1) << FRACTION_BITS) - 1;
	union {
		double value;
		uint64_t bits;
	} mantissa = { value };
	int exponent = (int)(mantissa.bits >> FRACTION_BITS) - EXPONENT_BIAS;
	int below = nearest[(mantissa.bits & fraction) >> (FRACTION_BITS - 5)];

	/* This is on every timed event's path, so it has no call and no branch.
	 */
	mantissa.bits = (mantissa.bits & fraction) | (uint64_t)EXPONENT_BIAS << FRACTION_BITS;
	below += bounds[below + 1] < mantissa.value;
	return exponent * NATIVE_PER_DOUBLING + below + (mantissa.value > 1);
}

/* Widens the run of native buckets to take in `index`, with a little to spare. */
static bool widen(struct histogram *histogram, int index)
{
	int first = index & ~3, end = first + 4;
	uint64_t *native;

	if (histogram->length) {
		first = MIN(first, histogram->first);
		end = MAX(end, histogram->first + histogram->length);
	}
	native = calloc(end - first, sizeof(*native));
	if (!native)
		return false;
	if (histogram->length)
		memcpy(native + (histogram->first - first), histogram->native,
		       histogram->length * sizeof(*native));
	free(histogram->native);
	histogram->native = native;
	histogram->first = first;
	histogram->length = end - first;
	return true;
}

static bool add_native(struct histogram *histogram, int index, uint64_t count)
{
	bool held = index >= histogram->first && index < histogram->first + histogram->length;
	bool zero = index <= NATIVE_ZERO_EXPONENT * NATIVE_PER_DOUBLING;

	/* Out of memory, the buckets must still add up to the count, or Prometheus refuses the sample. */
	if (zero || (!held && !widen(histogram, index))) {
		histogram->zeros += count;
		return zero;
	}
	histogram->native[index - histogram->first] += count;
	return true;
}

bool histogram_observe(struct histogram *histogram, const struct buckets *buckets, uint64_t unit_ns,
		       uint64_t ns)
{
	size_t bucket = classic_index(buckets, ns);

	histogram->count++;
	histogram->sum_ns += ns;
	if (bucket < buckets->count)
		histogram->classic[bucket]++;
	if (ns == 0) {
		histogram->zeros++;
		return true;
	}
	return add_native(
		histogram,
		MIN(native_index((double)ns / (double)unit_ns), NATIVE_TOP_EXPONENT * NATIVE_PER_DOUBLING),
		1);
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
	into->count += from->count;
	into->sum_ns += from->sum_ns;
	into->zeros += from->zeros;
	for (int i = 0; i < from->length; i++)
		if (from->native[i])
			add_native(into, from->first + i, from->native[i]);
}

double histogram_quantile(const struct histogram *histogram, double quantile)
{
	double rank = quantile * (double)histogram->count;
	uint64_t seen = histogram->zeros;

	for (int i = 0; i < histogram->length && (double)seen < rank; i++) {
		seen += histogram->native[i];
		if ((double)seen >= rank)
			return exp2((histogram->first + i - 0.5) / NATIVE_PER_DOUBLING);
	}
	return 0;
}

size_t histogram_rows(const struct histogram *histogram, struct histogram_row rows[static HISTOGRAM_ROWS_MAX])
{
	size_t count = 0;

	for (int i = 0; i < histogram->length; i++) {
		double to = exp2(ceil((double)(histogram->first + i) / NATIVE_PER_DOUBLING));

		if (!histogram->native[i])
			continue;
		if (count == 0)
			rows[count++] = (struct histogram_row){ to / 2, to, 0 };
		for (; rows[count - 1].to < to; count++)
			rows[count] = (struct histogram_row){ rows[count - 1].to, rows[count - 1].to * 2, 0 };
		rows[count - 1].count += histogram->native[i];
	}
	if (histogram->zeros) {
		double to = count ? rows[0].from : exp2(NATIVE_ZERO_EXPONENT);

		memmove(rows + 1, rows, count++ * sizeof(*rows));
		rows[0] = (struct histogram_row){ 0, to, histogram->zeros };
	}
	return count;
}

static void put_duration(struct buffer *out, int width, double ns)
{
	_cleanup_buffer_ struct buffer text = { 0 };

	text_put_duration(&text, llround(ns));
	buffer_printf(out, "%*s", width, buffer_string(&text));
}

void histogram_draw(const struct histogram *histogram, uint64_t unit_ns, struct buffer *out)
{
	static const int percentiles[] = { 50, 90, 99 };
	struct histogram_row rows[HISTOGRAM_ROWS_MAX];
	size_t count = histogram_rows(histogram, rows);
	uint64_t most = 1;

	for (size_t i = 0; i < count; i++)
		most = MAX(most, rows[i].count);
	for (size_t i = 0; i < count; i++) {
		size_t bar = (rows[i].count * BAR_WIDTH + most - 1) / most;

		put_duration(out, 8, rows[i].from * (double)unit_ns);
		buffer_puts(out, " .. ");
		put_duration(out, -7, rows[i].to * (double)unit_ns);
		buffer_printf(out, " %9ju |", (uintmax_t)rows[i].count);
		buffer_repeat(out, '#', bar);
		buffer_repeat(out, ' ', BAR_WIDTH - bar);
		buffer_puts(out, "|\n");
	}
	buffer_printf(out, "count %ju", (uintmax_t)histogram->count);
	for (size_t i = 0; histogram->count && i < ELEMENTSOF(percentiles); i++) {
		buffer_printf(out, "  p%d ", percentiles[i]);
		put_duration(out, 0, histogram_quantile(histogram, percentiles[i] / 100.0) * (double)unit_ns);
	}
	buffer_putc(out, '\n');
}
