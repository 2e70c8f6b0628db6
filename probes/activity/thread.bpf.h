/*
 * What each thread is doing (see activities.h). The activity service owns these maps and lends them to the
 * sets. When the table is full, the thread that has been quiet for longest loses its entry, and its I/O names
 * no activity. If it had one, that is counted as a loss when it ends.
 */
#pragma once

#include "probes/bpf/sonde.bpf.h"

#define THREAD_CONTEXTS_MAX 8192

/* A thread's counters as it took up its activity. */
struct thread_meter {
	__u64 task;
	__u64 since_ns, cpu_ns, queue_ns, sleeps;
};

struct thread_context {
	__u64 activity;	    /* its id, or 0 */
	__u64 peer_time_ns; /* when the thread last read from a socket */
	struct socket_peer peer;
	__u32 epoch; /* in which `activity` was set */
	struct thread_meter meter;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, THREAD_CONTEXTS_MAX);
	__type(key, __u32);
	__type(value, struct thread_context);
} thread_contexts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} activity_epochs SEC(".maps");

/*
 * 0 unless activities have both a source and an observer. It changes whenever one of those comes or goes, so
 * that what a stopped set has left with the threads no longer holds.
 */
static __always_inline __u32 activity_epoch(void)
{
	__u32 key = 0;
	const __u32 *epoch = bpf_map_lookup_elem(&activity_epochs, &key);

	return epoch ? *epoch : 0;
}

/* The current thread's context, or NULL if it has none. */
static __always_inline struct thread_context *context_find(void)
{
	__u32 thread = bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&thread_contexts, &thread);
}

/* The same, made if need be. */
static __always_inline struct thread_context *context_get(void)
{
	static const struct thread_context empty;
	struct thread_context *context = context_find();
	__u32 thread;

	if (context)
		return context;
	thread = bpf_get_current_pid_tgid();
	bpf_map_update_elem(&thread_contexts, &thread, &empty, BPF_NOEXIST);
	return bpf_map_lookup_elem(&thread_contexts, &thread);
}

/* The id of the current thread's activity, or 0. */
static __always_inline __u64 activity_current(void)
{
	__u32 epoch = activity_epoch();
	const struct thread_context *context = epoch ? context_find() : NULL;

	return context && context->epoch == epoch ? context->activity : 0;
}
