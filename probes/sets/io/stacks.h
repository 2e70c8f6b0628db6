/*
 * Turns call stacks into text. A user frame is looked up in the file that its process has mapped there. If
 * the process has gone, the frame's build id picks the file from those at hand: its program, sonde's own C
 * library, and files that earlier stacks used. A file job does the reading, and if that hangs the frames have
 * no names.
 */
#pragma once

#include "probes/host/kallsyms.h"
#include "probes/probe_set.h"
#include "probes/sets/io/io_event.h"

struct io_stacks;

/* Takes over `kernel`, which may be NULL. */
struct io_stacks *io_stacks_new(struct probe *probe, struct kallsyms *kernel);
void io_stacks_free(struct io_stacks *stacks);

/*
 * Appends one terminated line a frame, innermost first: "vfs_write+0x2a [kernel]", "write+0x14 [libc.so.6]".
 * `program` is the path of the process's executable, or NULL.
 */
void io_stacks_describe(struct io_stacks *stacks, const struct io_stack_note *note, const char *program,
			struct buffer *out);
