/*
 * A hash table with limits. To make room it evicts the entry that has gone unused for longest.
 *
 * An entry is a struct of the user's that starts with a `struct table_entry`. The table allocates and frees
 *it.
 *
 *	struct table pets = { .max_entries = 100 };
 *	struct pet *pet = table_add(&pets, TABLE_KEY(id), sizeof(*pet), strlen(name) + 1);
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <utlist.h>

#include "base/hash.h"

struct table_key {
	uint64_t first, second;
};

/* From one number or two. */
#define TABLE_KEY(...) ((struct table_key){ __VA_ARGS__ })

struct table_entry {
	struct table_key key;
	UT_hash_handle hh;
	struct table_entry *prev, *next;
	size_t bytes;
};

enum table_exit {
	TABLE_EVICTED, /* to make room */
	TABLE_REMOVED, /* by table_remove() or table_clear(), or replaced by table_add() */
};

struct table {
	size_t max_entries;
	size_t max_bytes; /* for the entries' `extra` bytes together; 0 for no limit */
	/* Optional. The entry has left the table and is about to be freed. This must not change the table. */
	void (*on_exit)(void *user, void *entry, enum table_exit why);
	void *user;

	/* The rest starts as zeros, and is the table's to change. */
	size_t bytes;
	struct table_entry *by_key, *by_use;
};

/*
 * Returns a new entry of `size + extra` bytes, zeroed after its header, in place of any with the same key.
 * Returns NULL if memory has run out or the entry alone is over a limit. The key then has no entry.
 */
void *table_add(struct table *table, struct table_key key, size_t size, size_t extra);

/* Accepts NULL. */
void table_remove(struct table *table, void *entry);
/* Evicts the oldest entry, if there is one: for a limit that the table does not know of. */
void table_evict(struct table *table);
/* Frees all that the table holds. It can be used again. */
void table_clear(struct table *table);

/* Folding the product lets every bit of the key reach the low bits, which choose the bucket. */
static inline unsigned table_hash(struct table_key key)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
	__uint128_t product = (__uint128_t)(key.first + key.second * odd) * odd;

	return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

/* NULL if there is none. It does not count as a use. */
static inline void *table_find(const struct table *table, struct table_key key)
{
	struct table_entry *entry = NULL;

	if (table->by_key) {
		unsigned hash = table_hash(key);

		HASH_FIND_BYHASHVALUE(hh, table->by_key, &key, sizeof(key), hash, entry);
	}
	return entry;
}

/* Finds an entry, and makes it the last to be evicted. */
static inline void *table_use(struct table *table, struct table_key key)
{
	struct table_entry *entry = table_find(table, key);

	if (entry && entry->next) {
		DL_DELETE(table->by_use, entry);
		DL_APPEND(table->by_use, entry);
	}
	return entry;
}

static inline size_t table_count(const struct table *table)
{
	return HASH_COUNT(table->by_key);
}

/* These two walk the entries from the least recently used, and give NULL at the end. */
static inline void *table_oldest(const struct table *table)
{
	return table->by_use;
}

static inline void *table_newer(const void *entry)
{
	return ((const struct table_entry *)entry)->next;
}
