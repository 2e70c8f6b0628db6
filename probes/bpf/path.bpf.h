/*
 * Walks from a dentry towards the root, across mounts, and writes each name with its terminator, last name
 * first. path_put_names() turns that into a path. bpf_d_path() is not allowed in tracepoint programs.
 */
#pragma once

#include "probes/bpf/typed.bpf.h"

#define PATH_NAME_SIZE 256

struct path_walk {
	struct dentry *dentry, *root;
	struct mount *mount, *root_mount;
	__u32 size; /* bytes written */
	bool whole; /* the root was reached */
};

static __always_inline struct mount *mount_of(struct vfsmount *vfsmount)
{
	return vfsmount ? (void *)vfsmount - bpf_core_field_offset(struct mount, mnt) : NULL;
}

/* The walk ends at the current task's root. With no `vfsmount` it ends at the root of the filesystem. */
static __always_inline void path_walk_start(struct path_walk *walk, struct dentry *dentry,
					    struct vfsmount *vfsmount)
{
	walk->dentry = dentry;
	walk->mount = mount_of(vfsmount);
	walk->root = CURRENT(fs, root.dentry);
	walk->root_mount = mount_of(CURRENT(fs, root.mnt));
	walk->size = 0;
	walk->whole = false;
}

/*
 * Takes one name or one mount, and returns whether there is more to do. `names` has room for
 * limit + PATH_NAME_SIZE bytes, and `limit` is a constant power of two. The walk should be in a map value:
 * the verifier does not track those, so a loop of steps is cheap to check.
 */
static __always_inline bool path_walk_step(struct path_walk *walk, char *names, __u32 limit, bool typed)
{
	struct dentry *dentry = walk->dentry, *parent;
	struct mount *mount = walk->mount;
	__u32 size = walk->size;
	long length;

	if (dentry == walk->root && mount == walk->root_mount)
		goto whole;
	if (mount && dentry == READ_FIELD(typed, struct mount, mount, mnt.mnt_root)) {
		struct mount *above = READ_FIELD(typed, struct mount, mount, mnt_parent);

		if (above == mount)
			goto whole;
		walk->dentry = READ_FIELD(typed, struct mount, mount, mnt_mountpoint);
		walk->mount = above;
		return true;
	}
	parent = READ_FIELD(typed, struct dentry, dentry, d_parent);
	if (parent == dentry)
		goto whole;
	if (size >= limit)
		return false;
	barrier_var(size);
	length = bpf_probe_read_kernel_str(names + (size & (limit - 1)), PATH_NAME_SIZE,
					   READ_FIELD(typed, struct dentry, dentry, d_name.name));
	if (length <= 0)
		return false;
	walk->size = size + length;
	walk->dentry = parent;
	return true;
whole:
	walk->whole = true;
	return false;
}
