/*
 * Reports each cgroup v2 directory that is made or removed within the scope, so that a cgroup's id can be
 * named even after its processes and the directory itself have gone. It is blind to cgroup v1.
 */
#include "probes/bpf/sonde.bpf.h"
#include "probes/names/cgroups_event.h"

#define SCOPE_DEPTH_MAX 32
/* A longer path may hold a container's id. Its files must be read at once, as they can go when it exits. */
#define URGENT_PATH_SIZE 64

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct kernfs_node {
	__u64 id;
};

struct cgroup_root {
	int hierarchy_id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
	struct cgroup_root *root;
};
#pragma clang attribute pop

/* 0 for no scope. Not a constant, as the directory may be removed and made again. */
__u64 scope_id;

/* One slot is enough: both tracepoints fire under one spin lock, with interrupts off. */
SONDE_SCRATCH(cgroup_scratch, struct cgroup_event, 1)

static __always_inline bool is_wanted(struct cgroup *cgroup)
{
	if (BPF_CORE_READ(cgroup, root, hierarchy_id) != 0)
		return false;
	for (int i = 0; scope_id && i < SCOPE_DEPTH_MAX; i++) {
		if (!cgroup)
			return false;
		if (BPF_CORE_READ(cgroup, kn, id) == scope_id)
			break;
		cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
	}
	return true;
}

static __always_inline int report(struct cgroup *cgroup, const char *path)
{
	struct cgroup_event *event = cgroup_scratch_at(0);
	long size = 0;

	if (!event || !is_wanted(cgroup))
		return 0;
	event->id = BPF_CORE_READ(cgroup, kn, id);
	if (path)
		size = bpf_probe_read_kernel_str(event->path, sizeof(event->path), path);
	if (size >= 0 && size <= (long)sizeof(event->path))
		sonde_output(event, __builtin_offsetof(struct cgroup_event, path) + size,
			     size > URGENT_PATH_SIZE);
	return 0;
}

SEC("raw_tp/cgroup_mkdir")
int BPF_PROG(sonde_mkdir, struct cgroup *cgroup, const char *path)
{
	return report(cgroup, path);
}

SEC("raw_tp/cgroup_rmdir")
int BPF_PROG(sonde_rmdir, struct cgroup *cgroup)
{
	return report(cgroup, NULL);
}
