/*
 * The upkeep of the table of bios in flight: finds those that may have ended unseen, and clears out idle
 * entries.
 *
 * A map has no "delete if unchanged", and the kernel may fill an entry in again at any moment. So the entries
 * are of two generations, with different keys. The kernel fills in only those of the current one, and the
 * sweep deletes only those of the other. Once a minute, if the other is empty, the two change places.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"
#include "probes/sets/io/io_event.h"

#define IO_SWEEP_NS (60 * NS_PER_S)
/* After a change of generation: time for the programs that were running to end, and for most bios too. */
#define IO_SWEEP_GRACE_NS NS_PER_S
/* Far beyond any driver's time-out. */
#define IO_FLIGHT_LIFE_NS (600 * NS_PER_S)

struct io_sweep {
	int table;
	__s64 *entries; /* this and the next two are shared with the kernel */
	__u8 *generations;
	bool *changed;
	uint64_t due_ns;
};

/* Calls `check` for each bio that was submitted before `before_ns`, and has not been seen to complete. */
void io_sweep_find_open(struct io_sweep *sweep, uint64_t before_ns,
			void (*check)(void *user, uint64_t bio, uint64_t start_ns), void *user);

/* Does whatever is due. Returns how many bios it gave up on. */
uint64_t io_sweep_run(struct io_sweep *sweep, uint64_t now_ns);
