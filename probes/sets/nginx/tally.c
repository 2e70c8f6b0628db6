#include "probes/sets/nginx/tally.h"

#include "exporters/series_hash.h"

#define ROOM_AT_FIRST 8

struct chain_statement tally_entry_of(const char *label, const char *digest)
{
	struct chain_statement entry = { .count = 1 };

	memcpy(entry.label, label, strnlen(label, sizeof(entry.label) - 1));
	memcpy(entry.digest, digest, strnlen(digest, sizeof(entry.digest) - 1));
	entry.key = XXH3_64bits(entry.digest, sizeof(entry.digest));
	return entry;
}

static struct chain_statement *find(struct chain_statements *tally, const struct chain_statement *runs)
{
	for (size_t i = 0; i < tally->count; i++)
		if (tally->items[i].key == runs->key && strcmp(tally->items[i].label, runs->label) == 0)
			return &tally->items[i];
	return NULL;
}

static struct chain_statement *append(struct chain_statements *tally, const struct chain_statement *runs)
{
	struct chain_statement *entry;

	if (tally->count == tally->room) {
		size_t room = tally->room ? 2 * tally->room : ROOM_AT_FIRST;
		struct chain_statement *items = reallocarray(tally->items, room, sizeof(*items));

		if (!items)
			return NULL;
		*tally = (struct chain_statements){ items, tally->count, room };
	}
	entry = &tally->items[tally->count++];
	*entry = *runs;
	entry->count = entry->ns = entry->lock_ns = entry->held_ns = 0;
	entry->holder = NULL;
	return entry;
}

bool tally_add(struct chain_statements *tally, const struct chain_statement *runs)
{
	struct chain_statement *entry = find(tally, runs);

	if (!entry && tally->count >= CHAIN_DIGESTS_MAX - 1) {
		struct chain_statement rest = tally_entry_of(METRIC_OVERFLOW, METRIC_OVERFLOW);

		entry = find(tally, &rest) ?: append(tally, &rest);
	} else if (!entry) {
		entry = append(tally, runs);
	}
	if (!entry)
		return false;
	entry->count += runs->count;
	entry->ns += runs->ns;
	entry->lock_ns += runs->lock_ns;
	if (runs->holder && runs->held_ns > entry->held_ns) {
		free(entry->holder);
		entry->holder = strndup(runs->holder, KEPT_TEXT_BYTES_MAX);
		entry->held_ns = runs->held_ns;
	}
	return true;
}

bool tally_merge(struct chain_statements *to, struct chain_statements *from)
{
	bool whole = true;

	if (!to->items) {
		*to = *from;
		*from = (struct chain_statements){ 0 };
	}
	for (size_t i = 0; i < from->count; i++)
		whole &= tally_add(to, &from->items[i]);
	tally_clear(from);
	return whole;
}

void tally_clear(struct chain_statements *tally)
{
	for (size_t i = 0; i < tally->count; i++)
		free(tally->items[i].holder);
	free(tally->items);
	*tally = (struct chain_statements){ 0 };
}
