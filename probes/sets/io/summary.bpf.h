/*
 * The daemon's way to tell files apart, for the summary and for kept records. An I/O carries an id that is
 * made from its inode, and the file's path is sent about once a minute. A flood of new files gets only so
 * many names a second, and as many again are held back for files that have shown themselves to be heavy. The
 * rest get no id, so their I/O merges as if there were no summary.
 *
 * Blind to a rename until the next naming, and to all of a file's paths but the one that was met first.
 */
#pragma once

#include "probes/sets/io/notes.bpf.h"

#define NAME_AGE_SHIFT 6 /* of seconds */

/* A file's value in io_notes is its weight so far, up to FILE_HEAVY, or this flag and the time of its naming.
 */
#define FILE_NAMED 0x80
#define FILE_HEAVY 16
#define WEIGHT_SHIFT 16 /* an I/O weighs 1, and 1 more for each 64 KiB */

__u32 naming_second, names_sent;

static __always_inline __u64 inode_id(__u64 mapping, bool typed)
{
	struct inode___io *inode =
		READ_FIELD(typed, struct address_space, (struct address_space *)mapping, host);

	return mix(mix(mapping, typed ? inode->i_ino : BPF_CORE_READ(inode, i_ino)),
		   typed ? inode->i_generation : BPF_CORE_READ(inode, i_generation)) |
	       1;
}

static __always_inline __u8 named_now(void)
{
	return FILE_NAMED | clock_s >> NAME_AGE_SHIFT;
}

static __always_inline bool has_fresh_name(__u64 id)
{
	const __u8 *state = bpf_map_lookup_elem(&io_notes, &id);

	return state && *state == named_now();
}

/* CPUs that race here let a few more through. */
static __always_inline bool may_name(bool heavy)
{
	if (naming_second != clock_s) {
		naming_second = clock_s;
		names_sent = 0;
	}
	if (names_sent >= (heavy ? 2 * IO_NAMES_A_SECOND : IO_NAMES_A_SECOND))
		return false;
	names_sent++;
	return true;
}

/* The id of the file with this page cache, or 0 while it has no name. `open_file` may be 0. */
__noinline __u64 name_inode(__u64 mapping, __u64 open_file, __u32 bytes)
{
	enum path_result result = PATH_LOST;
	const __u8 *known;
	__u8 before, state;
	__u64 id;

	if (!config.summary)
		return 0;
	id = inode_id(mapping, false);
	known = bpf_map_lookup_elem(&io_notes, &id);
	state = before = known ? *known : 0;
	if (state == named_now())
		return id;
	if (!(state & FILE_NAMED))
		state = state + (bytes >> WEIGHT_SHIFT) < FILE_HEAVY ? state + (bytes >> WEIGHT_SHIFT) + 1
								     : FILE_HEAVY;
	if (may_name(state == FILE_HEAVY))
		result = send_path(id, mapping, open_file);
	/* A later I/O may show more of the path, but a heavy file has had its tries. */
	if (result == PATH_OPEN || (result != PATH_LOST && state >= FILE_HEAVY))
		state = named_now();
	if (state != before)
		bpf_map_update_elem(&io_notes, &id, &state, BPF_ANY);
	return state & FILE_NAMED || result == PATH_CLOSED ? id : 0;
}

static __always_inline bool files_wanted(void)
{
	return config.summary || sonde.recording;
}

/* What an I/O of so many bytes carries for its file: the summary's id, or that of a trace's path. */
static __always_inline __u64 name_file(__u64 mapping, __u64 open_file, __u32 bytes)
{
	return config.summary ? name_inode(mapping, open_file, bytes) : note_path(mapping, open_file);
}
