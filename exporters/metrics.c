#define XXH_INLINE_ALL
#include <xxhash.h>
#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)XXH3_64bits(key, size))
#include "exporters/store.h"

#include <utlist.h>

#include "base/clock.h"
#include "base/text.h"
#include "exporters/cursor.h"

#define IDLE_AT_CAP_NS (300 * NS_PER_S)
/* Overflow series differ in their bounded labels. Should those not be so bounded, they overflow as well. */
#define OVERFLOW_SERIES_MAX 1000
#define MEMOS_MIN 64
/* A cache may grow to this many places, or to this many for each series if that is more. */
#define MEMOS_MAX 8192
#define MEMOS_PER_SERIES 4

struct memo {
	struct series_hash hash;
	struct series *series;
};

static const struct metric_spec overflows_spec = {
	"sonde_series_overflow_total",
	METRIC_COUNTER,
	"Events counted under __overflow__ because their family was at its cap of series.",
	{ LABEL("family") },
	.pinned = true,
};

struct metrics *metrics_new(void)
{
	struct metrics *metrics = calloc(1, sizeof(*metrics));

	if (!metrics)
		return NULL;
	metrics_configure(metrics, SIZE_MAX, 0);
	metrics->overflows = metric_new(metrics, &overflows_spec);
	if (metrics->overflows)
		return metrics;
	free(metrics);
	return NULL;
}

void metrics_free(struct metrics *metrics)
{
	if (!metrics)
		return;
	/* Last first, since the others have series in the first. */
	while (metrics->families)
		metric_free(metrics->families->prev);
	buffer_free(&metrics->key);
	free(metrics);
}

void metrics_configure(struct metrics *metrics, size_t max_series, uint64_t series_ttl_ns)
{
	metrics->max_series = max_series;
	metrics->ttl_ns = series_ttl_ns;
	metrics_forget(metrics);
}

void metrics_forget(struct metrics *metrics)
{
	struct metric *metric;

	DL_FOREACH (metrics->families, metric)
		metric->memos_stale = true;
}

static size_t limit_of(const struct metric *metric)
{
	return metric->limit ? metric->limit : metric->spec->pinned ? SIZE_MAX : metric->store->max_series;
}

static bool at_cap(const struct metric *metric)
{
	return HASH_COUNT(metric->series) - metric->overflow_series >= limit_of(metric);
}

static void series_remove(struct series *series)
{
	struct metric *metric = series->metric;

	cursors_leave_series(series);
	HASH_DEL(metric->series, series);
	metric->overflow_series -= series->overflow;
	metric->memos_stale = true;
	histogram_free(series->histogram);
	free(series->exemplars);
	free(series);
}

void metrics_expire(struct metrics *metrics, uint64_t now_ns)
{
	struct metric *metric;

	DL_FOREACH (metrics->families, metric) {
		uint64_t ttl_ns = metrics->ttl_ns ? metrics->ttl_ns : UINT64_MAX;
		uint64_t crowded_ns = at_cap(metric) ? MIN(ttl_ns, IDLE_AT_CAP_NS) : ttl_ns;
		struct series *series, *next;

		if (metric->spec->pinned)
			continue;
		HASH_ITER (hh, metric->series, series, next) {
			if (series->touched) {
				series->touched = false;
				series->active_ns = now_ns;
			} else if (now_ns - series->active_ns >= (series->overflow ? ttl_ns : crowded_ns)) {
				series_remove(series);
			}
		}
	}
}

struct metric *metric_new(struct metrics *metrics, const struct metric_spec *spec)
{
	struct metric *metric = calloc(1, sizeof(*metric));

	if (!metric)
		return NULL;
	metric->spec = spec;
	metric->store = metrics;
	metric->serial = ++metrics->serial;
	while (metric->label_count < METRIC_LABELS_MAX && spec->labels[metric->label_count].name)
		metric->label_count++;
	DL_APPEND(metrics->families, metric);
	if (!spec->pinned)
		metric->overflows = metric_series(metrics->overflows, &spec->name);
	return metric;
}

void metric_clear(struct metric *metric)
{
	while (metric->series)
		series_remove(metric->series);
}

