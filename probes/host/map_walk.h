/* Goes over all of a BPF map in batches. A walk by key would start over whenever its key was deleted. */
#pragma once

#include <stddef.h>

#define MAP_BATCH_MAX 256

struct map_batch {
	const void *keys, *values; /* arrays */
	size_t count;
};

/* `take` may change the map. Returns 0 if it has had every entry that was there throughout. */
int map_walk(int map, size_t key_size, size_t value_size,
	     void (*take)(void *user, const struct map_batch *batch), void *user);

struct bpf_map;

/* Sets every entry of an array to zeros. */
int map_zero(const struct bpf_map *array);
