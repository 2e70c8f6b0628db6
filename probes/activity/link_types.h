/*
 * A link ties an activity to the one that asked for it over a socket: a request to an application's turn at
 * it, and that to its statements. Both ends of an exchange work out the same token for it from their own
 * socket, and user space joins what they report by that.
 */
#pragma once

#include <stdbool.h>

#include "probes/event.h"

#define LINK_INLINE static inline __attribute__((always_inline))

/* How far apart the two ends can be in the asker's bytes. */
#define LINK_BYTES_APART_MAX (1U << 26)

struct link_state {
	__u64 lost_ns; /* when an event that a link needs was last lost */
	__u32 on;
};

/*
 * For TCP: where the answer will start in its stream, and about where the question is in the other. It has no
 * address in it, so NAT does not matter.
 */
LINK_INLINE __u64 link_tcp_token(__u32 answer_at, __u32 question_at)
{
	return (__u64)answer_at << 32 | question_at | 1;
}

/* For a Unix socket: the inode of the asker's end, and how often that has been read. */
LINK_INLINE __u64 link_unix_token(__u32 number, __u32 reads)
{
	return (__u64)number << 32 | reads << 1;
}

/* The part that is equal at both ends. */
LINK_INLINE __u64 link_key(__u64 token)
{
	return token & 1 ? token >> 32 << 32 | 1 : token;
}

LINK_INLINE bool link_tokens_match(__u64 one, __u64 other)
{
	return link_key(one) == link_key(other) &&
	       (__u32)(one - other) + LINK_BYTES_APART_MAX < 2 * LINK_BYTES_APART_MAX;
}
