/*
 * The ring buffers of the sets, and how they are drained. libbpf's own consumer has no budget, cannot stop at
 * a point in time, and cannot merge rings, so we read the mappings ourselves.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <systemd/sd-event.h>

/* Events that one set may deliver in one turn of the event loop. */
#define DRAIN_BUDGET 8192

struct ring {
	int fd;
	size_t size;
	unsigned long *consumer; /* the kernel's page with our position */
	void *producer;		 /* its page with its own position, and then the data */
	size_t mapped;
	const char *data;
	unsigned long position, end;
	uint64_t head_ns; /* the time of the next event; UINT64_MAX if this drain has none, 0 if unknown */
	sd_event_source *source;
};

/* The rings of one set: one for each group of CPUs, since each ring is one lock. */
struct rings {
	struct ring *rings;
	size_t count, groups, size;
	int array_fd;	/* for BPF: the ring of each group */
	bool is_direct; /* there is only ever one, so BPF does without the array */
	sd_event *loop; /* while they are watched */
	sd_event_io_handler_t on_wake;
	void *wake_user;
	void (*on_event)(void *user, const void *event, size_t size);
	void *user;
	bool stands_alone; /* no other set relies on its events */
	size_t budget;
	struct rings *prev, *next;
};

/*
 * `size` is that of each group's ring, a power of two. With a `first_size`, all share one ring of that size
 * until rings_grow(). `rings` starts zeroed; close it even if this fails.
 */
int rings_open(struct rings *rings, size_t groups, size_t size, size_t first_size);
/* Once at most, and during a drain too. The first ring stays, since a program may be writing to it. */
int rings_grow(struct rings *rings);
void rings_close(struct rings *rings);

/* Calls `on_wake` when the kernel asks for a drain. */
int rings_watch(struct rings *rings, sd_event *loop, sd_event_io_handler_t on_wake, void *user);
void rings_unwatch(struct rings *rings);

/*
 * Delivers the events of a list of sets that ended before this call, in time order; at equal times, earlier
 * sets first. Returns false if a set's budget ran out, or one of its events is still being written. That ends
 * the drain for all, unless the set stands alone. `horizon_ns` gets the time up to which all is delivered.
 */
bool rings_drain(struct rings *list, size_t budget, uint64_t *horizon_ns);
