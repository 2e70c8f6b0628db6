/*
 * The statements that connections have prepared, so that an execution can show its text. Connections that
 * prepare the same statement share one copy. Past either limit, the least recently executed are forgotten.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "probes/sql/statement.h"

#define PREPARED_TEXT_BYTES_MAX (4U << 20)

struct prepared_cache;

/* The statements of one connection. Zeroed, it is empty. */
struct prepared_list {
	struct prepared *first;
};

struct prepared_cache *prepared_cache_new(size_t capacity);
/* Every list must have been cleared. */
void prepared_cache_free(struct prepared_cache *cache);

/*
 * `id` is the number that the protocol gives the statement, or a hash of its name. Copies the statement. If
 * memory runs out it is simply not known later.
 */
void prepared_put(struct prepared_cache *cache, struct prepared_list *list, uint64_t id,
		  const struct sql_statement *statement);
/* NULL if it is not known. Valid until the cache next changes. */
const struct sql_statement *prepared_get(struct prepared_cache *cache, struct prepared_list *list,
					 uint64_t id);
void prepared_remove(struct prepared_cache *cache, struct prepared_list *list, uint64_t id);
void prepared_clear(struct prepared_cache *cache, struct prepared_list *list);

size_t prepared_count(const struct prepared_cache *cache);
uint64_t prepared_evictions(const struct prepared_cache *cache);