void metric_zero(struct metric *metric)
{
	for (struct series *series = metric->series; series; series = series->hh.next)
		series->value = 0;
}

void metric_free(struct metric *metric)
{
	if (!metric)
		return;
	metric_clear(metric);
	if (metric->overflows)
		series_remove(metric->overflows);
	cursors_leave_family(metric);
	DL_DELETE(metric->store->families, metric);
	free(metric->memos);
	free(metric);
}

void metric_set_buckets(struct metric *metric, const struct buckets *buckets)
{
	if (buckets->count == metric->buckets.count &&
	    memcmp(buckets->bounds, metric->buckets.bounds, buckets->count * sizeof(*buckets->bounds)) == 0)
		return;
	metric_clear(metric);
	metric->buckets = *buckets;
}

void metric_set_limit(struct metric *metric, size_t max_series)
{
	metric->limit = max_series;
	metric->memos_stale = true;
}

void metric_count_failures(struct metric *metric, uint64_t *failures)
{
	metric->failures = failures;
}

static void count_failure(const struct metric *metric)
{
	if (metric->failures)
		++*metric->failures;
}

/* Values are made valid before they are compared, so two that differ only in bad bytes share a series. */
static void put_value(struct buffer *key, const char *value)
{
	if (value)
		text_put_utf8(key, value, utf8_prefix(value, strlen(value), METRIC_LABEL_BYTES_MAX));
	buffer_putc(key, '\0');
}

enum folding {
	FOLD_NONE,
	FOLD_UNBOUNDED,
	FOLD_ALL
};

/* Leaves the key in the store, for series_new(). */
static struct series *find(struct metric *metric, const char *const *values, enum folding folding)
{
	struct buffer *key = &metric->store->key;
	struct series *series;

	key->size = 0;
	key->failed = false;
	for (size_t i = 0; i < metric->label_count; i++) {
		bool folded = folding == FOLD_ALL ||
			      (folding == FOLD_UNBOUNDED && metric->spec->labels[i].unbounded);

		put_value(key, folded && values[i] ? METRIC_OVERFLOW : values[i]);
	}
	if (key->failed)
		return NULL;
	HASH_FIND(hh, metric->series, buffer_string(key), key->size, series);
	return series;
}

static struct series *series_new(struct metric *metric, bool overflow)
{
	struct buffer *key = &metric->store->key;
	struct series *series = key->failed ? NULL : calloc(1, sizeof(*series) + key->size);

	if (!series)
		return NULL;
	if (metric->spec->type == METRIC_HISTOGRAM) {
		series->histogram = histogram_new(metric->buckets.count);
		if (!series->histogram) {
			free(series);
			return NULL;
		}
	}
	series->metric = metric;
	series->serial = ++metric->store->serial;
	series->touched = true;
	series->overflow = overflow;
	series->created_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
	series->values_size = key->size;
	memcpy(series->values, buffer_string(key), key->size);
	HASH_ADD_KEYPTR(hh, metric->series, series->values, series->values_size, series);
	if (!HASH_ADDED(series)) {
		histogram_free(series->histogram);
		free(series);
		return NULL;
	}
	metric->overflow_series += overflow;
	return series;
}

static void add_overflow(struct metric *metric)
{
	if (!metric->overflows)
		metric->overflows = metric_series(metric->store->overflows, &metric->spec->name);
	series_add(metric->overflows, 1);
}

static struct series *count_overflow(struct series *series)
{
	if (series && series->overflow)
		add_overflow(series->metric);
	return series;
}

void series_note_overflow(struct series *series)
{
	if (series && !series->overflow)
		add_overflow(series->metric);
}

static struct series *find_or_make(struct metric *metric, const char *const *values)
{
	struct series *series = find(metric, values, FOLD_NONE);

	if (series)
		return count_overflow(series);
	if (!at_cap(metric))
		return series_new(metric, false);
	series = find(metric, values, FOLD_UNBOUNDED);
	if (!series && metric->overflow_series >= OVERFLOW_SERIES_MAX)
		series = find(metric, values, FOLD_ALL);
	return count_overflow(series ? series : series_new(metric, true));
}

