#include "probes/sql/digests.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

/* An execution weighs its duration and this much more, so that frequent and slow statements both count. */
#define EXECUTION_WEIGHT_NS 1000000
#define HALF_LIFE_NS (15 * 60 * UINT64_C(1000000000))
/* Keeps sums far from overflow, whatever duration is reported. */
#define DURATION_MAX_NS HALF_LIFE_NS
#define CANDIDATES 4096

struct entry {
	uint64_t digest;
	uint64_t weight;
};

struct member {
	struct entry entry;
	struct member *next; /* in its bucket */
	bool readmitted;
};

/* Digests are hashes already, so their low bits choose the bucket and their high bits the candidate. */
struct digest_table {
	struct member *members;
	size_t count, capacity;
	struct member **buckets;
	size_t bucket_mask;
	uint64_t floor; /* no member is lighter; spares most candidates the search for the lightest */
	uint64_t faded_at_ns;
	struct entry candidates[CANDIDATES];
};

struct digest_table *digest_table_new(size_t capacity)
{
	struct digest_table *table = calloc(1, sizeof(*table));
	size_t buckets = 1;

	if (!table)
		return NULL;
	table->capacity = capacity;
	table->members = calloc(capacity ?: 1, sizeof(*table->members));
	if (table->members) {
		while (buckets < 2 * capacity)
			buckets *= 2;
		table->bucket_mask = buckets - 1;
		table->buckets = calloc(buckets, sizeof(*table->buckets));
	}
	if (!table->buckets) {
		digest_table_free(table);
		return NULL;
	}
	return table;
}

void digest_table_free(struct digest_table *table)
{
	if (!table)
		return;
	free(table->members);
	free(table->buckets);
	free(table);
}

/* Returns the link that points to the digest's member, or the null one at the end of its bucket. */
static struct member **find_link(struct digest_table *table, uint64_t digest)
{
	struct member **link = &table->buckets[digest & table->bucket_mask];

	while (*link && (*link)->entry.digest != digest)
		link = &(*link)->next;
	return link;
}

static void seat(struct digest_table *table, struct member *member, struct entry entry)
{
	*member = (struct member){ .entry = entry };
	*find_link(table, entry.digest) = member;
}

static int by_heaviest_first(const void *a, const void *b)
{
	uint64_t first = ((const struct member *)a)->entry.weight,
		 second = ((const struct member *)b)->entry.weight;

	return (first < second) - (first > second);
}

int digest_table_resize(struct digest_table *table, size_t capacity,
			void (*evict)(void *user, uint64_t digest), void *user)
{
	struct digest_table *resized = digest_table_new(capacity);

	if (!resized)
		return -ENOMEM;
	qsort(table->members, table->count, sizeof(*table->members), by_heaviest_first);
	for (size_t i = 0; i < table->count; i++) {
		if (i >= capacity) {
			evict(user, table->members[i].entry.digest);
			continue;
		}
		seat(resized, &resized->members[resized->count++], table->members[i].entry);
		resized->members[i].readmitted = table->members[i].readmitted;
	}
	resized->faded_at_ns = table->faded_at_ns;
	free(table->members);
	free(table->buckets);
	*table = *resized;
	free(resized);
	return 0;
}

void digest_table_readmit(struct digest_table *table)
{
	for (size_t i = 0; i < table->count; i++)
		table->members[i].readmitted = true;
}

static void fade(struct digest_table *table, uint64_t now_ns)
{
	uint64_t halvings = (now_ns - table->faded_at_ns) / HALF_LIFE_NS;
	unsigned shift = halvings < 63 ? halvings : 63;

	table->faded_at_ns = now_ns;
	table->floor >>= shift;
	for (size_t i = 0; i < table->count; i++)
		table->members[i].entry.weight >>= shift;
	for (size_t i = 0; i < CANDIDATES; i++)
		table->candidates[i].weight >>= shift;
}

/*
 * Digests that share a slot wear each other down, as in a majority vote. So the weight in a slot is never
 * more than its holder has earned, and one that outweighs its rivals comes to hold it.
 */
static struct entry *vote(struct digest_table *table, uint64_t digest, uint64_t weight)
{
	struct entry *slot = &table->candidates[(digest >> 32) % CANDIDATES];

	if (slot->digest == digest) {
		slot->weight += weight;
	} else if (slot->weight > weight) {
		slot->weight -= weight;
		return NULL;
	} else {
		*slot = (struct entry){ digest, weight - slot->weight };
	}
	return slot;
}

static struct member *find_lightest(struct digest_table *table)
{
	struct member *lightest = &table->members[0];

	for (size_t i = 1; i < table->count; i++)
		if (table->members[i].entry.weight < lightest->entry.weight)
			lightest = &table->members[i];
	table->floor = lightest->entry.weight;
	return lightest;
}

/* However far the members have faded, a quick statement that ran once is not worth a change of series. */
static bool outweighs_floor(const struct digest_table *table, const struct entry *candidate)
{
	return candidate->weight / 2 > table->floor && candidate->weight / 2 > EXECUTION_WEIGHT_NS;
}

enum digest_verdict digest_table_note(struct digest_table *table, uint64_t digest, uint64_t duration_ns,
				      uint64_t now_ns, uint64_t *evicted)
{
	uint64_t weight =
		EXECUTION_WEIGHT_NS + (duration_ns < DURATION_MAX_NS ? duration_ns : DURATION_MAX_NS);
	struct member *member = *find_link(table, digest);
	struct entry *candidate;

	if (now_ns > table->faded_at_ns && now_ns - table->faded_at_ns >= HALF_LIFE_NS)
		fade(table, now_ns);
	if (member) {
		enum digest_verdict verdict = member->readmitted ? DIGEST_ADMITTED : DIGEST_MEMBER;

		member->entry.weight += weight;
		member->readmitted = false;
		return verdict;
	}
	if (table->count < table->capacity) {
		seat(table, &table->members[table->count++], (struct entry){ digest, weight });
		return DIGEST_ADMITTED;
	}

	candidate = vote(table, digest, weight);
	if (!candidate || !table->count || !outweighs_floor(table, candidate))
		return DIGEST_OVERFLOW;
	member = find_lightest(table);
	if (!outweighs_floor(table, candidate))
		return DIGEST_OVERFLOW;

	*evicted = member->entry.digest;
	*find_link(table, *evicted) = member->next;
	seat(table, member, *candidate);
	candidate->weight = 0;
	return DIGEST_REPLACED;
}
