/*
 * Paths, and for `sonde trace` call stacks. Each is taken while its process runs, sent to user space
 * once, and from then on carried as an id. A path is the one that the origin saw at the time; when the origin
 * has the file neither open nor mapped, and it is not on the origin's root filesystem, the mount point is
 * missing.
 */
#pragma once

#include "probes/bpf/path.bpf.h"
#include "probes/sets/io/kernel.bpf.h"

#define DESCRIPTORS_SEARCHED 256
/* A path is looked up afresh every four seconds, in case a directory above it was renamed. */
#define PATH_AGE_SHIFT 32

/* The ids that user space knows. It deletes those that it forgets. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, __u64);
	__type(value, __u8);
} io_notes SEC(".maps");

struct path_room {
	struct path_walk walk;
	__u64 mapping; /* of the file that is searched for */
	struct file *found;
	int descriptor;
	struct io_path_note note;
	char names[IO_PATH_LIMIT + PATH_NAME_SIZE];
};

SONDE_SCRATCH(io_path_room, struct path_room, 3)
SONDE_SCRATCH(io_stack_room, struct io_stack_note, 4)

static __always_inline bool note_known(__u64 id)
{
	return bpf_map_lookup_elem(&io_notes, &id);
}

static __always_inline void note_remember(__u64 id)
{
	__u8 yes = 1;

	bpf_map_update_elem(&io_notes, &id, &yes, BPF_ANY);
}

/* ---- Paths ---- */

/* Whether I/O to this open file goes through that page cache. An overlay keeps the real inode's number. */
__noinline int file_uses_cache(__u64 address, __u64 mapping)
{
	struct address_space *own = BPF_CORE_READ((struct file___io *)address, f_mapping);
	struct inode___io *inode = BPF_CORE_READ(own, host);

	return (__u64)own == mapping ||
	       (BPF_CORE_READ(inode, i_sb, s_magic) == OVERLAYFS_MAGIC &&
		BPF_CORE_READ(inode, i_ino) == BPF_CORE_READ((struct address_space *)mapping, host, i_ino));
}

__noinline int try_descriptor(int slot)
{
	struct path_room *room = io_path_room_at(slot);
	struct file *file;

	if (!room || room->descriptor >= DESCRIPTORS_SEARCHED)
		return 0;
	file = current_file(room->descriptor++);
	if (file && file_uses_cache((__u64)file, room->mapping))
		room->found = file;
	return !room->found;
}
DEFINE_LOOP(search_descriptors, try_descriptor, 16)

__noinline int take_name(int slot)
{
	struct path_room *room = io_path_room_at(slot);

	return room && path_walk_step(&room->walk, room->names, IO_PATH_LIMIT, false);
}
DEFINE_LOOP(walk_path, take_name, 16)

static __always_inline struct dentry *inode_dentry(struct inode___io *inode)
{
	void *alias = BPF_CORE_READ(inode, i_dentry.first);
	struct dentry___io *dentry = NULL;

	if (!alias)
		return NULL;
	if (bpf_core_field_exists(dentry->d_u))
		return alias - bpf_core_field_offset(dentry->d_u.d_alias);
	return alias - bpf_core_field_offset(dentry->d_alias);
}

/* An inode does not know where it is mounted, but an open file does. Finds one, best of all the caller's. */
static __always_inline struct file *find_open_file(int slot, struct path_room *room)
{
	struct file *file = current_file(current_first_argument());
	struct address_space *cache = (struct address_space *)room->mapping;
	void *node;

	if (file && file_uses_cache((__u64)file, room->mapping))
		return file;
	room->found = NULL;
	room->descriptor = 0;
	search_descriptors(slot);
	if (room->found)
		return room->found;
	node = BPF_CORE_READ(cache, i_mmap.rb_root.rb_node);
	if (!node)
		return NULL;
	node -= bpf_core_field_offset(struct vm_area_struct, shared.rb);
	return BPF_CORE_READ((struct vm_area_struct *)node, vm_file);
}

enum path_result {
	PATH_LOST,   /* for want of room */
	PATH_NONE,   /* the inode has no name */
	PATH_CLOSED, /* sent, but with no open file to tell where it is mounted */
	PATH_OPEN,
};

/* Sends the path of the file with this page cache. `open_file` may be 0. Inline, as calls nest only 8 deep.
 */