struct series *metric_series(struct metric *metric, const char *const *values)
{
	struct series *series = find_or_make(metric, values);

	if (!series)
		count_failure(metric);
	return series;
}

void metric_drop(struct metric *metric, const char *label, const char *value)
{
	struct buffer *key = &metric->store->key;
	struct series *series, *next;
	size_t index = 0;

	while (index < metric->label_count && strcmp(metric->spec->labels[index].name, label) != 0)
		index++;
	if (index == metric->label_count)
		return;
	key->size = 0;
	key->failed = false;
	put_value(key, value);
	if (key->failed)
		return;
	HASH_ITER (hh, metric->series, series, next) {
		const char *text = series->values;

		for (size_t i = 0; i < index; i++)
			text += strlen(text) + 1;
		if (strcmp(text, buffer_string(key)) == 0)
			series_remove(series);
	}
}

void series_add(struct series *series, uint64_t amount)
{
	if (series)
		series_set(series, series->value + amount);
}

void series_set(struct series *series, uint64_t value)
{
	if (!series)
		return;
	series->value = value;
	series->touched = true;
}

void series_raise(struct series *series, uint64_t value)
{
	if (series)
		series_set(series, MAX(series->value, value));
}

void series_observe(struct series *series, uint64_t duration_ns)
{
	if (!series)
		return;
	if (!histogram_observe(series->histogram, &series->metric->buckets, metric_unit_ns(series->metric),
			       duration_ns))
		count_failure(series->metric);
	series->touched = true;
}

void series_set_exemplar(struct series *series, uint64_t duration_ns, uint64_t record_id)
{
	struct bucket_exemplar *exemplar;

	if (series && !series->exemplars)
		series->exemplars = calloc(series->metric->buckets.count + 1, sizeof(*series->exemplars));
	if (!series || !series->exemplars)
		return;
	exemplar = &series->exemplars[classic_index(&series->metric->buckets, duration_ns)];
	if (duration_ns >= exemplar->unscraped_ns)
		*exemplar = (struct bucket_exemplar){ record_id, duration_ns };
}

void metrics_set_exemplar_source(struct metrics *metrics, exemplar_source *source, void *user)
{
	metrics->exemplar_source = source;
	metrics->exemplar_user = user;
}

void metric_expect(const struct metric *metric, struct series_hash hash)
{
	if (metric->memos)
		__builtin_prefetch(&metric->memos[hash.low & (metric->memo_count - 1)]);
}

/* The memos are a cache with two places for each hash. A hash of 128 bits stands in for its key. */
struct series *metric_recall(struct metric *metric, struct series_hash hash)
{
	if (!metric->memos || metric->memos_stale)
		return NULL;
	for (size_t way = 0; way < 2; way++) {
		const struct memo *memo = &metric->memos[(hash.low ^ way) & (metric->memo_count - 1)];

		if (memo->hash.low == hash.low && memo->hash.high == hash.high)
			return count_overflow(memo->series);
	}
	return NULL;
}

struct series *metric_remember(struct metric *metric, struct series_hash hash, struct series *series)
{
	size_t wanted = MAX(metric->memo_count, MEMOS_MIN), slot;

	/* Many hashes can lead to one series, so the cache grows with its misses. */
	if (wanted < MAX(MEMOS_MAX, MEMOS_PER_SERIES * HASH_COUNT(metric->series)) &&
	    ++metric->memo_misses > wanted / 2)
		wanted *= 2;
	if (metric->memos_stale || wanted != metric->memo_count) {
		free(metric->memos);
		metric->memos = calloc(wanted, sizeof(struct memo));
		metric->memo_count = metric->memos ? wanted : 0;
		metric->memo_misses = 0;
		metric->memos_stale = false;
	}
	if (!metric->memos)
		return series;
	slot = hash.low & (metric->memo_count - 1);
	if (metric->memos[slot].series)
		metric->memos[slot ^ 1] = metric->memos[slot];
	metric->memos[slot] = (struct memo){ hash, series };
	return series;
}
