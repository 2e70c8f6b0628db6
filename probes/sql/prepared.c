#include "probes/sql/prepared.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, size, hash) ((hash) = XXH3_64bits(key, size))
#include <uthash.h>

struct shared {
	uint64_t key; /* a hash of all that follows */
	size_t users;
	UT_hash_handle hh;
	struct mysql_statement statement;
	char text[];
};

struct prepared_key {
	struct prepared_list *list;
	uint64_t id;
};

struct prepared {
	struct prepared_key key;
	struct shared *shared;
	UT_hash_handle hh;
	struct prepared *prev, *next; /* in its connection's list */
	struct prepared *older, *newer;
};

struct prepared_cache {
	struct prepared *by_key, *by_age;
	struct shared *texts;
	size_t capacity, text_bytes;
	uint64_t evictions;
};

struct prepared_cache *prepared_cache_new(size_t capacity)
{
	struct prepared_cache *cache = calloc(1, sizeof(*cache));

	if (cache)
		cache->capacity = capacity;
	return cache;
}

void prepared_cache_free(struct prepared_cache *cache)
{
	free(cache);
}

static struct shared *share(struct prepared_cache *cache, const struct mysql_statement *statement)
{
	uint64_t key = XXH3_64bits_withSeed(statement->text, statement->length,
					    statement->digest + statement->truncated);
	struct shared *shared;

	HASH_FIND(hh, cache->texts, &key, sizeof(key), shared);
	if (shared) {
		shared->users++;
		return shared;
	}
	shared = calloc(1, sizeof(*shared) + statement->length + 1);
	if (!shared)
		return NULL;
	shared->key = key;
	shared->users = 1;
	shared->statement = *statement;
	shared->statement.text = memcpy(shared->text, statement->text, statement->length);
	HASH_ADD(hh, cache->texts, key, sizeof(key), shared);
	if (!shared->hh.tbl) {
		free(shared);
		return NULL;
	}
	cache->text_bytes += statement->length;
	return shared;
}

static void unshare_text(struct prepared_cache *cache, struct shared *shared)
{
	if (--shared->users)
		return;
	cache->text_bytes -= shared->statement.length;
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a table that holds an entry is not empty */
	HASH_DELETE(hh, cache->texts, shared);
	free(shared);
}

static void forget(struct prepared_cache *cache, struct prepared *entry)
{
	/* NOLINTBEGIN(clang-analyzer-core.NullDereference): as above */
	HASH_DELETE(hh, cache->by_key, entry);
	DL_DELETE(entry->key.list->first, entry);
	DL_DELETE2(cache->by_age, entry, older, newer);
	/* NOLINTEND(clang-analyzer-core.NullDereference) */
	unshare_text(cache, entry->shared);
	free(entry);
}

static struct prepared *find(struct prepared_cache *cache, struct prepared_list *list, uint32_t id)
{
	struct prepared_key key = { list, id };
	struct prepared *entry;

	HASH_FIND(hh, cache->by_key, &key, sizeof(key), entry);
	return entry;
}

void prepared_put(struct prepared_cache *cache, struct prepared_list *list, uint32_t id,
		  const struct mysql_statement *statement)
{
	struct prepared *entry;

	prepared_remove(cache, list, id);
	entry = calloc(1, sizeof(*entry));
	if (!entry)
		return;
	entry->key = (struct prepared_key){ list, id };
	entry->shared = share(cache, statement);
	if (entry->shared)
		HASH_ADD(hh, cache->by_key, key, sizeof(entry->key), entry);
	if (!entry->hh.tbl) {
		if (entry->shared)
			unshare_text(cache, entry->shared);
		free(entry);
		return;
	}
	DL_APPEND(list->first, entry);
	DL_APPEND2(cache->by_age, entry, older, newer);
	while (prepared_count(cache) > cache->capacity || cache->text_bytes > PREPARED_TEXT_BYTES_MAX) {
		forget(cache, cache->by_age);
		cache->evictions++;
	}
}

const struct mysql_statement *prepared_get(struct prepared_cache *cache, struct prepared_list *list,
					   uint32_t id)
{
	struct prepared *entry = find(cache, list, id);

	if (!entry)
		return NULL;
	if (entry->newer) {
		DL_DELETE2(cache->by_age, entry, older, newer);
		DL_APPEND2(cache->by_age, entry, older, newer);
	}
	return &entry->shared->statement;
}

void prepared_remove(struct prepared_cache *cache, struct prepared_list *list, uint32_t id)
{
	struct prepared *entry = find(cache, list, id);

	if (entry)
		forget(cache, entry);
}

void prepared_clear(struct prepared_cache *cache, struct prepared_list *list)
{
	while (list->first)
		forget(cache, list->first);
}

size_t prepared_count(const struct prepared_cache *cache)
{
	return HASH_COUNT(cache->by_key);
}

uint64_t prepared_evictions(const struct prepared_cache *cache)
{
	return cache->evictions;
}
