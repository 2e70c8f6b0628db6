#include "exporters/kept.h"

#include <stdlib.h>

#include "base/table.h"
#include "exporters/kept_minute.h"

/* The minute at hand has this part of the memory to itself. */
#define OPEN_SHARE 8
/* What the index may take for one of its records: two entries, and their part of the buckets. */
#define INDEX_BYTES (2 * (sizeof(struct kind) + 32))
/* The kernel must hear of the next minute's floor before that minute begins, and hears four times a second.
 */
#define FLOOR_LEAD_NS (600 * NS_PER_MS)

/* In the index of the minute at hand: a kind's records, or how many kinds a process has with one outcome. */
struct kind {
	struct table_entry entry;
	struct kept *first, *worst;
	size_t kinds;
};

struct kept_store {
	uint64_t keep_ns;
	size_t memory;
	int64_t wall_offset_ns;
	struct kept_usage usage;
	kept_minute_handler *on_minute;
	void *user;

	struct kept_minute *past; /* oldest first, and none is empty */
	size_t past_count;

	struct kept_minute open;
	struct kept *open_records[KEPT_MINUTE_RECORDS_MAX];
	struct table kinds, crowds;
	struct kept *slowest[KEPT_SOURCES_MAX][KEPT_SLOWEST]; /* the very slowest first */
	struct buffer packed;
};

struct kept_store *kept_store_new(kept_minute_handler *on_minute, void *user)
{
	struct kept_store *store = calloc(1, sizeof(*store));

	if (!store)
		return NULL;
	store->on_minute = on_minute;
	store->user = user;
	store->open.records = store->open_records;
	store->kinds.max_entries = store->crowds.max_entries = SIZE_MAX;
	return store;
}

const struct kept_usage *kept_store_usage(const struct kept_store *store)
{
	return &store->usage;
}

/* ---- Past minutes ---- */

static void empty_minute(struct kept_store *store, struct kept_minute *minute, bool expired)
{
	for (size_t i = 0; i < minute->count; i++) {
		struct kept *record = minute->records[i];
		struct kept_counts *counts = &store->usage.sources[record->source];

		counts->records--;
		counts->held -= kept_events(record);
		*(expired ? &counts->expired : &counts->lost) += kept_events(record);
		free(record);
	}
	store->usage.bytes -= minute->bytes;
	store->usage.complete_from_ns = MAX(store->usage.complete_from_ns, minute->end_ns);
	minute->count = minute->bytes = 0;
}

static void drop_oldest(struct kept_store *store, bool expired)
{
	empty_minute(store, store->past, expired);
	free(store->past->records);
	store->usage.bytes -= sizeof(*store->past);
	memmove(store->past, store->past + 1, --store->past_count * sizeof(*store->past));
}

static bool is_short_of_memory(const struct kept_store *store)
{
	return store->usage.bytes - store->open.bytes > store->memory - store->memory / OPEN_SHARE;
}

static void thin_past_minute(struct kept_store *store, struct kept_minute *minute, size_t bytes)
{
	while (!minute->bare && minute->bytes > bytes && is_short_of_memory(store))
		/* The first of each group come before all others, so after one of them none can go. */
		minute->bare = !kept_minute_merge(minute, minute->count - 1, &store->usage);
	minute->records = reallocarray(minute->records, minute->count, sizeof(void *)) ?: minute->records;
}

/* Lowers the most crowded minutes to one level. Only when all are bare does the oldest go. */
static void make_room(struct kept_store *store)
{
	while (is_short_of_memory(store)) {
		size_t most = 0, level;

		for (size_t i = 0; i < store->past_count; i++)
			most = MAX(most, store->past[i].bare ? 0 : store->past[i].bytes);
		if (most == 0)
			break;
		level = most - most / 16 - 1;
		for (size_t i = 0; i < store->past_count && is_short_of_memory(store); i++)
			if (!store->past[i].bare && store->past[i].bytes > level)
				thin_past_minute(store, &store->past[i], level);
	}
	while (is_short_of_memory(store))
		drop_oldest(store, false);
}

/* ---- The minute at hand ---- */

