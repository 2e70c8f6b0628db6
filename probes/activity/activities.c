/*
 * Three bounded tables. Most activities cause no I/O and touch only the first two:
 *
 *   recent        id -> key, for the latest activities. I/O can end after its activity has: read-ahead, and
 *                 the writeback of pages that it dirtied.
 *   descriptions  key -> what was published, once for each source, process and digest.
 *   tallies       id -> bytes, for activities that have caused I/O and have not ended.
 */
#include "probes/activity/activities.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/table.h"

#define WAYS 4 /* one cache line */
#define RUNNING UINT64_C(1)

struct recent {
	uint64_t id;
	uint64_t key; /* its lowest bit is RUNNING */
};

struct description {
	struct table_entry entry;
	struct activity published;
	char text[];
};

struct tally {
	struct table_entry entry;
	uint64_t total;
	uint64_t untold_read, untold_written, untold_count; /* waiting for activity_publish() */
};

struct activities {
	struct table descriptions, tallies;
	uint64_t unmatched;
	struct recent (*recent)[WAYS]; /* newest first; its pages cost nothing until they are used */
};

static uint32_t spread(uint64_t number)
{
	return (number * UINT64_C(0x9e3779b97f4a7c15)) >> 40;
}

static void on_tally_exit(void *user, void *entry, enum table_exit why)
{
	struct activities *activities = user;

	if (why == TABLE_EVICTED)
		activities->unmatched += ((struct tally *)entry)->untold_count;
}

struct activities *activities_new(void)
{
	struct activities *activities = calloc(1, sizeof(*activities));

	if (!activities)
		return NULL;
	activities->descriptions = (struct table){ .max_entries = ACTIVITY_DESCRIPTIONS_MAX,
						   .max_bytes = ACTIVITY_TEXT_BYTES_MAX };
	activities->tallies = (struct table){ .max_entries = ACTIVITY_TALLIES_MAX,
					      .on_exit = on_tally_exit,
					      .user = activities };
	activities->recent = calloc(ACTIVITIES_RECENT_MAX / WAYS, sizeof(*activities->recent));
	if (!activities->recent) {
		free(activities);
		return NULL;
	}
	return activities;
}

void activities_free(struct activities *activities)
{
	if (!activities)
		return;
	table_clear(&activities->descriptions);
	table_clear(&activities->tallies);
	free(activities->recent);
	free(activities);
}

void activities_clear(struct activities *activities)
{
	table_clear(&activities->descriptions);
	table_clear(&activities->tallies);
	memset(activities->recent, 0, ACTIVITIES_RECENT_MAX * sizeof(struct recent));
}

/* Numbers that follow one another take neighbouring places, so that the CPU fetches them ahead. */
static struct recent *ways_of(struct activities *activities, uint64_t id)
{
	return activities->recent[(spread(id >> 32) + (uint32_t)id) % (ACTIVITIES_RECENT_MAX / WAYS)];
}

static struct recent *find_recent(struct activities *activities, uint64_t id)
{
	struct recent *ways = ways_of(activities, id);

	for (size_t i = 0; i < WAYS && id; i++)
		if (ways[i].id == id)
			return &ways[i];
	return NULL;
}

/* Makes room by forgetting the oldest activity that has ended, so that a slow one outlasts many quick ones.
 */
static struct recent *add_recent(struct activities *activities, uint64_t id)
{
	struct recent *ways = ways_of(activities, id);
	size_t last = WAYS;

	while (last > 0 && (ways[last - 1].key & RUNNING))
		last--;
	memmove(&ways[1], &ways[0], ((last ?: WAYS) - 1) * sizeof(*ways));
	ways[0].id = id;
	return &ways[0];
}

static uint64_t key_of(const struct activity *activity)
{
	uint64_t process = activity->task.cgroup_id ^ (uint64_t)activity->task.pid << 32;

	return XXH3_64bits_withSeed(&activity->digest, sizeof(activity->digest),
				    process + (uintptr_t)activity->source) &
	       ~RUNNING;
}

static void keep_description(struct activities *activities, uint64_t key, const struct activity *published)
{
	size_t text_size = published->text ? published->text_size : 0;
	struct description *description;

	description =
		table_add(&activities->descriptions, TABLE_KEY(key), sizeof(*description) + 1, text_size);
	if (!description)
		return;
	description->published = *published;
	description->published.text_size = text_size;
	if (published->text)
		description->published.text = memcpy(description->text, published->text, text_size);
}

static void tell(const struct activity *activity, const char *op, uint64_t bytes)
{
	if (activity->source->on_io && bytes)
		activity->source->on_io(activity->source->user, activity, op, bytes);
}

void activity_publish(struct activities *activities, uint64_t id, const struct activity *activity)
{
	struct tally *tally = table_use(&activities->tallies, TABLE_KEY(id));
	struct recent *recent;
	uint64_t key;

	if (!id)
		return;
	key = key_of(activity);
	if (!table_use(&activities->descriptions, TABLE_KEY(key)))
		keep_description(activities, key, activity);
	recent = find_recent(activities, id) ?: add_recent(activities, id);
	recent->key = key | RUNNING;

	if (tally) {
		tell(activity, "read", tally->untold_read);
		tell(activity, "write", tally->untold_written);
		tally->untold_read = tally->untold_written = tally->untold_count = 0;
	}
}

uint64_t activity_finish(struct activities *activities, uint64_t id)
{
	struct recent *recent = find_recent(activities, id);
	struct tally *tally = table_use(&activities->tallies, TABLE_KEY(id));
	uint64_t total = tally ? tally->total : 0;

	if (recent)
		recent->key &= ~RUNNING;
	/* The I/O of work that was never published, such as a ping, belongs to no activity. */
	if (tally)
		table_remove(&activities->tallies, tally);
	return total;
}

static const struct activity *activity_of(struct activities *activities, const struct recent *recent)
{
	struct description *description =
		recent ? table_use(&activities->descriptions, TABLE_KEY(recent->key & ~RUNNING)) : NULL;

	return description ? &description->published : NULL;
}

const struct activity *activity_find(struct activities *activities, uint64_t id)
{
	return activity_of(activities, find_recent(activities, id));
}

static struct tally *get_tally(struct activities *activities, uint64_t id)
{
	struct tally *tally = table_use(&activities->tallies, TABLE_KEY(id));

	return tally ?: table_add(&activities->tallies, TABLE_KEY(id), sizeof(*tally), 0);
}

void activity_add_io(struct activities *activities, uint64_t id, const char *op, uint64_t bytes)
{
	const struct recent *recent = find_recent(activities, id);
	const struct activity *activity = activity_of(activities, recent);
	bool ended = recent && !(recent->key & RUNNING);
	struct tally *tally;

	if (!id || !bytes)
		return;
	tally = ended ? NULL : get_tally(activities, id);
	if (tally)
		tally->total += bytes;

	if (activity) {
		tell(activity, op, bytes);
	} else if (tally) {
		*(strcmp(op, "read") == 0 ? &tally->untold_read : &tally->untold_written) += bytes;
		tally->untold_count++;
	} else {
		activities->unmatched++;
	}
}

uint64_t activities_take_unmatched(struct activities *activities)
{
	uint64_t count = activities->unmatched;

	activities->unmatched = 0;
	return count;
}
