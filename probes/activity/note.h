/* What the kernel side says of where an activity's time went. */
#pragma once

#include "probes/event.h"

/* A shorter wait for another thread cannot be told from one for a mutex, so it is not reported. */
#define ACTIVITY_BLOCKED_NS_MIN 1000000

/* From a thread's own counters. */
struct activity_time {
	__u64 cpu_ns;
	__u64 queue_ns; /* waiting for a CPU, or throttled */
};

/*
 * Of the time for which a thread held a CPU, the part in which a hypervisor, or interrupts where the kernel
 * accounts for them, had it instead. The thread's run time leaves that out, but can be `lag_ns` behind.
 */
static inline __attribute__((always_inline)) __u64 activity_stolen_ns(__u64 held_ns, __u64 ran_ns,
								      __u64 lag_ns)
{
	return held_ns > ran_ns + lag_ns ? held_ns - ran_ns - lag_ns : 0;
}

/* Part of an activity's time. Most have no such note, and their source sends just an activity_time. */
struct activity_note {
	__u64 activity;
	struct activity_time time;
	__u64 disk_ns, client_ns;
	__u64 blocked_ns; /* one wait for another thread */
	__u64 waker;	  /* the activity that ended it; 0 for the last wait, if none did */
};

/* A source keeps one of these for each thing that has one activity at a time, such as a connection. */
struct activity_hold {
	__u64 id;
	__u32 thread;
	__u32 reserved;
};
