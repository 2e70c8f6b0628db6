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

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/table.h"

#define WAYS 4 /* one cache line */
#define RUNNING UINT64_C(1)

struct recent {
	uint64_t sequence;
	uint64_t key; /* its lowest bit is RUNNING */
};

struct statement {
	struct table_entry entry;
	struct join_statement published;
	char text[];
};

struct tally {
	struct table_entry entry;
	uint64_t total;
	uint64_t untold_read, untold_written, untold_count; /* waiting for join_publish() */
};

struct join {
	bool active;
	join_listener *listener;
	void *user;
	struct table statements, tallies;
	uint64_t unmatched;
	struct recent (*recent)[WAYS]; /* newest first; its pages cost nothing until they are used */
};

static uint32_t spread(uint64_t number)
{
	return (number * UINT64_C(0x9e3779b97f4a7c15)) >> 40;
}

static void on_tally_exit(void *user, void *entry, enum table_exit why)
{
	struct join *join = user;

	if (why == TABLE_EVICTED)
		join->unmatched += ((struct tally *)entry)->untold_count;
}

struct join *join_new(void)
{
	struct join *join = calloc(1, sizeof(*join));

	if (!join)
		return NULL;
	join->statements =
		(struct table){ .max_entries = JOIN_STATEMENTS_MAX, .max_bytes = JOIN_TEXT_BYTES_MAX };
	join->tallies =
		(struct table){ .max_entries = JOIN_TALLIES_MAX, .on_exit = on_tally_exit, .user = join };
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

	statement = table_add(&join->statements, TABLE_KEY(key), sizeof(*statement) + 1, text_size);
	if (!statement)
		return;
	statement->published = *published;
	statement->published.text_size = text_size;
	if (published->text)
		statement->published.text = memcpy(statement->text, published->text, text_size);
}

static void tell(struct join *join, const struct join_statement *statement, const char *op, uint64_t bytes)
{
	if (join->listener && bytes)
		join->listener(join->user, statement, op, bytes);
}

void join_publish(struct join *join, uint64_t sequence, const struct join_statement *statement)
{
	struct tally *tally = table_use(&join->tallies, TABLE_KEY(sequence));
	struct recent *recent;
	uint64_t key;

	if (!sequence)
		return;
	key = key_of(statement);
	if (!table_use(&join->statements, TABLE_KEY(key)))
		keep_statement(join, key, statement);
	recent = find_recent(join, sequence) ?: add_recent(join, sequence);
	recent->key = key | RUNNING;

	if (tally) {
		tell(join, statement, "read", tally->untold_read);
		tell(join, statement, "write", tally->untold_written);
		tally->untold_read = tally->untold_written = tally->untold_count = 0;
	}
}

uint64_t join_finish(struct join *join, uint64_t sequence)
{
	struct recent *recent = find_recent(join, sequence);
	struct tally *tally = table_use(&join->tallies, TABLE_KEY(sequence));
	uint64_t total = tally ? tally->total : 0;

	if (recent)
		recent->key &= ~RUNNING;
	/* The I/O of a command that was never published, such as a ping, belongs to no statement. */
	if (tally)
		table_remove(&join->tallies, tally);
	return total;
}

static const struct join_statement *statement_of(struct join *join, const struct recent *recent)
{
	struct statement *statement =
		recent ? table_use(&join->statements, TABLE_KEY(recent->key & ~RUNNING)) : NULL;

	return statement ? &statement->published : NULL;
}

const struct join_statement *join_find(struct join *join, uint64_t sequence)
{
	return statement_of(join, find_recent(join, sequence));
}

static struct tally *get_tally(struct join *join, uint64_t sequence)
{
	struct tally *tally = table_use(&join->tallies, TABLE_KEY(sequence));

	return tally ?: table_add(&join->tallies, TABLE_KEY(sequence), sizeof(*tally), 0);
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
