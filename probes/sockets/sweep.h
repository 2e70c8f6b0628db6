/*
 * Most connections show their end. A sweep finds the rest: a Unix socket's close, for one, has no tracepoint.
 * CAPTURE_SWEEP() in protocol.bpf.h is its kernel side.
 */
#pragma once

#include "probes/probe_set.h"

struct capture_sweep {
	const struct bpf_map *table;
	const struct bpf_program *program;
	/* These start as zero. */
	uint64_t due_ns;
	size_t open;
};

/* For the set's `tick`. */
void capture_sweep(struct probe *probe, struct capture_sweep *sweep, uint64_t now_ns);
