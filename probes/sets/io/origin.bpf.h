/*
 * Origins, and on whose behalf kernel threads work. An origin is kept once, under a hash of itself, and the
 * other tables hold that id; so it outlives its process. When the table is full the origin that has been
 * unused for longest goes, and I/O that still names it is reported as unknown and counted as `map_full`.
 */
#pragma once

#include "probes/activity/thread.bpf.h"
#include "probes/sets/io/kernel.bpf.h"

/* Ids. A task outside the scope or the filters is as good as unknown: neither is reported. */
#define ORIGIN_NONE 0
#define ORIGIN_UNKNOWN 1

#define PEER_LIFE_NS 1000000000ULL
#define ROLES_MAX 1024

struct origin_entry {
	struct io_origin origin;
	__u64 hash;
	__u32 process; /* in the initial PID namespace */
	__u32 reserved;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct origin_entry);
} io_origins SEC(".maps");

static __always_inline __u32 current_process(void)
{
	return bpf_get_current_pid_tgid() >> 32;
}

/* Whether only some processes are reported, so that an unknown origin is left out. */
static __always_inline bool origins_limited(void)
{
	return sonde.scoped || sonde.filter.pid || sonde.filter.tid || sonde.filter.uid != NO_UID ||
	       sonde.filter.name_size;
}

static __always_inline void origin_add_context(struct io_origin *origin)
{
	const struct thread_context *context = config.peers ? context_find() : NULL;

	origin->activity = activity_current();
	if (context && bpf_ktime_get_ns() - context->peer_time_ns <= PEER_LIFE_NS)
		origin->peer = context->peer;
}

/* The id of the current task as an origin. For metrics, all threads and calls of a process are one origin. */
__noinline __u32 current_origin(__u64 stack)
{
	struct origin_entry entry = { 0 }, *kept;
	const __u64 *words = (const __u64 *)&entry.origin;
	__u64 hash;
	__u32 id;

	if (in_kernel_thread() || !sonde_in_scope())
		return ORIGIN_UNKNOWN;
	sonde_identify(&entry.origin.task);
	if (!sonde_task_wanted(&entry.origin.task))
		return ORIGIN_UNKNOWN;
	origin_add_context(&entry.origin);
	entry.process = current_process();

	hash = entry.process;
#pragma unroll
	for (__u32 i = 0; i < __builtin_offsetof(struct io_origin, task.pid) / 8; i++)
		hash = mix(hash, words[i]);
	if (sonde.recording) {
		entry.origin.stack = stack;
		entry.origin.syscall = current_syscall();
#pragma unroll
		for (__u32 i = __builtin_offsetof(struct io_origin, task.pid) / 8;
		     i < sizeof(entry.origin) / 8; i++)
			hash = mix(hash, words[i]);
	}

	id = hash >> 32 | 2;
	kept = bpf_map_lookup_elem(&io_origins, &id);
	if (kept && kept->hash == hash)
		return id;
	entry.hash = hash;
	if (!kept && !bpf_map_update_elem(&io_origins, &id, &entry, BPF_ANY))
		return id;
	sonde_lose(LOSS_MAP_FULL);
	return ORIGIN_UNKNOWN;
}

/*
 * Changes whenever current_origin() would, for a few loads and no call. 0 where that cannot be had: for
 * records, in a kernel thread, and before Linux 5.11.
 */
static __always_inline __u64 current_stamp(void)
{
	struct task_struct *task;
	const __u64 *comm;
	__u64 stamp;

	if (sonde.recording || !KERNEL_HAS_HELPER(get_current_task_btf))
		return 0;
	task = bpf_get_current_task_btf();
	if (task->flags & PF_KTHREAD)
		return 0;
	comm = (const __u64 *)task->group_leader->comm;
	stamp = mix(mix(mix(task->tgid, comm[0]), comm[1]),
		    ((struct task_struct___io *)task)->cgroups->dfl_cgrp->kn->id);
	return mix(stamp, activity_current()) | 1;
}

/* ---- Kernel threads ---- */

enum role_kind {
	ROLE_FLUSHER,	/* writes back one inode, for `origin` */
	ROLE_COMMITTER, /* commits the jbd2 transaction `transaction` */
	ROLE_FINISHER,	/* updates an ext4 inode once its data is written, for `origin`, in one handle */
};

struct role {
	__u64 journal;
	__u32 transaction;
	__u32 origin;
	__u32 kind;
	__u32 reserved;
};

/* By thread. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, ROLES_MAX);
	__type(key, __u32);
	__type(value, struct role);
} io_roles SEC(".maps");

static __always_inline struct role *current_role(void)
{
	__u32 thread = bpf_get_current_pid_tgid();

	return in_kernel_thread() ? bpf_map_lookup_elem(&io_roles, &thread) : NULL;
}

static __always_inline void role_begin(const struct role *role)
{
	__u32 thread = bpf_get_current_pid_tgid();

	if (bpf_map_update_elem(&io_roles, &thread, role, BPF_ANY))
		sonde_lose(LOSS_MAP_FULL);
}

static __always_inline void role_end(void)
{
	__u32 thread = bpf_get_current_pid_tgid();

	bpf_map_delete_elem(&io_roles, &thread);
}
