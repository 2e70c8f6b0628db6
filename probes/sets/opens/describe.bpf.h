/* Puts an open's name, the directory that it is relative to, and the file that it led to, into an event. */
#pragma once

#include "probes/bpf/path.bpf.h"
#include "probes/bpf/sonde.bpf.h"
#include "probes/sets/opens/event.h"

#define AT_FDCWD (-100)
#define RESOLVE_IN_ROOT 0x10
#define EFAULT 14
#define S_IFMT 0170000
#define S_IFDIR 0040000

/* Enough for PATH_MAX of one-letter names with a mount at each. */
#define STEPS_PER_ROUND 8
#define ROUNDS_MAX (OPENS_PATH_MAX / STEPS_PER_ROUND)

/* A watch needs the name of every open, whether or not there is to be a record. */
const volatile bool has_watches;
/* By errno: whether it is more than routine. */
const volatile bool errors_kept[OPENS_ERRORS];

static __always_inline bool opens_wants_record(int result)
{
	__u64 error = -(long)result;

	barrier_var(error);
	return sonde_wants_record(error < OPENS_ERRORS && errors_kept[error], 0);
}

struct workspace {
	struct opens_event event;
	struct path_walk walk;
	__u32 walk_at; /* where in the event's text it writes */
};

SONDE_SCRATCH(opens_scratch, struct workspace, 3)

static __always_inline int walk_round(int slot, bool typed)
{
	struct workspace *space = opens_scratch_at(slot);
	__u64 start;

	if (!space)
		return 0;
	start = space->walk_at;
	barrier_var(start);
	if (start > sizeof(space->event.text) - OPENS_PATH_MAX - PATH_NAME_SIZE)
		return 0;
	for (int i = 0; i < STEPS_PER_ROUND; i++)
		if (!path_walk_step(&space->walk, space->event.text + start, OPENS_PATH_MAX, typed))
			return 0;
	return 1;
}

/* NAME(slot) takes a walk to its end. Both functions are global, so that the verifier checks each once. */
#define DEFINE_WALK(name, typed)                                                                             \
	__noinline int name##_round(int slot)                                                                \
	{                                                                                                    \
		return walk_round(slot, typed);                                                              \
	}                                                                                                    \
	__noinline int name(int slot)                                                                        \
	{                                                                                                    \
		for (int i = 0; i < ROUNDS_MAX && name##_round(slot); i++)                                   \
			;                                                                                    \
		return 0;                                                                                    \
	}

DEFINE_WALK(opens_walk, false)
DEFINE_WALK(opens_walk_typed, true)

static __always_inline void start_at_file(struct path_walk *walk, struct file *file, bool typed)
{
	path_walk_start(walk, READ_FIELD(typed, struct file, file, f_path.dentry),
			READ_FIELD(typed, struct file, file, f_path.mnt));
}

static __always_inline void add_directory(struct workspace *space, int slot, int fd, bool typed)
{
	struct opens_header *header = &space->event.header;

	header->marks |= OPENS_RELATIVE;
	if (fd == AT_FDCWD) {
		path_walk_start(&space->walk, CURRENT(fs, pwd.dentry), CURRENT(fs, pwd.mnt));
	} else {
		struct file *file = current_file(fd);

		if ((BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) != S_IFDIR)
			return;
		start_at_file(&space->walk, file, typed);
	}
	space->walk_at = header->name_size;
	(typed ? opens_walk_typed : opens_walk)(slot);
	space->event.directory_size = space->walk.size;
	if (space->walk.whole)
		header->marks |= OPENS_DIRECTORY_WHOLE;
}

/* Returns the size that it added. */
static __always_inline __u32 add_real_path(struct workspace *space, int slot, int fd, bool typed)
{
	struct file *file = current_file(fd);
	struct mount *top;

	if (!file)
		return 0;
	start_at_file(&space->walk, file, typed);
	space->walk_at = space->event.header.name_size + space->event.directory_size;
	(typed ? opens_walk_typed : opens_walk)(slot);
	/* A pipe or a memfd, opened through /proc, is its own parent and is in no tree. */
	top = space->walk.mount;
	if (!space->walk.whole || (space->walk.dentry != space->walk.root &&
				   space->walk.dentry != BPF_CORE_READ(top, mnt.mnt_root)))
		return 0;
	space->event.header.marks |= OPENS_REAL_PATH;
	return space->walk.size;
}

/*
 * Finishes and sends an event whose name has been read with room for OPENS_PATH_MAX + 1 bytes; `length` is
 * what that read returned.
 */
static __always_inline int submit_named(int slot, int length, int directory_fd, __u64 resolve, bool typed)
{
	struct workspace *space = opens_scratch_at(slot);
	struct opens_event *event;
	__u64 size;

	if (!space)
		return 0;
	event = &space->event;
	event->directory_size = 0;
	if (length > OPENS_PATH_MAX) {
		length = OPENS_PATH_MAX;
		event->text[OPENS_PATH_MAX - 1] = '\0';
		event->header.marks |= OPENS_TRUNCATED;
	}
	event->header.name_size = length > 0 ? length : 0;
	if (length > 1 && (event->text[0] != '/' || (resolve & RESOLVE_IN_ROOT)))
		add_directory(space, slot, directory_fd, typed);
	size = OPENS_TEXT_OFFSET + event->header.name_size + event->directory_size;
	if (event->header.result >= 0 && !(event->header.marks & OPENS_REQUEST_STARTS))
		size += add_real_path(space, slot, event->header.result, typed);
	barrier_var(size);
	if (size > sizeof(*event))
		size = sizeof(*event);
	if (opens_wants_record(event->header.result) || event->header.route == OPENS_IO_URING)
		event->header.time_ns = bpf_ktime_get_ns();
	return sonde_submit(event, size);
}

__noinline int opens_submit_named(int slot, int length, int directory_fd, __u64 resolve)
{
	return submit_named(slot, length, directory_fd, resolve, false);
}

__noinline int opens_submit_typed(int slot, int length, int directory_fd, __u64 resolve)
{
	return submit_named(slot, length, directory_fd, resolve, true);
}
