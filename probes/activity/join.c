/*
 * Three bounded tables. Most statements cause no I/O and touch only the first two:
 *
 *   recent      sequence number -> key, for the latest statements. I/O can end after its statement has:
 *               read-ahead, and the writeback of pages that the statement dirtied.
 *   statements  key -> what was published, once for each process and digest.
 *   tallies     sequence number -> bytes, for statements that have caused I/O and have not ended.
 */
#include "probes/activity/join.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, size, hash) ((hash) = spread(*(const uint64_t *)(key)))
#include <uthash.h>

#define WAYS 4 /* one cache line */
#define RUNNING UINT64_C(1)

struct recent {
	uint64_t sequence;
	uint64_t key; /* its lowest bit is RUNNING */
};

/* What statements and tallies start with. */
struct entry {
	uint64_t key;
	UT_hash_handle hh;
	struct entry *prev, *next; /* least recently used first */
};

struct table {
	struct entry *by_key, *by_use;
};

struct statement {
	struct entry entry;
	struct join_statement published;
	char text[];
};

struct tally {
	struct entry entry;
	uint64_t total;
	uint64_t untold_read, untold_written, untold_count; /* waiting for join_publish() */
};

struct join {
	bool active;
	join_listener *listener;
	void *user;
	struct table statements, tallies;
	size_t text_bytes;
	uint64_t unmatched;
	struct recent (*recent)[WAYS]; /* newest first; its pages cost nothing until they are used */
};

static uint32_t spread(uint64_t number)
{
	return (number * UINT64_C(0x9e3779b97f4a7c15)) >> 40;
}

static void *table_use(struct table *table, uint64_t key)
{
	struct entry *entry;

	HASH_FIND(hh, table->by_key, &key, sizeof(key), entry);
	if (entry && entry->next) {
		DL_DELETE(table->by_use, entry);
		DL_APPEND(table->by_use, entry);
	}
	return entry;
}

/* Returns a zeroed entry of `size` bytes, or NULL. */
static void *table_add(struct table *table, uint64_t key, size_t size)
{
	struct entry *entry = calloc(1, size);

	if (!entry)
		return NULL;
	entry->key = key;
	HASH_ADD(hh, table->by_key, key, sizeof(key), entry);
	if (!entry->hh.tbl) {
		free(entry);
		return NULL;
	}
	DL_APPEND(table->by_use, entry);
	return entry;
}

static void table_remove(struct table *table, struct entry *entry)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a table that holds an entry is not empty */
	HASH_DELETE(hh, table->by_key, entry);
	DL_DELETE(table->by_use, entry);
	free(entry);
}

static void table_clear(struct table *table)
{
	while (table->by_use)
		table_remove(table, table->by_use);
}

struct join *join_new(void)
{
	struct join *join = calloc(1, sizeof(*join));

	if (!join)
		return NULL;
	join->recent = calloc(JOIN_RECENT_MAX / WAYS, sizeof(*join->recent));
	if (!join->recent) {
		free(join);
		return NULL;
	}
	return join;
}

void join_free(struct join *join)
{
	if (!join)
		return;
	table_clear(&join->statements);
	table_clear(&join->tallies);
	free(join->recent);
	free(join);
}

bool join_active(const struct join *join)
{
	return join->active;
}

void join_set_active(struct join *join, bool active)
{
	/* A set that starts again may use its numbers again. */
	if (join->active && !active) {
		table_clear(&join->statements);
		table_clear(&join->tallies);
		join->text_bytes = 0;
		memset(join->recent, 0, JOIN_RECENT_MAX * sizeof(struct recent));
	}
	join->active = active;
}

void join_listen(struct join *join, join_listener *listener, void *user)
{
	join->listener = listener;
	join->user = user;
}

/* Numbers that follow one another take neighbouring places, so that the CPU fetches them ahead. */
static struct recent *ways_of(struct join *join, uint64_t sequence)
{
	return join->recent[(spread(sequence >> 32) + (uint32_t)sequence) % (JOIN_RECENT_MAX / WAYS)];
}

static struct recent *find_recent(struct join *join, uint64_t sequence)
{
	struct recent *ways = ways_of(join, sequence);

	for (size_t i = 0; i < WAYS && sequence; i++)
		if (ways[i].sequence == sequence)
			return &ways[i];
	return NULL;
}

/* Makes room by forgetting the oldest statement that has ended, so that a slow one outlasts many quick ones.
 */
static struct recent *add_recent(struct join *join, uint64_t sequence)
{
	struct recent *ways = ways_of(join, sequence);
	size_t last = WAYS;

