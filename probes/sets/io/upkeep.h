/* Decides when the tables grow and are reviewed, has a helper thread do that, and says which one was full. */
#pragma once

#include "probes/sets/io/tables.h"

struct io_upkeep {
	struct io_tables tables;
	struct io_bpf *bpf;
	/* The rest starts as zeros. While `busy`, the job owns the tables and the next four. */
	bool busy;
	bool reviewing;
	uint64_t reviewed_ns, review_cpu_ns;
	int64_t entries_left; /* in all overflows, after the last review */
	bool asked_again;
	struct {
		uint64_t losses, time_ns;
	} warned[IO_TABLES];
};

/* For IO_EVENT_LOW_ROOM. */
void io_upkeep_make_room(struct io_upkeep *upkeep, struct probe *probe);
void io_upkeep_tick(struct io_upkeep *upkeep, struct probe *probe, uint64_t now_ns);
/* Logs each table that has lost something, at most once in ten minutes. */
void io_upkeep_warn(struct io_upkeep *upkeep, struct probe *probe, uint64_t now_ns);
