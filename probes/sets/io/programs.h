/* The io set's BPF object: choosing programs for this kernel, sizing its tables, and its upkeep. */
#pragma once

#include "probes/probe_set.h"

struct io_programs;

/* Helper thread. It has called probe_fail() if it fails; free the result even then. */
int io_programs_load(struct probe *probe, struct io_programs **ret);
void io_programs_free(struct io_programs *programs);

/*
 * Catches up with the machine: attaches to filesystem modules that have loaded since, follows devices that
 * have come or gone, and reports both as targets. Call it often; it does so at most ten times a second.
 */
void io_programs_refresh(struct probe *probe, struct io_programs *programs, uint64_t now_ns);

/* Clears out, grows and shrinks the tables, whichever is due. Call it once a second. */
void io_programs_sweep(struct probe *probe, struct io_programs *programs, uint64_t now_ns);

/* For IO_EVENT_LOW_ROOM. */
void io_programs_make_room(struct probe *probe, struct io_programs *programs);

/* Says which tables have been full, and what raises them. */
void io_programs_warn(struct probe *probe, struct io_programs *programs);

/* Gives the set's `on_event` each bio that was submitted before that time, and has ended with no hook run. */
void io_programs_find_unseen(struct probe *probe, struct io_programs *programs, uint64_t before_ns);

/* Has the kernel send this path or stack again when it next meets it. */
void io_programs_forget_note(void *programs, uint64_t id);
