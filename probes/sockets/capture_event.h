/* What the capture's BPF programs and its user side share. */
#pragma once

#include "probes/event.h"

#define CAPTURE_PROTOCOLS_MAX 4	   /* a power of two */
#define CAPTURE_SERVER_NAMES_MAX 4 /* for each protocol */
#define SOCKET_MARKS 32768

/* The places of a protocol's programs in the capture's tables of them. */
#define CAPTURE_ASK(protocol) (protocol)
#define CAPTURE_TAKE(protocol) (CAPTURE_PROTOCOLS_MAX + (protocol))

/* A sweep looks at this many connections a run: the most arguments that a raw tracepoint has. */
#define CAPTURE_SWEEP_BATCH 12

/* An `SSL *` of some process. */
struct tls_session {
	__u64 ssl; /* 0 for a syscall */
	__u32 process;
	__u32 reserved;
};

/* The names of processes that are equal to `name` in the bits of `mask`. Zeroed, it stands for none. */
struct server_name {
	__u64 name[COMM_SIZE / 8];
	__u64 mask[COMM_SIZE / 8];
};

/* `comm` is zero after its end. */
static inline __attribute__((always_inline)) int server_name_matches(const struct server_name *name,
								     const __u64 comm[COMM_SIZE / 8])
{
	return name->mask[0] &&
	       !(((comm[0] ^ name->name[0]) & name->mask[0]) | ((comm[1] ^ name->name[1]) & name->mask[1]));
}

/* A process with the name of a server is starting. */
struct server_event {
	__u64 time_ns; /* 0 */
	char comm[COMM_SIZE];
	__u32 pid;
	__u32 reserved;
};