static struct table_key key_of(const uint32_t branch[static KEPT_LEVELS], uint32_t kind)
{
	return TABLE_KEY((uint64_t)(branch[KEPT_UNIT] + branch[KEPT_GROUP]) << 32 | branch[KEPT_PROCESS],
			 (uint64_t)branch[KEPT_OUTCOME] << 32 | kind);
}

static struct kind *find_kind(const struct kept_store *store, const uint32_t branch[static KEPT_LEVELS])
{
	return table_find(&store->kinds, key_of(branch, branch[KEPT_KIND]));
}

/* Without memory for the index, records are only sampled less well. */
static void index_record(struct kept_store *store, struct kept *record)
{
	struct table_key crowd_key = key_of(record->branch, 0);
	struct kind *kind = find_kind(store, record->branch), *crowd;

	if (kind) {
		kind->first = record->id < kind->first->id ? record : kind->first;
		kind->worst = record->duration_ns > kind->worst->duration_ns ? record : kind->worst;
		return;
	}
	kind = table_add(&store->kinds, key_of(record->branch, record->branch[KEPT_KIND]), sizeof(*kind), 0);
	if (kind)
		kind->first = kind->worst = record;
	crowd = table_find(&store->crowds, crowd_key)
			?: table_add(&store->crowds, crowd_key, sizeof(*crowd), 0);
	if (crowd)
		crowd->kinds++;
}

static bool is_among_slowest(const struct kept_store *store, const struct kept *record)
{
	for (size_t i = 0; i < KEPT_SLOWEST; i++)
		if (store->slowest[record->source][i] == record)
			return true;
	return false;
}

static bool open_minute_fits(const struct kept_store *store, size_t divisor)
{
	return store->open.count < KEPT_MINUTE_RECORDS_MAX / divisor &&
	       store->open.bytes + store->open.count * INDEX_BYTES <= store->memory / OPEN_SHARE / divisor;
}

/* By half, so that the sorting is spread over many events. */
static void thin_open_minute(struct kept_store *store)
{
	struct kept_minute *open = &store->open;

	kept_minute_rank(open);
	for (size_t i = open->count; i-- > 0 && !open_minute_fits(store, 2);)
		if (!is_among_slowest(store, open->records[i]))
			kept_minute_merge(open, i, &store->usage);
	table_clear(&store->kinds);
	table_clear(&store->crowds);
	for (size_t i = 0; i < open->count; i++)
		if (open->records[i]->reason != KEPT_FAST)
			index_record(store, open->records[i]);
}

static void end_minute(struct kept_store *store)
{
	struct kept_minute *open = &store->open, *past;
	struct kept **records;

	if (open->count == 0)
		return;
	table_clear(&store->kinds);
	table_clear(&store->crowds);
	memset(store->slowest, 0, sizeof(store->slowest));
	kept_minute_rank(open);
	if (store->on_minute)
		store->on_minute(store->user, open->records, open->count);

	past = reallocarray(store->past, store->past_count + 1, sizeof(*past));
	store->past = past ?: store->past;
	records = past ? reallocarray(NULL, open->count, sizeof(void *)) : NULL;
	if (!records) {
		empty_minute(store, open, false);
		return;
	}
	past[store->past_count] = *open;
	past[store->past_count++].records = memcpy(records, open->records, open->count * sizeof(void *));
	store->usage.bytes += sizeof(*past);
	open->count = open->bytes = 0;
	make_room(store);
}

/* An event that comes a little late stays with the minute at hand. */
static void enter_minute(struct kept_store *store, uint64_t now_ns)
{
	if (now_ns < store->open.end_ns)
		return;
	end_minute(store);
	store->open.end_ns = now_ns + MINUTE_NS - (now_ns + store->wall_offset_ns) % MINUTE_NS;
}

void kept_store_advance(struct kept_store *store, uint64_t now_ns, int64_t wall_offset_ns)
{
	store->wall_offset_ns = wall_offset_ns;
	enter_minute(store, now_ns);
	while (store->past_count && store->past->end_ns + store->keep_ns <= now_ns)
		drop_oldest(store, true);
}

