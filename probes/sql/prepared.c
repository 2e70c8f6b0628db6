#include "probes/sql/prepared.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/table.h"

/* Its key is a hash of the statement. */
struct shared {
	struct table_entry entry;
	size_t users;
	struct sql_statement statement;
	char text[];
};

struct prepared {
	struct table_entry entry;
	struct shared *shared;
	struct prepared_list *list;
	struct prepared *prev, *next; /* in that list */
};

struct prepared_cache {
	struct table statements;
	struct table texts; /* never evicts: a text goes with the last statement that uses it */
	uint64_t evictions;
};

static struct shared *share(struct prepared_cache *cache, const struct sql_statement *statement)
{
	struct table_key key = { XXH3_64bits_withSeed(statement->text, statement->length,
						      statement->digest + statement->truncated) };
	struct shared *shared = table_find(&cache->texts, key);

	if (!shared) {
		shared = table_add(&cache->texts, key, sizeof(*shared) + 1, statement->length);
		if (!shared)
			return NULL;
		shared->statement = *statement;
		shared->statement.text = memcpy(shared->text, statement->text, statement->length);
	}
	shared->users++;
	return shared;
}

static void unshare_text(struct prepared_cache *cache, struct shared *shared)
{
	if (--shared->users == 0)
		table_remove(&cache->texts, shared);
}

static void on_statement_exit(void *user, void *entry, enum table_exit why)
{
	struct prepared_cache *cache = user;
	struct prepared *prepared = entry;

	DL_DELETE(prepared->list->first, prepared);
	unshare_text(cache, prepared->shared);
	cache->evictions += why == TABLE_EVICTED;
}

struct prepared_cache *prepared_cache_new(size_t capacity)
{
	struct prepared_cache *cache = malloc(sizeof(*cache));

	if (cache)
		*cache = (struct prepared_cache){
			.statements = { .max_entries = capacity,
					.on_exit = on_statement_exit,
					.user = cache },
			.texts = { .max_entries = SIZE_MAX },
		};
	return cache;
}

void prepared_cache_free(struct prepared_cache *cache)
{
	free(cache);
}

static struct table_key key_of(const struct prepared_list *list, uint64_t id)
{
	return TABLE_KEY((uintptr_t)list, id);
}

void prepared_put(struct prepared_cache *cache, struct prepared_list *list, uint64_t id,
		  const struct sql_statement *statement)
{
	struct shared *shared = share(cache, statement);
	struct prepared *prepared;

	if (!shared) {
		prepared_remove(cache, list, id);
		return;
	}
	prepared = table_add(&cache->statements, key_of(list, id), sizeof(*prepared), 0);
	if (!prepared) {
		unshare_text(cache, shared);
		cache->evictions++;
		return;
	}
	prepared->shared = shared;
	prepared->list = list;
	DL_APPEND(list->first, prepared);
	while (cache->texts.bytes > PREPARED_TEXT_BYTES_MAX)
		table_evict(&cache->statements);
}

const struct sql_statement *prepared_get(struct prepared_cache *cache, struct prepared_list *list,
					 uint64_t id)
{
	struct prepared *prepared = table_use(&cache->statements, key_of(list, id));

	return prepared ? &prepared->shared->statement : NULL;
}

void prepared_remove(struct prepared_cache *cache, struct prepared_list *list, uint64_t id)
{
	table_remove(&cache->statements, table_find(&cache->statements, key_of(list, id)));
}

void prepared_clear(struct prepared_cache *cache, struct prepared_list *list)
{
	while (list->first)
		table_remove(&cache->statements, list->first);
}

size_t prepared_count(const struct prepared_cache *cache)
{
	return table_count(&cache->statements);
}

uint64_t prepared_evictions(const struct prepared_cache *cache)
{
	return cache->evictions;
}
