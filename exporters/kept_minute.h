/* One minute of kept records, and which of them give way first. For exporters/kept.c. */
#pragma once

#include "exporters/kept.h"

/* The bit of a branch's KEPT_KIND that is off in a loose kind. The overflow kind has no bit on. */
#define KEPT_EXACT 1U

struct kept_minute {
	struct kept **records;
	size_t count;
	size_t bytes;
	uint64_t last_id;
	uint64_t end_ns;
	bool bare; /* it has nothing more to give up */
};

/* With the allocator's header, and its place in the minute. */
static inline size_t kept_bytes(const struct kept *record)
{
	return roundup(sizeof(*record) + record->size + sizeof(size_t), 16) + sizeof(void *);
}

/* The events that it stands for. */
static inline uint64_t kept_events(const struct kept *record)
{
	return record->reason == KEPT_FAST ? 0 : 1 + record->similar;
}

/* Sorts the records so that any number from the front are a fair sample. */
void kept_minute_rank(struct kept_minute *minute);

/*
 * Frees a record, and counts its events in the one that is most like it. Returns false, and changes nothing,
 * for the last of its group.
 */
bool kept_minute_merge(struct kept_minute *minute, size_t index, struct kept_usage *usage);