void kept_store_set_limits(struct kept_store *store, uint64_t keep_ns, size_t memory, uint64_t now_ns)
{
	if (store->keep_ns == 0)
		store->usage.complete_from_ns = now_ns;
	store->keep_ns = keep_ns;
	store->memory = memory;
	if (keep_ns == 0)
		end_minute(store);
	while (keep_ns == 0 && store->past_count)
		drop_oldest(store, true);
	if (!open_minute_fits(store, 1))
		thin_open_minute(store);
	make_room(store);
}

void kept_store_free(struct kept_store *store)
{
	if (!store)
		return;
	kept_store_set_limits(store, 0, store->memory, 0);
	buffer_free(&store->packed);
	free(store->past);
	free(store);
}

static uint64_t floor_of(const struct kept_store *store, unsigned source)
{
	const struct kept *last = store->slowest[source][KEPT_SLOWEST - 1];

	return last ? last->duration_ns : 0;
}

uint64_t kept_store_floor(const struct kept_store *store, unsigned source, uint64_t now_ns)
{
	return now_ns + FLOOR_LEAD_NS < store->open.end_ns ? floor_of(store, source) : 0;
}

/* Returns the record that this one displaces, if any. */
static struct kept *join_slowest(struct kept_store *store, struct kept *record)
{
	struct kept **slowest = store->slowest[record->source], *displaced = slowest[KEPT_SLOWEST - 1];
	size_t i = KEPT_SLOWEST - 1;

	for (; i > 0 && (!slowest[i - 1] || slowest[i - 1]->duration_ns < record->duration_ns); i--)
		slowest[i] = slowest[i - 1];
	slowest[i] = record;
	return displaced;
}

/* Lets a displaced record go, unless there is another reason to have it. */
static void release(struct kept_store *store, const struct kept *record)
{
	const struct kind *kind = record ? find_kind(store, record->branch) : NULL;
	size_t index = store->open.count - 1;

	if (!record || record->shown || is_among_slowest(store, record) ||
	    (kind && (kind->first == record || kind->worst == record)))
		return;
	while (store->open.records[index] != record)
		index--;
	kept_minute_merge(&store->open, index, &store->usage);
}

static struct kept *make_record(struct kept_store *store, const struct kept_event *event,
				const uint32_t branch[static KEPT_LEVELS])
{
	uint64_t wall_ns = event->time_ns + store->wall_offset_ns;
	struct buffer *packed = &store->packed;
	struct kept *record;

	packed->size = 0;
	packed->failed = false;
	event->pack(event, packed);
	record = packed->failed ? NULL : malloc(sizeof(*record) + packed->size);
	if (!record)
		return NULL;
	*record = (struct kept){
		.id = MAX(store->usage.last_id + 1, wall_ns / NS_PER_US),
		.wall_ns = wall_ns,
		.duration_ns = event->duration_ns,
		.size = packed->size,
		.source = event->source,
		.reason = event->reason,
	};
	memcpy(record->branch, branch, sizeof(record->branch));
	memcpy(record->data, buffer_string(packed), packed->size);
	store->open.records[store->open.count++] = record;
	store->open.last_id = store->usage.last_id = record->id;
	store->open.bytes += kept_bytes(record);
	store->usage.bytes += kept_bytes(record);
	store->usage.sources[event->source].records++;
	return record;
}

/* Fills in the branch, and returns its kind if the minute has one like it already. */
static struct kind *classify(const struct kept_store *store, const struct kept_event *event,
			     uint32_t branch[static KEPT_LEVELS])
{
	const struct kind *crowd;
	struct kind *kind;

	memcpy(branch, event->branch, sizeof(event->branch));
	branch[KEPT_GROUP] = event->source << 8 | event->reason;
	branch[KEPT_KIND] |= KEPT_EXACT;
	kind = find_kind(store, branch);
	crowd = kind ? NULL : table_find(&store->crowds, key_of(branch, 0));
	if (!crowd || crowd->kinds < KEPT_KINDS_MAX)
		return kind;
	branch[KEPT_KIND] = event->loose_kind(event) & ~KEPT_EXACT;
	kind = find_kind(store, branch);
	if (kind || crowd->kinds < KEPT_KINDS_MAX + KEPT_LOOSE_KINDS_MAX)
		return kind;
	branch[KEPT_KIND] = 0;
	return find_kind(store, branch);
}

