/* The paths and call stacks that the kernel has sent, by id. The one unused for longest makes room. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define IO_NOTES_MAX 131072
#define IO_NOTE_BYTES_MAX (32U << 20)
/* In the daemon. In a flood, a name still outlasts the usual 35 s until its file is written back. */
#define IO_FEW_NOTES 8192
#define IO_FEW_NOTE_BYTES (1U << 20)

struct io_note {
	const char *const *lines; /* a path is one line */
	size_t count;
};

struct io_notes;

/* `forget` is told of each note that is dropped for room. */
struct io_notes *io_notes_new(void (*forget)(void *user, uint64_t id), void *user);
/* While it is empty: gives it the daemon's limits. */
void io_notes_keep_few(struct io_notes *notes);
void io_notes_free(struct io_notes *notes);

/* Copies `text`, in which each line has its terminator. A known id is replaced. */
void io_notes_put(struct io_notes *notes, uint64_t id, const char *text, size_t size);

/* NULL if it is not known. Valid until the next io_notes_put(). */
const struct io_note *io_notes_find(struct io_notes *notes, uint64_t id);
