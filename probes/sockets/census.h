/*
 * A list of the connections in a protocol's table, for when the event that tells of a connection's end did
 * not fit in the ring. The table's values must start with the socket's number.
 */
#pragma once

#include "probes/probe_set.h"

struct capture_census {
	const struct bpf_map *table;
	/* The rest starts as zeros. */
	uint32_t ends_lost;
	bool busy;
	uint64_t taken_ns; /* when the list was begun; 0 if there is none */
	uint32_t *numbers;
	size_t count;
};

/* For the set's `tick`. Makes a new list, in a job, if the count of lost ends has changed. */
void capture_census_tick(struct probe *probe, struct capture_census *census, uint32_t ends_lost);

static inline bool capture_census_is_ready(const struct capture_census *census)
{
	return !census->busy && census->taken_ns;
}

/* Whether a connection that was last heard of at `heard_ns` had ended by the time of the list. */
bool capture_census_lacks(const struct capture_census *census, uint32_t number, uint64_t heard_ns);

/* Frees the list. */
void capture_census_clear(struct capture_census *census);
