/*
 * What the BPF programs and user space share, whatever the set.
 *
 * Every event starts with a __u64: the bpf_ktime_get_ns() at which it ended, read just before it is
 * submitted. Events reach the sets in that order, across all rings and sets. An event whose order does not
 * matter may say 0.
 */
#pragma once

#include <linux/types.h>

#define COMM_SIZE 16
#define NO_UID ((__u32)-1)

/* Who did it. Metrics need only the fields up to `pid`; the rest is filled in for a record. */
struct task_id {
	__u64 cgroup_id;
	char comm[COMM_SIZE]; /* of the process; always terminated, and zero after that */
	__u32 pid;	      /* in sonde's PID namespace; 0 if the task is outside it */
	__u32 tid;
	__u32 uid;
	__u32 reserved;
	char thread[COMM_SIZE];
};

enum loss_reason {
	LOSS_RING_FULL,
	LOSS_MAP_FULL,
	LOSS_SKIPPED,	 /* the kernel did not run the program, or its scratch space was in use */
	LOSS_UNREADABLE, /* memory of the watched program could not be read */
	LOSS_UNMATCHED,	 /* a start with no end, or an end with no start */
	LOSS_REASONS,
};

/* The filters of `sonde trace` that the kernel can apply. Zero means no filter, but for `uid`, where NO_UID
 * does. */
struct task_filter {
	__u64 slower_ns;
	__u32 pid;
	__u32 tid;
	__u32 uid;
	__u32 name_size;
	char name[COMM_SIZE];
	__u32 failures_only;
	__u32 reserved;
};

/* Which events a sink wants records of: those that meet any of these. Zeroed, it wants none. */
struct record_wish {
	__u64 slower_ns; /* 0 for no such wish */
	__u32 all;
	__u32 failed;
	__u32 slowest; /* those slower than a floor that moves: see `floor` in probes/core/sink.h */
	__u32 reserved;
};

/* A macro, since BPF programs have the wish as volatile constants. `duration_ns` is 0 if there is none. */
#define RECORD_WISHED(wish, has_failed, duration_ns, floor_ns)                                               \
	((wish).all || ((wish).failed && (has_failed)) ||                                                    \
	 ((wish).slower_ns && (duration_ns) >= (wish).slower_ns) ||                                          \
	 ((wish).slowest && (duration_ns) && (duration_ns) > (floor_ns)))

/* Constant while a program is loaded, so the verifier removes the branches that it rules out. */
struct sonde_config {
	struct task_filter filter;
	struct record_wish wish; /* of all sinks together */
	__u32 recording;	 /* it is for every event */
	__u32 scoped;
	__u32 pid_namespace; /* the inode number of sonde's; 0 for the initial one */
	__u32 ring_cpus;     /* CPUs that share a ring; 0 if there is only ever one ring */
	__u32 lag_ns;	     /* of a running thread's run time, at most */
	__u32 never;	     /* always 0, which the verifier knows and the compiler does not */
};

/* What may change while a set's programs run. */
enum sonde_dial {
	DIAL_FLOOR_NS,	 /* of `wish.slowest` */
	DIAL_RING_SHIFT, /* log2 of a ring's size */
	DIALS
};

/* The far end of a socket. */
struct socket_peer {
	__u16 family; /* AF_INET, AF_INET6, AF_UNIX, or 0 for none */
	__u16 port;   /* in host order */
	__u8 address[16];
};