static __always_inline enum path_result send_path(__u64 id, __u64 mapping, __u64 open_file)
{
	struct inode___io *inode = BPF_CORE_READ((struct address_space *)mapping, host);
	struct vfsmount *root = BPF_CORE_READ(current_task(), fs, root.mnt);
	struct dentry *dentry = inode_dentry(inode);
	struct file *file = (struct file *)open_file;
	int slot = io_path_room_claim();
	struct path_room *room = io_path_room_at(slot);
	enum path_result result = PATH_NONE;
	__u32 size;

	if (!room)
		return PATH_LOST;
	room->mapping = mapping;
	if (!file)
		file = find_open_file(slot, room);
	if (file) {
		path_walk_start(&room->walk, BPF_CORE_READ(file, f_path.dentry),
				BPF_CORE_READ(file, f_path.mnt));
	} else if (dentry) {
		struct dentry___io *top = (struct dentry___io *)BPF_CORE_READ(root, mnt_root);
		bool on_root = BPF_CORE_READ(top, d_sb) == BPF_CORE_READ(inode, i_sb);

		path_walk_start(&room->walk, dentry, on_root ? root : NULL);
	} else {
		io_path_room_release(slot);
		return PATH_NONE;
	}
	walk_path(slot);

	room->note.header = (struct io_header){ .time_ns = bpf_ktime_get_ns(), .kind = IO_EVENT_PATH };
	room->note.id = id;
	room->note.whole = room->walk.whole && room->walk.mount;
	size = room->walk.size;
	if (size > sizeof(room->names))
		size = sizeof(room->names);
	/* With no mount and no names, it is an inode that a filesystem keeps for itself. */
	if (size || room->note.whole)
		result = !sonde_submit(&room->note, sizeof(room->note) + size) ? PATH_LOST
			 : file						       ? PATH_OPEN
									       : PATH_CLOSED;
	io_path_room_release(slot);
	return result;
}

/* For a trace: the id of that path, or 0. */
__noinline __u64 note_path(__u64 mapping, __u64 open_file)
{
	struct inode___io *inode = BPF_CORE_READ((struct address_space *)mapping, host);
	struct vfsmount *root = BPF_CORE_READ(current_task(), fs, root.mnt);
	struct dentry *dentry = inode_dentry(inode);
	__u64 id = mix(mix(mapping, (__u64)root), BPF_CORE_READ(inode, i_ino));
	enum path_result result;

	if (!sonde.recording)
		return 0;
	id = mix(mix(id, (__u64)BPF_CORE_READ(dentry, d_parent)), bpf_ktime_get_ns() >> PATH_AGE_SHIFT);
	id = mix(id, BPF_CORE_READ((struct dentry___io *)dentry, d_name.hash)) | 1;
	if (note_known(id))
		return id;
	result = send_path(id, mapping, open_file);
	/* Without an open file, look again next time: exec reads a program before it maps it. */
	if (result == PATH_OPEN)
		note_remember(id);
	return result == PATH_NONE ? 0 : id;
}

static __always_inline __u64 note_open_file(struct file *file)
{
	return note_path((__u64)BPF_CORE_READ((struct file___io *)file, f_mapping), (__u64)file);
}

/* ---- Stacks ---- */

__noinline __u64 stack_id(int slot)
{
	struct io_stack_note *note = io_stack_room_at(slot);
	__u64 id = bpf_get_current_pid_tgid() >> 32;

	if (!note)
		return 0;
	for (int i = 0; i < IO_KERNEL_FRAMES; i++)
		id = mix(id, note->kernel[i]);
	for (int i = 0; i < IO_USER_FRAMES; i++)
		id = mix(id, note->user[i]);
	return id | 1;
}

/* The id of the current call stacks, or 0. Inline, since only a program's main function has the context. */
static __always_inline __u64 note_stack(void *ctx)
{
	struct io_stack_note *note;
	__u64 id;
	int slot;

	if (!config.stacks || in_kernel_thread() || !sonde_in_scope())
		return 0;
	slot = io_stack_room_claim();
	note = io_stack_room_at(slot);
	if (!note)
		return 0;

	bpf_get_stack(ctx, note->kernel, sizeof(note->kernel), 0);
	bpf_get_stack(ctx, note->user, sizeof(note->user), BPF_F_USER_STACK);
	id = stack_id(slot);
	if (!note_known(id)) {
		bpf_get_stack(ctx, note->files, sizeof(note->files), BPF_F_USER_STACK | BPF_F_USER_BUILD_ID);
		note->program = note_open_file(
			BPF_CORE_READ((struct task_struct___io *)current_task(), mm, exe_file));
		note->header = (struct io_header){ .time_ns = bpf_ktime_get_ns(), .kind = IO_EVENT_STACK };
		note->id = id;
		note->pid = sonde_current_pid();
		/* Urgent, so that its libraries can be found while the process lives. */
		if (sonde_submit_urgent(note, sizeof(*note)))
			note_remember(id);
	}
	io_stack_room_release(slot);
	return id;
}
