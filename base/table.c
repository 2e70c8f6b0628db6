#include "base/table.h"

#include <assert.h>
#include <stdlib.h>

static void take_out(struct table *table, struct table_entry *entry, enum table_exit why)
{
	assert(table->by_key && table->by_use);
	HASH_DELETE(hh, table->by_key, entry);
	DL_DELETE(table->by_use, entry);
	table->bytes -= entry->bytes;
	if (table->on_exit)
		table->on_exit(table->user, entry, why);
	free(entry);
}

void table_remove(struct table *table, void *entry)
{
	if (entry)
		take_out(table, entry, TABLE_REMOVED);
}

void table_evict(struct table *table)
{
	if (table->by_use)
		take_out(table, table->by_use, TABLE_EVICTED);
}

void table_clear(struct table *table)
{
	while (table->by_use)
		take_out(table, table->by_use, TABLE_REMOVED);
}

void *table_add(struct table *table, struct table_key key, size_t size, size_t extra)
{
	size_t max_bytes = table->max_bytes ?: SIZE_MAX - size;
	unsigned hash = table_hash(key);
	struct table_entry *entry;

	assert(size >= sizeof(*entry));
	table_remove(table, table_find(table, key));
	entry = table->max_entries && extra <= max_bytes ? calloc(1, size + extra) : NULL;
	if (!entry)
		return NULL;
	while (table_count(table) >= table->max_entries || table->bytes > max_bytes - extra)
		table_evict(table);

	entry->key = key;
	entry->bytes = extra;
	HASH_ADD_BYHASHVALUE(hh, table->by_key, key, sizeof(key), hash, entry);
	if (!HASH_ADDED(entry)) {
		free(entry);
		return NULL;
	}
	DL_APPEND(table->by_use, entry);
	table->bytes += extra;
	return entry;
}
