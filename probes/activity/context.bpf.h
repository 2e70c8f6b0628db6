/*
 * The per-thread context through which sets meet (see probes/activity/join.h). All sets share one map. When
 * it is full, the thread that has been quiet for longest loses its context, and its I/O names no statement.
 */
#pragma once

#include "probes/bpf/sonde.bpf.h"

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, THREAD_CONTEXTS_MAX);
	__type(key, __u32);
	__type(value, struct thread_context);
} sonde_contexts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} sonde_join SEC(".maps");

/* Whether statements are being joined to I/O. Not a constant: a reload may start or stop the other set. */
static __always_inline bool context_wanted(void)
{
	__u32 key = 0;
	const __u32 *active = bpf_map_lookup_elem(&sonde_join, &key);

	return active && *active;
}

/* The current thread's context, or NULL if it has none. */
static __always_inline struct thread_context *context_find(void)
{
	__u32 tid = bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&sonde_contexts, &tid);
}

/* The same, made if need be. */
static __always_inline struct thread_context *context_get(void)
{
	struct thread_context *context = context_find(), empty = { 0 };
	__u32 tid;

	if (context)
		return context;
	tid = bpf_get_current_pid_tgid();
	bpf_map_update_elem(&sonde_contexts, &tid, &empty, BPF_NOEXIST);
	return bpf_map_lookup_elem(&sonde_contexts, &tid);
}