	while (last > 0 && (ways[last - 1].key & RUNNING))
		last--;
	memmove(&ways[1], &ways[0], ((last ?: WAYS) - 1) * sizeof(*ways));
	ways[0].sequence = sequence;
	return &ways[0];
}

static uint64_t key_of(const struct join_statement *statement)
{
	uint64_t process = statement->task.cgroup_id ^ (uint64_t)statement->task.pid << 32;
	size_t size = strnlen(statement->digest, sizeof(statement->digest));

	return XXH3_64bits_withSeed(statement->digest, size, process) & ~RUNNING;
}

static void keep_statement(struct join *join, uint64_t key, const struct join_statement *published)
{
	size_t text_size = published->text ? published->text_size : 0;
	struct statement *statement;

	while (join->statements.by_use && (HASH_COUNT(join->statements.by_key) >= JOIN_STATEMENTS_MAX ||
					   join->text_bytes + text_size > JOIN_TEXT_BYTES_MAX)) {
		join->text_bytes -= ((struct statement *)join->statements.by_use)->published.text_size;
		table_remove(&join->statements, join->statements.by_use);
	}
	statement = table_add(&join->statements, key, sizeof(*statement) + text_size + 1);
	if (!statement)
		return;
	statement->published = *published;
	statement->published.text_size = text_size;
	if (published->text)
		statement->published.text = memcpy(statement->text, published->text, text_size);
	join->text_bytes += text_size;
}

static void tell(struct join *join, const struct join_statement *statement, const char *op, uint64_t bytes)
{
	if (join->listener && bytes)
		join->listener(join->user, statement, op, bytes);
}

void join_publish(struct join *join, uint64_t sequence, const struct join_statement *statement)
{
	struct tally *tally = table_use(&join->tallies, sequence);
	struct recent *recent;
	uint64_t key;

	if (!sequence)
		return;
	key = key_of(statement);
	if (!table_use(&join->statements, key))
		keep_statement(join, key, statement);
	recent = find_recent(join, sequence) ?: add_recent(join, sequence);
	recent->key = key | RUNNING;

	if (tally) {
		tell(join, statement, "read", tally->untold_read);
		tell(join, statement, "write", tally->untold_written);
		tally->untold_read = tally->untold_written = tally->untold_count = 0;
	}
}

static void remove_tally(struct join *join, struct tally *tally)
{
	join->unmatched += tally->untold_count;
	table_remove(&join->tallies, &tally->entry);
}

uint64_t join_finish(struct join *join, uint64_t sequence)
{
	struct recent *recent = find_recent(join, sequence);
	struct tally *tally = table_use(&join->tallies, sequence);
	uint64_t total = tally ? tally->total : 0;

	if (recent)
		recent->key &= ~RUNNING;
	/* The I/O of a command that was never published, such as a ping, belongs to no statement. */
	if (tally)
		table_remove(&join->tallies, &tally->entry);
	return total;
}

static const struct join_statement *statement_of(struct join *join, const struct recent *recent)
{
	struct statement *statement = recent ? table_use(&join->statements, recent->key & ~RUNNING) : NULL;

	return statement ? &statement->published : NULL;
}

const struct join_statement *join_find(struct join *join, uint64_t sequence)
{
	return statement_of(join, find_recent(join, sequence));
}

static struct tally *get_tally(struct join *join, uint64_t sequence)
{
	struct tally *tally = table_use(&join->tallies, sequence);

	if (tally)
		return tally;
	if (HASH_COUNT(join->tallies.by_key) >= JOIN_TALLIES_MAX)
		remove_tally(join, (struct tally *)join->tallies.by_use);
	return table_add(&join->tallies, sequence, sizeof(*tally));
}

void join_add_io(struct join *join, uint64_t sequence, const char *op, uint64_t bytes)
{
	const struct recent *recent = find_recent(join, sequence);
	const struct join_statement *statement = statement_of(join, recent);
	bool ended = recent && !(recent->key & RUNNING);
	struct tally *tally;

	if (!sequence || !bytes)
		return;
	tally = ended ? NULL : get_tally(join, sequence);
	if (tally)
		tally->total += bytes;

	if (statement) {
		tell(join, statement, op, bytes);
	} else if (tally) {
		*(strcmp(op, "read") == 0 ? &tally->untold_read : &tally->untold_written) += bytes;
		tally->untold_count++;
	} else {
		join->unmatched++;
	}
}

uint64_t join_take_unmatched(struct join *join)
{
	uint64_t count = join->unmatched;

	join->unmatched = 0;
	return count;
}
