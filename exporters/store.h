/* The inside of the metric store, for the encoders and the status page. Probe sets use metrics.h. */
#pragma once

#include "base/hash.h"
#include "exporters/histogram.h"
#include "exporters/metrics.h"

struct bucket_exemplar {
	uint64_t record_id;    /* 0 for none */
	uint64_t unscraped_ns; /* its duration, until a scrape has had it; only a slower one replaces it till
				  then */
};

struct series {
	uint64_t value; /* of a counter or gauge */
	struct histogram *histogram;
	struct bucket_exemplar *exemplars; /* for each classic bucket and +Inf; NULL until it has one */
	struct metric *metric;
	bool touched; /* since the last metrics_expire() */
	bool overflow;
	uint64_t active_ns;  /* monotonic */
	uint64_t created_ms; /* since 1970 */
	uint64_t serial;
	UT_hash_handle hh;
	/* One value for each label, each terminated: valid UTF-8, and not yet escaped. */
	size_t values_size;
	char values[];
};

struct metric {
	const struct metric_spec *spec;
	struct metrics *store;
	uint64_t serial;
	uint64_t *failures;
	size_t label_count;
	struct buckets buckets;
	size_t limit;	       /* 0 for the store's */
	struct series *series; /* in the order of their making */
	size_t overflow_series;
	struct series *overflows; /* its series of sonde_series_overflow_total */
	struct memo *memos;
	size_t memo_count, memo_misses;
	bool memos_stale;
	struct metric *prev, *next;
};

struct metrics {
	struct metric *families;
	struct metric *overflows;
	size_t max_series;
	uint64_t ttl_ns;
	uint64_t serial; /* of the newest family or series */
	struct cursor *cursors;
	struct buffer key;
	exemplar_source *exemplar_source;
	void *exemplar_user;
};

static inline bool series_exemplar(const struct series *series, size_t bucket, struct exemplar *exemplar)
{
	const struct metrics *store = series->metric->store;

	if (!series->exemplars || !series->exemplars[bucket].record_id || !store->exemplar_source)
		return false;
	series->exemplars[bucket].unscraped_ns = 0;
	return store->exemplar_source(store->exemplar_user, series->exemplars[bucket].record_id, exemplar);
}

/* Nanoseconds in the unit that a family is shown in, or 0 if its values are plain numbers. */
static inline uint64_t metric_unit_ns(const struct metric *metric)
{
	return metric->spec->unit_ns			? metric->spec->unit_ns
	       : metric->spec->type == METRIC_HISTOGRAM ? 1000000000
							: 0;
}
