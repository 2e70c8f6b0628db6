#include "probes/sets/nginx/in_flight.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "probes/sets/nginx/events.h"

#define BATCH 512

struct nginx_exits {
	__u32 count;
	__u64 processes[NGINX_EXITS_MAX];
	struct nginx_exit exits[NGINX_EXITS_MAX];
};

struct nginx_exits *nginx_exits_take(int exits_map)
{
	struct nginx_exits *taken = malloc(sizeof(*taken));
	__u32 position;

	if (!taken)
		return NULL;
	taken->count = NGINX_EXITS_MAX;

	int r = bpf_map_lookup_and_delete_batch(exits_map, NULL, &position, taken->processes, taken->exits,
						&taken->count, NULL);
	if (r < 0 && r != -ENOENT) /* which means "that was all" */
		taken->count = 0;
	return taken;
}

bool nginx_exits_include(const struct nginx_exits *exits, pid_t pid)
{
	for (size_t i = 0; i < exits->count; i++)
		if (exits->exits[i].pid == (__u64)pid)
			return true;
	return false;
}

/* A request that started after the exit belongs to a new process with the same number. */
static bool is_orphan(const struct nginx_exits *exits, const struct nginx_request_key *key,
		      const struct nginx_in_flight *entry)
{
	for (size_t i = 0; i < exits->count; i++)
		if (exits->processes[i] == key->process && entry->start_ns <= exits->exits[i].time_ns)
			return true;
	/* Its worker's exit may have found the table of exits full. */
	return entry->pid && kill((pid_t)entry->pid, 0) < 0 && errno == ESRCH;
}

/* In batches, because a walk by key starts over whenever a live worker deletes the current one. */
uint64_t nginx_in_flight_sweep(int in_flight_map, const struct nginx_exits *exits)
{
	struct nginx_request_key keys[BATCH];
	struct nginx_in_flight entries[BATCH];
	__u32 position, *from = NULL;
	uint64_t removed = 0;

	for (int r = 0; r == 0 && exits->count > 0; from = &position) {
		__u32 count = BATCH;

		r = bpf_map_lookup_batch(in_flight_map, from, &position, keys, entries, &count, NULL);
		for (size_t i = 0; (r == 0 || r == -ENOENT) && i < count; i++)
			if (is_orphan(exits, &keys[i], &entries[i]))
				removed += bpf_map_delete_elem(in_flight_map, &keys[i]) == 0;
	}
	return removed;
}
