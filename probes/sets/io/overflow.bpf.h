/*
 * Room that follows the need. A table that grows has a main map of fixed size, and an overflow: a short array
 * of further maps, which user space adds and removes (tables.h). Here too is the count of each table's
 * losses.
 */
#pragma once

#include "probes/sets/io/kernel.bpf.h"

#define EEXIST 17

/* Seconds, which user space advances. Cheaper than the kernel's clock, and enough to tell old from new. */
__u32 clock_s;
struct io_overflow overflows[IO_GROWING_TABLES];
__u64 table_losses[IO_TABLES];

static __always_inline void table_lose(enum io_table table)
{
	sonde_lose(LOSS_MAP_FULL);
	sonde_add(&table_losses[table], 1);
}

#define DEFINE_OVERFLOW(name, key_type, value_type)                                                          \
	struct {                                                                                             \
		__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);                                                    \
		__uint(max_entries, IO_OVERFLOW_MAPS_MAX);                                                   \
		__type(key, __u32);                                                                          \
		__array(values, struct { \
			__uint(type, BPF_MAP_TYPE_HASH); \
			__uint(max_entries, 1); \
			__uint(key_size, sizeof(key_type)); \
			__uint(value_size, sizeof(value_type)); \
		});                                                                   \
	} name SEC(".maps")

/* NULL past the last. */
static __always_inline void *overflow_map(void *maps, enum io_table table, __u32 index)
{
	return index < overflows[table].maps ? bpf_map_lookup_elem(maps, &index) : NULL;
}

static __always_inline void *overflow_find(void *maps, enum io_table table, const void *key)
{
	if (!overflows[table].entries)
		return NULL;
#pragma nounroll
	for (__u32 i = 0; i < IO_OVERFLOW_MAPS_MAX; i++) {
		void *map = overflow_map(maps, table, i), *value;

		if (!map)
			break;
		value = bpf_map_lookup_elem(map, key);
		if (value)
			return value;
	}
	return NULL;
}

/* Returns whether the key has an entry now. */
static __always_inline bool overflow_add(void *maps, enum io_table table, const void *key, const void *value)
{
	struct io_overflow *overflow = &overflows[table];

	if (overflow->entries >= overflow->ask_at && !overflow->asked) {
		struct io_header event = { .kind = IO_EVENT_LOW_ROOM };

		overflow->asked = true;
		sonde_submit_urgent(&event, sizeof(event));
	}
#pragma nounroll
	for (__u32 i = 0; i < IO_OVERFLOW_MAPS_MAX; i++) {
		void *map = overflow_map(maps, table, i);
		int error;

		if (!map)
			break;
		error = bpf_map_update_elem(map, key, value, BPF_NOEXIST);
		if (!error)
			sonde_add(&overflow->entries, 1);
		if (!error || error == -EEXIST)
			return true;
	}
	return false;
}

static __always_inline void overflow_delete(void *maps, enum io_table table, const void *key)
{
#pragma nounroll
	for (__u32 i = 0; i < IO_OVERFLOW_MAPS_MAX; i++) {
		void *map = overflow_map(maps, table, i);

		if (!map)
			break;
		if (!bpf_map_delete_elem(map, key)) {
			sonde_add(&overflows[table].entries, -1);
			break;
		}
	}
}
