/*
 * Decides which digests get series of their own: the `max_digests` heaviest, by the time that they took
 * and by how often they ran, with the past fading. A newcomer takes the place of the lightest member once
 * it weighs twice as much, so a flood of one-off statements displaces nothing.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct digest_table;

enum digest_verdict {
	DIGEST_MEMBER,	 /* it had a place already */
	DIGEST_ADMITTED, /* it took a free place, or this is its first run since digest_table_readmit() */
	DIGEST_REPLACED, /* it took the place of *evicted, whose series must go */
	DIGEST_OVERFLOW, /* no place: count it under __overflow__ */
};

/* All memory is taken here. Returns NULL if there is none. With a capacity of 0 everything overflows. */
struct digest_table *digest_table_new(size_t capacity);
void digest_table_free(struct digest_table *table);

/* Keeps the heaviest members, and calls evict() for the others. Without the memory for it, nothing changes.
 */
int digest_table_resize(struct digest_table *table, size_t capacity,
			void (*evict)(void *user, uint64_t digest), void *user);

/* Members keep their places, but each is reported as new at its next run. */
void digest_table_readmit(struct digest_table *table);

/* Accounts for one execution. `now_ns` is any monotonic time, such as the event's. */
enum digest_verdict digest_table_note(struct digest_table *table, uint64_t digest, uint64_t duration_ns,
				      uint64_t now_ns, uint64_t *evicted);
