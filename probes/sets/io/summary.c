#include "probes/sets/io/summary.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/clock.h"

#define MINUTE_NS (60 * NS_PER_S)
/* At either of these the counters are added to their minute, which keeps more rows until it is over. */
#define COUNTERS_MAX 2048
#define SETTLE_EVERY_NS (5 * NS_PER_S)
#define OPEN_MINUTE_ROWS 100

struct counter {
	struct table_entry entry;
	struct io_amount amount;
	struct io_completion first;
};

struct minute {
	uint64_t start_ns;
	struct io_ranking ranking;
	size_t kept; /* what it was last folded to */
	struct minute *prev, *next;
};

struct io_summary {
	struct table counters;
	uint64_t settled_ns;
	io_describer *describe;
	void *user;

	struct io_subjects subjects;
	struct minute open;
	struct minute *minutes; /* those that are over, oldest first */
	size_t minute_bytes;
	uint64_t start_ns, keep_ns;
	size_t memory;
};

/* ---- Minutes that are over ---- */

static size_t bytes_of(const struct minute *minute)
{
	return sizeof(*minute) + minute->ranking.capacity * sizeof(struct io_row);
}

size_t io_summary_bytes(const struct io_summary *summary)
{
	return summary->minute_bytes + io_subjects_bytes(&summary->subjects);
}

static void drop_oldest(struct io_summary *summary)
{
	struct minute *minute = summary->minutes;

	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the head has a next unless it is alone */
	DL_DELETE(summary->minutes, minute);
	summary->start_ns = minute->start_ns + MINUTE_NS;
	summary->minute_bytes -= bytes_of(minute);
	io_ranking_clear(&minute->ranking);
	free(minute);
}

static void thin(struct io_summary *summary, struct minute *minute, size_t kept)
{
	summary->minute_bytes -= bytes_of(minute);
	io_ranking_fold(&minute->ranking, kept);
	minute->kept = kept;
	summary->minute_bytes += bytes_of(minute);
}

static void apply_limits(struct io_summary *summary)
{
	while (summary->minutes &&
	       summary->minutes->start_ns + MINUTE_NS + summary->keep_ns <= summary->open.start_ns)
		drop_oldest(summary);
	for (size_t kept = IO_SUMMARY_ROWS / 3; kept > 0; kept /= 3)
		for (struct minute *minute = summary->minutes;
		     minute && io_summary_bytes(summary) > summary->memory; minute = minute->next)
			if (minute->kept > kept)
				thin(summary, minute, kept);
	while (summary->minutes && io_summary_bytes(summary) > summary->memory)
		drop_oldest(summary);
}

/* ---- The minute at hand ---- */

/* If memory runs out, the rest of the counters stay for the next time. */
static int settle_counters(struct io_summary *summary)
{
	int r = 0;

	if (table_count(&summary->counters) == 0)
		return 0;
	for (struct counter *counter; r == 0 && (counter = table_oldest(&summary->counters));) {
		union io_subject subject;

		summary->describe(summary->user, &counter->first, &subject);
		r = io_ranking_add(&summary->open.ranking, &subject, &counter->amount);
		if (r == 0)
			table_remove(&summary->counters, counter);
	}
	io_ranking_fold(&summary->open.ranking, OPEN_MINUTE_ROWS);
	return r;
}

/* If memory has run out, the minute's bytes count in the next. */
static void close_minute(struct io_summary *summary)
{
	struct minute *minute;

	settle_counters(summary);
	minute = summary->open.ranking.count ? malloc(sizeof(*minute)) : NULL;
	if (!minute)
		return;
	*minute = summary->open;
	summary->open.ranking = (struct io_ranking){ &summary->subjects };
	DL_APPEND(summary->minutes, minute);
	summary->minute_bytes += bytes_of(minute);
	thin(summary, minute, IO_SUMMARY_ROWS);
}

