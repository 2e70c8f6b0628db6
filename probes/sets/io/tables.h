/*
 * The sizes of the kernel's tables, and the growth of those that have an overflow (overflow.bpf.h).
 *
 * A map cannot be resized, so an overflow gets one more, up to four times as large as the last, when half of
 * that is all that it has left. From Linux 6.1 such a map takes memory only for the entries in it. Before,
 * that is not safe in a tracepoint, and it takes all at once. Either way it is held against `table_memory` as
 * if it were full.
 */
#pragma once

#include "probes/probe_set.h"
#include "probes/sets/io/io_event.h"

struct io_bpf;

struct io_growing_table {
	struct bpf_map *main, *maps;
	struct io_overflow *shared;
	size_t key_size, value_size;
	int fds[IO_OVERFLOW_MAPS_MAX];
	uint32_t sizes[IO_OVERFLOW_MAPS_MAX]; /* the first is 0 if it does not grow */
	size_t count;
};

struct io_tables {
	struct io_growing_table growing[IO_GROWING_TABLES];
	uint32_t map_flags;
	uint64_t budget, spent; /* bytes, for the maps that are added after the first */
};

/* Before the object is loaded. */
void io_tables_size(struct io_tables *tables, struct probe *probe, struct io_bpf *bpf,
		    struct io_config *config);
/* After that, and before it is attached. It has called probe_fail() if it fails. */
int io_tables_start(struct io_tables *tables, struct probe *probe, struct io_bpf *bpf);
void io_tables_close(struct io_tables *tables);

/* These two wait for the kernel, so they belong on a helper thread. */
void io_tables_grow(struct io_tables *tables);
void io_tables_shrink(struct io_tables *tables);

/* Any thread. Whether some overflow is short of room, whether or not it may grow. */
bool io_tables_are_short(const struct io_tables *tables);

/* What to tell the user when a table has lost something. */
const char *io_table_remedy(enum io_table table);