uint64_t kept_store_add(struct kept_store *store, const struct kept_event *event)
{
	struct kept_counts *counts = &store->usage.sources[event->source];
	bool counted = event->reason != KEPT_FAST, among_slowest;
	struct kept *record, *old_worst, *displaced = NULL;
	uint32_t branch[KEPT_LEVELS];
	struct kind *kind;
	uint64_t id;

	enter_minute(store, event->time_ns);
	among_slowest =
		event->reason != KEPT_SLOW_SPAN && event->duration_ns > floor_of(store, event->source);
	if (!counted && !among_slowest)
		return 0;
	kind = classify(store, event, branch);
	old_worst = kind ? kind->worst : NULL;
	record = !kind || among_slowest || event->duration_ns > old_worst->duration_ns
			 ? make_record(store, event, branch)
			 : NULL;
	counts->made += counted;
	*(record || kind ? &counts->held : &counts->lost) += counted;
	if (!record && kind) {
		kind->first->similar++;
		kind->first->mixed |= !(branch[KEPT_KIND] & KEPT_EXACT);
	}
	if (!record)
		return 0;

	id = record->id;
	if (counted)
		index_record(store, record);
	if (among_slowest)
		displaced = join_slowest(store, record);
	release(store, old_worst);
	if (displaced != old_worst)
		release(store, displaced);
	if (!open_minute_fits(store, 1))
		thin_open_minute(store);
	return id;
}

/* ---- Reading ---- */

static struct kept_minute *minute_at(struct kept_store *store, size_t index)
{
	return index < store->past_count ? &store->past[index] : &store->open;
}

/* The first minute that may have this id or a later one. */
static size_t search(const struct kept_store *store, uint64_t id)
{
	size_t low = 0, high = store->past_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (store->past[middle].last_id < id)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct kept *kept_store_find(struct kept_store *store, uint64_t id)
{
	const struct kept_minute *minute = minute_at(store, search(store, id));

	for (size_t i = 0; i < minute->count; i++) {
		if (minute->records[i]->id == id) {
			minute->records[i]->shown = true;
			return minute->records[i];
		}
	}
	return NULL;
}

static int by_time(const void *first, const void *second)
{
	const struct kept *a = *(struct kept *const *)first, *b = *(struct kept *const *)second;

	return a->wall_ns != b->wall_ns ? (a->wall_ns < b->wall_ns ? -1 : 1) : a->id < b->id ? -1 : 1;
}

static void list_minute(const struct kept_minute *minute, const struct kept_query *query,
			void (*visit)(void *user, const struct kept *record), void *user)
{
	struct kept *chosen[KEPT_MINUTE_RECORDS_MAX];
	size_t count = 0;

	for (size_t i = 0; i < minute->count; i++) {
		struct kept *record = minute->records[i];

		if (record->id > query->after_id && record->wall_ns >= query->since_wall_ns &&
		    (!query->until_wall_ns || record->wall_ns < query->until_wall_ns))
			chosen[count++] = record;
	}
	qsort(chosen, count, sizeof(void *), by_time);
	for (size_t i = 0; i < count; i++) {
		chosen[i]->shown = true;
		visit(user, chosen[i]);
	}
}

uint64_t kept_store_list(struct kept_store *store, const struct kept_query *query, size_t bytes,
			 void (*visit)(void *user, const struct kept *record), void *user)
{
	size_t index = search(store, query->after_id + 1), latest = store->past_count + 1, done = 0;

	for (size_t count = 0; count < query->latest && latest > index;)
		count += minute_at(store, --latest)->count;
	for (index = query->latest ? latest : index; index < store->past_count; index++) {
		list_minute(&store->past[index], query, visit, user);
		done += store->past[index].bytes;
		if (done >= bytes)
			return store->past[index].last_id;
	}
	list_minute(&store->open, query, visit, user);
	return 0;
}
