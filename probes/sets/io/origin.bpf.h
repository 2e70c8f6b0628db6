/*
 * Origins. Each is kept under a hash of itself, and the other tables hold that id; so it outlives its
 * process. The main map has those that were used last, which is enough for I/O that is under way. One that
 * leaves something to be written later is copied to the overflow, and stays there while any table has its id.
 * I/O whose origin is in neither is reported as unknown, and counted as `map_full`.
 */
#pragma once

#include "probes/activity/thread.bpf.h"
#include "probes/sets/io/overflow.bpf.h"

#define PEER_LIFE_NS 1000000000ULL
/* Among 20,000 origins, two have the same first choice of id one time in ten. */
#define ORIGIN_ID_CHOICES 2

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct origin_entry);
} io_origins SEC(".maps");

DEFINE_OVERFLOW(io_more_origins, __u32, struct origin_entry);

static __always_inline struct origin_entry *origin_find(const __u32 *id)
{
	return bpf_map_lookup_elem(&io_origins, id) ?: overflow_find(&io_more_origins, IO_ORIGINS, id);
}

/* Call it whenever an id is put in a table for longer than one I/O takes. */
__noinline int origin_keep(__u32 id)
{
	struct origin_entry *entry;

	if (id <= ORIGIN_UNKNOWN)
		return 0;
	entry = overflow_find(&io_more_origins, IO_ORIGINS, &id);
	if (entry) {
		entry->used_s = clock_s;
		return 0;
	}
	entry = bpf_map_lookup_elem(&io_origins, &id);
	if (entry) {
		entry->used_s = clock_s;
		overflow_add(&io_more_origins, IO_ORIGINS, &id, entry);
	}
	return 0;
}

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

	entry.hash = hash;
	id = hash >> 32 | 2;
#pragma unroll
	for (int i = 0; i < ORIGIN_ID_CHOICES; i++, id += 4) {
		kept = origin_find(&id);
		if (kept ? kept->hash == hash : !bpf_map_update_elem(&io_origins, &id, &entry, BPF_ANY))
			return id;
	}
	table_lose(IO_ORIGINS);
	return ORIGIN_UNKNOWN;
}

/*
 * Changes whenever current_origin() would, for a few loads and no call. 0 where that cannot be had: for
 * records, in a kernel thread, and before Linux 5.11.
 */
static __always_inline __u32 current_stamp(void)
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
	return mix(stamp, activity_current()) >> 32 | 1;
}
