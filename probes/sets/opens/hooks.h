/* Which of the opens set's programs suit this kernel, and attaching them. For the set's `load`. */
#pragma once

#include "probes/probe_set.h"

struct opens_bpf;

/* Returns false if the kernel's tracepoints do not show the requests. */
bool opens_choose_io_uring_programs(struct probe *probe, struct opens_bpf *skeleton);

/* It has called probe_fail() if it fails. */
int opens_load_and_attach(struct probe *probe, struct opens_bpf *skeleton);
