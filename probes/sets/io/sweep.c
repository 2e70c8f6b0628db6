#include "probes/sets/io/sweep.h"

#include <bpf/bpf.h>
#include <errno.h>

#define BATCH 256

/* A bio on a stacked device has a second entry, under its vectors. The top bit of a key is its generation's.
 */
static bool is_alias(uint64_t key, const struct io_flight *flight)
{
	return key << 1 == flight->vectors << 1;
}

/*
 * Returns whether the generation is now empty. It reads in batches, because a walk by key starts over
 * whenever the kernel deletes the current one.
 */
static bool clear_generation(struct io_sweep *sweep, uint8_t generation, uint64_t now_ns, uint64_t *lost)
{
	struct io_flight flights[BATCH];
	__u32 position, *from = NULL;
	uint64_t keys[BATCH];
	bool empty = true;

	for (int r = 0; r == 0; from = &position) {
		__u32 count = BATCH;

		r = bpf_map_lookup_batch(sweep->table, from, &position, keys, flights, &count, NULL);
		if (r < 0 && r != -ENOENT) /* which means "that was all" */
			return false;
		for (size_t i = 0; i < count; i++) {
			const struct io_flight *flight = &flights[i];

			if (flight->generation != generation)
				continue;
			if (flight->disk && flight->start_ns + IO_FLIGHT_LIFE_NS > now_ns) {
				empty = false;
			} else if (bpf_map_delete_elem(sweep->table, &keys[i]) == 0) {
				__atomic_fetch_sub(sweep->entries, 1, __ATOMIC_RELAXED);
				*lost += flight->disk && !is_alias(keys[i], flight);
			}
		}
	}
	return empty;
}

uint64_t io_sweep_run(struct io_sweep *sweep, uint64_t now_ns)
{
	uint8_t current = *sweep->generations & IO_GENERATION_CURRENT;
	uint64_t lost = 0;

	if (now_ns < sweep->due_ns)
		return 0;
	if (!(*sweep->generations & IO_GENERATION_BOTH)) {
		__atomic_store_n(sweep->generations, (current ^ 1) | IO_GENERATION_BOTH, __ATOMIC_SEQ_CST);
		sweep->due_ns = now_ns + IO_SWEEP_GRACE_NS;
		return 0;
	}
	if (clear_generation(sweep, current ^ 1, now_ns, &lost))
		__atomic_store_n(sweep->generations, current, __ATOMIC_SEQ_CST);
	sweep->due_ns = now_ns + IO_SWEEP_NS;
	return lost;
}
