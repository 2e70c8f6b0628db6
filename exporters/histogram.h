/*
 * A histogram of durations, kept twice: in the classic buckets that the user chose, and in Prometheus's
 * native buckets. At schema 4 a native bucket is 4.4% wide, so any quantile read from them is within 5%.
 */
#pragma once

#include "config/setting.h"

#define NATIVE_SCHEMA 4
#define NATIVE_PER_DOUBLING (1 << NATIVE_SCHEMA)
/* Up to 2^-23 units (119 ns) counts as zero, and more than 2^31 as that: at most 864 buckets. */
#define NATIVE_ZERO_EXPONENT (-23)
#define NATIVE_TOP_EXPONENT 31

struct histogram {
	uint64_t count;
	unsigned __int128 sum_ns;
	uint64_t zeros;
	uint64_t *native; /* native[i] is bucket first + i */
	int first;
	int length;
	uint64_t classic[]; /* not cumulative; one for each bound */
};

struct histogram *histogram_new(size_t classic_buckets);
void histogram_free(struct histogram *histogram);

/* `unit_ns` is what the native buckets count in. False if they took it for zero, for want of memory. */
bool histogram_observe(struct histogram *histogram, const struct buckets *buckets, uint64_t unit_ns,
		       uint64_t ns);

/* The classic bucket that holds a duration; `buckets->count` for +Inf. */
static inline size_t classic_index(const struct buckets *buckets, uint64_t ns)
{
	size_t bucket = 0;

	while (bucket < buckets->count && ns > buckets->bounds[bucket])
		bucket++;
	return bucket;
}

/* Adds all but the classic buckets. */
void histogram_merge(struct histogram *into, const struct histogram *from);

/* The native bucket that holds `value`: the i for which it is in (2^((i-1)/16), 2^(i/16)]. */
int native_index(double value);

/* These read the native buckets, and answer in their unit. */
double histogram_quantile(const struct histogram *histogram, double quantile);

/* A coarse view for drawing: one row for each doubling, from the first that is in use to the last. */
struct histogram_row {
	double from, to;
	uint64_t count;
};
#define HISTOGRAM_ROWS_MAX (NATIVE_TOP_EXPONENT - NATIVE_ZERO_EXPONENT + 1)
size_t histogram_rows(const struct histogram *histogram,
		      struct histogram_row rows[static HISTOGRAM_ROWS_MAX]);

/* As text, with bars and p50, p90 and p99. */
void histogram_draw(const struct histogram *histogram, uint64_t unit_ns, struct buffer *out);
