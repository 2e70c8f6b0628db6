/*
 * The statements that connections have prepared, so that an execution can show its text. Connections that
 * prepare the same statement share one copy. Past either limit, the least recently executed are forgotten.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "probes/sql/operation.h"

#define PREPARED_TEXT_BYTES_MAX (4U << 20)

struct mysql_statement {
	uint64_t digest;
	enum sql_operation operation;
	bool truncated;
	bool has_password;
	const char *text; /* what is shown: the shape, or with --raw the text as it was sent */
	size_t length;
};

struct prepared_cache;

/* The statements of one connection. Zeroed, it is empty. */
struct prepared_list {
	struct prepared *first;
};

struct prepared_cache *prepared_cache_new(size_t capacity);
/* Every list must have been cleared. */
void prepared_cache_free(struct prepared_cache *cache);

/* Copies the statement. If memory runs out it is simply not known later. */
void prepared_put(struct prepared_cache *cache, struct prepared_list *list, uint32_t id,
		  const struct mysql_statement *statement);
/* NULL if it is not known. Valid until the cache next changes. */
const struct mysql_statement *prepared_get(struct prepared_cache *cache, struct prepared_list *list,
					   uint32_t id);
void prepared_remove(struct prepared_cache *cache, struct prepared_list *list, uint32_t id);
void prepared_clear(struct prepared_cache *cache, struct prepared_list *list);

size_t prepared_count(const struct prepared_cache *cache);
uint64_t prepared_evictions(const struct prepared_cache *cache);