static void follow_clock(struct io_summary *summary, uint64_t now_ns)
{
	/* An event may be a little late. Only a clock that was set back is more than a minute behind. */
	if (now_ns + MINUTE_NS - summary->open.start_ns < 2 * MINUTE_NS)
		return;
	close_minute(summary);
	summary->open.start_ns = now_ns - now_ns % MINUTE_NS;
	apply_limits(summary);
}

void io_summary_advance(struct io_summary *summary, uint64_t now_ns)
{
	follow_clock(summary, now_ns);
	if (now_ns - summary->settled_ns < SETTLE_EVERY_NS)
		return;
	summary->settled_ns = now_ns;
	settle_counters(summary);
}

static struct counter *add_counter(struct io_summary *summary, struct table_key key,
				   const struct io_completion *event)
{
	struct counter *counter;

	if (table_count(&summary->counters) >= COUNTERS_MAX && settle_counters(summary) < 0)
		return NULL;
	counter = table_add(&summary->counters, key, sizeof(*counter), 0);
	if (counter) {
		memcpy(&counter->first, event, IO_COMPLETION_BRIEF);
		counter->amount.pid = event->header.flags & IO_HAS_ORIGIN ? event->origin.task.pid : 0;
	}
	return counter;
}

int io_summary_count(struct io_summary *summary, uint64_t now_ns, struct series_hash key,
		     const struct io_completion *event)
{
	struct table_key own = TABLE_KEY(key.low, key.high + event->file);
	struct counter *counter;

	follow_clock(summary, now_ns);
	counter = table_find(&summary->counters, own) ?: add_counter(summary, own, event);
	if (!counter)
		return -ENOMEM;
	counter->amount.bytes[event->header.op == IO_WRITE] += event->bytes;
	return 0;
}

/* ---- The whole ---- */

struct io_summary *io_summary_new(uint64_t now_ns)
{
	struct io_summary *summary = calloc(1, sizeof(*summary));

	if (!summary)
		return NULL;
	summary->counters.max_entries = SIZE_MAX;
	summary->open = (struct minute){ now_ns - now_ns % MINUTE_NS, { &summary->subjects } };
	summary->start_ns = now_ns;
	return summary;
}

void io_summary_free(struct io_summary *summary)
{
	if (!summary)
		return;
	while (summary->minutes)
		drop_oldest(summary);
	io_ranking_clear(&summary->open.ranking);
	io_subjects_clear(&summary->subjects);
	table_clear(&summary->counters);
	free(summary);
}

void io_summary_set_describer(struct io_summary *summary, io_describer *describe, void *user)
{
	settle_counters(summary);
	table_clear(&summary->counters);
	summary->describe = describe;
	summary->user = user;
}

void io_summary_set_limits(struct io_summary *summary, uint64_t keep_ns, size_t memory)
{
	if (keep_ns == summary->keep_ns && memory == summary->memory)
		return;
	summary->keep_ns = keep_ns;
	summary->memory = memory;
	apply_limits(summary);
}

uint64_t io_summary_start_ns(const struct io_summary *summary)
{
	return summary->start_ns;
}

static int add_minute(struct io_ranking *sum, const struct minute *minute, uint64_t since_ns,
		      uint64_t until_ns)
{
	if (minute->start_ns + MINUTE_NS <= since_ns || (until_ns && minute->start_ns >= until_ns))
		return 0;
	return io_ranking_add_all(sum, &minute->ranking);
}

int io_summary_sum(struct io_summary *summary, uint64_t since_ns, uint64_t until_ns, struct io_ranking *sum)
{
	int r = settle_counters(summary);

	*sum = (struct io_ranking){ &summary->subjects };
	r = r ?: add_minute(sum, &summary->open, since_ns, until_ns);
	for (const struct minute *minute = summary->minutes; r == 0 && minute; minute = minute->next)
		r = add_minute(sum, minute, since_ns, until_ns);
	return r;
}
