/*
 * A copy of the metric store, for a command in another process. It keeps each series apart, so the difference
 * between two copies is right even if series have expired or started again in between.
 */
#pragma once

#include "exporters/store.h"

/* The store is written in pages of about this size, so the daemon needs no more for any number of series. */
#define SNAPSHOT_PAGE_BYTES (1 << 20)

/* Serial numbers: the last series that was written, and its family. Zeros stand for the start. */
struct snapshot_place {
	uint64_t family, series;
};

struct snapshot_series {
	struct snapshot_place place;
	uint64_t created_ms; /* tells it from one that an earlier daemon had in its place */
	uint64_t value;	     /* for a histogram, its count */
	uint64_t ns;	     /* a histogram's sum; otherwise the value again */
	uint32_t bucket_count, text_size;
	uint64_t buckets[]; /* the native ones that are in use; the labels' values follow */
};

struct snapshot_family {
	const char *name;
	const char *labels[METRIC_LABELS_MAX];
	size_t first, count; /* of the snapshot's series */
};

/* Starts zeroed. */
struct snapshot {
	struct buffer pages;
	/* Set by snapshot_index(). */
	struct snapshot_family *families;
	const struct snapshot_series **series;
	size_t family_count, series_count;
};

void snapshot_write_page(const struct metrics *metrics, struct snapshot_place after, struct buffer *out);

/* Returns 1, and moves `after` on, if there are more pages. -EPROTO: it is not a page. */
int snapshot_add_page(struct snapshot *snapshot, const struct buffer *page, struct snapshot_place *after);
/* After the last page. */
int snapshot_index(struct snapshot *snapshot);
void snapshot_clear(struct snapshot *snapshot);

/* NULL if it has no series. */
const struct snapshot_family *snapshot_family(const struct snapshot *snapshot, const char *name);
/* "" if the series has no such label. */
const char *snapshot_label(const struct snapshot_family *family, const struct snapshot_series *series,
			   const char *label);

/* The same series in an earlier snapshot. If it is not there, or `earlier` is NULL, one that is all zeros. */
const struct snapshot_series *snapshot_earlier(const struct snapshot *earlier,
					       const struct snapshot_series *series);
/* Adds what a histogram has observed since `before` to the count and the native buckets of `sum`. */
void snapshot_add_observations(struct histogram *sum, const struct snapshot_series *now,
			       const struct snapshot_series *before);
