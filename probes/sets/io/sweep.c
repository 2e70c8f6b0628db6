#include "probes/sets/io/sweep.h"

#include <bpf/bpf.h>

#include "probes/host/map_walk.h"

/* A bio on a stacked device has a second entry, under its vectors. The top bit of a key is its generation's.
 */
static bool is_alias(uint64_t key, const struct io_flight *flight)
{
	return key << 1 == flight->vectors << 1;
}

struct search {
	uint64_t before_ns;
	void (*check)(void *user, uint64_t bio, uint64_t start_ns);
	void *user;
	bool found;
};

static void search_batch(void *user, const struct map_batch *batch)
{
	const struct io_flight *flights = batch->values;
	const uint64_t *keys = batch->keys;
	struct search *search = user;

	for (size_t i = 0; i < batch->count; i++) {
		if (!flights[i].disk || is_alias(keys[i], &flights[i]))
			continue;
		search->found = true;
		if (flights[i].start_ns < search->before_ns)
			search->check(search->user, keys[i] ^ (uint64_t)flights[i].generation << 63,
				      flights[i].start_ns);
	}
}

void io_sweep_find_open(struct io_sweep *sweep, uint64_t before_ns,
			void (*check)(void *user, uint64_t bio, uint64_t start_ns), void *user)
{
	struct search search = { before_ns, check, user };

	/* So that idle disks cost nothing. */
	if (!__atomic_exchange_n(sweep->changed, false, __ATOMIC_SEQ_CST))
		return;
	if (map_walk(sweep->table, sizeof(uint64_t), sizeof(struct io_flight), search_batch, &search) < 0 ||
	    search.found)
		*sweep->changed = true;
}

struct clearing {
	struct io_sweep *sweep;
	uint8_t generation;
	uint64_t now_ns, lost;
	bool has_kept;
};

static void clear_batch(void *user, const struct map_batch *batch)
{
	const struct io_flight *flights = batch->values;
	const uint64_t *keys = batch->keys;
	struct clearing *clearing = user;

	for (size_t i = 0; i < batch->count; i++) {
		const struct io_flight *flight = &flights[i];

		if (flight->generation != clearing->generation)
			continue;
		if (flight->disk && flight->start_ns + IO_FLIGHT_LIFE_NS > clearing->now_ns) {
			clearing->has_kept = true;
		} else if (bpf_map_delete_elem(clearing->sweep->table, &keys[i]) == 0) {
			__atomic_fetch_sub(clearing->sweep->entries, 1, __ATOMIC_RELAXED);
			clearing->lost += flight->disk && !is_alias(keys[i], flight);
		}
	}
}

uint64_t io_sweep_run(struct io_sweep *sweep, uint64_t now_ns)
{
	uint8_t current = *sweep->generations & IO_GENERATION_CURRENT;
	struct clearing clearing = { sweep, current ^ 1, now_ns };

	if (now_ns < sweep->due_ns)
		return 0;
	if (!(*sweep->generations & IO_GENERATION_BOTH)) {
		__atomic_store_n(sweep->generations, (current ^ 1) | IO_GENERATION_BOTH, __ATOMIC_SEQ_CST);
		sweep->due_ns = now_ns + IO_SWEEP_GRACE_NS;
		return 0;
	}
	if (map_walk(sweep->table, sizeof(uint64_t), sizeof(struct io_flight), clear_batch, &clearing) == 0 &&
	    !clearing.has_kept)
		__atomic_store_n(sweep->generations, current, __ATOMIC_SEQ_CST);
	sweep->due_ns = now_ns + IO_SWEEP_NS;
	return clearing.lost;
}
