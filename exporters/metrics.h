/*
 * The metric store: families of counters, gauges and histograms, each with a cap on its series. It belongs
 * to the main thread.
 *
 * At the cap, a new series is folded into one whose unbounded labels read __overflow__ while the others
 * keep their values. Series expire when idle, so a `struct series *` is good only until control returns to
 * the event loop, unless its family is `pinned`.
 */
#pragma once

#include "config/setting.h"

#define METRIC_LABELS_MAX 10
#define METRIC_LABEL_BYTES_MAX 16384
#define METRIC_OVERFLOW "__overflow__"

enum metric_type {
	METRIC_COUNTER,
	METRIC_GAUGE,
	METRIC_HISTOGRAM
};

struct label_spec {
	const char *name;
	bool unbounded;
};

/* clang-format off */
#define LABEL(name) { name, false }
#define UNBOUNDED_LABEL(name) { name, true }
/* clang-format on */

struct metric_spec {
	const char *name; /* a counter's ends in _total */
	enum metric_type type;
	const char *help;
	struct label_spec labels[METRIC_LABELS_MAX];
	/* The rest is optional. */
	bool pinned;	  /* its series never expire, and only metric_set_limit() caps them */
	bool overlaps;	  /* its series time parts of one thing, so their sum means nothing */
	uint64_t unit_ns; /* the values are nanoseconds, shown in this unit; histograms default to seconds */
};

struct metrics;
struct metric;
struct series;

struct metrics *metrics_new(void);
void metrics_free(struct metrics *metrics);
void metrics_configure(struct metrics *metrics, size_t max_series, uint64_t series_ttl_ns);

/* Removes the series that have been idle for too long. Idleness is as coarse as the calls to this. */
void metrics_expire(struct metrics *metrics, uint64_t now_ns);

/* A family is exported once it has a series. `spec` must outlive it. */
struct metric *metric_new(struct metrics *metrics, const struct metric_spec *spec);
void metric_free(struct metric *metric);

/* Removes all its series. */
void metric_clear(struct metric *metric);

/* Sets every series of a gauge to 0. That does not keep them from expiring. */
void metric_zero(struct metric *metric);

/* The classic buckets of a histogram. Without them there is only +Inf. A change removes all its series. */
void metric_set_buckets(struct metric *metric, const struct buckets *buckets);

/* Caps this family at `max_series` in place of the store's setting. */
void metric_set_limit(struct metric *metric, size_t max_series);

/* Has `*failures` go up whenever memory runs out for a series or a bucket of this family. */
void metric_count_failures(struct metric *metric, uint64_t *failures);

/*
 * Finds or creates a series. There is one value for each label, of any bytes. An empty value leaves its
 * label out; so does NULL, which also keeps it out of the overflow series. Returns NULL only when memory has
 * run out, and the functions below accept that.
 */
struct series *metric_series(struct metric *metric, const char *const *values);

/* For an event that the caller itself gave METRIC_OVERFLOW as a label's value, at a cap of its own. */
void series_note_overflow(struct series *series);

/* Removes every series whose `label` has this value. */
void metric_drop(struct metric *metric, const char *label, const char *value);

void series_add(struct series *series, uint64_t amount);
void series_set(struct series *series, uint64_t value);
/* Keeps the greater of its value and this one. */
void series_raise(struct series *series, uint64_t value);
void series_observe(struct series *series, uint64_t duration_ns);

/* Offers a record to the bucket that has just observed its duration. The slowest between two scrapes wins. */
void series_set_exemplar(struct series *series, uint64_t duration_ns, uint64_t record_id);

#define EXEMPLAR_LABELS_MAX 2

struct exemplar {
	uint64_t duration_ns, wall_ns;
	size_t label_count;
	/* Values need no escaping. With the names they stay within OpenMetrics' 128 characters. */
	struct exemplar_label {
		const char *name;
		char value[40];
	} labels[EXEMPLAR_LABELS_MAX];
};

/* Called as a scrape is encoded. Returns false if the record has gone. */
typedef bool exemplar_source(void *user, uint64_t record_id, struct exemplar *exemplar);
void metrics_set_exemplar_source(struct metrics *metrics, exemplar_source *source, void *user);

/*
 * A short cut past metric_series() for hot paths: the series that was last remembered under a hash of
 * whatever decides its labels, or NULL.
 */
struct series_hash {
	uint64_t low, high;
};
struct series *metric_recall(struct metric *metric, struct series_hash hash);
/* Has the CPU fetch what metric_recall() will need, so that the waits of several recalls overlap. */
void metric_expect(const struct metric *metric, struct series_hash hash);
/* Returns `series`. */
struct series *metric_remember(struct metric *metric, struct series_hash hash, struct series *series);
/* For when the same hash may now stand for other labels. */
void metrics_forget(struct metrics *metrics);
