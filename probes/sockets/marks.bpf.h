/*
 * Remembers how far the classification of each socket has come, so that a socket of another protocol costs
 * one look-up in an array.
 *
 * The array is a cache: nothing is ever allocated, swept or full. Sockets are numbered in sequence, so two
 * share a place only if they were opened SOCKET_MARKS sockets apart, and then they are classified again.
 */
#pragma once

#include "probes/sockets/capture_event.h"
#include "probes/sockets/socket.bpf.h"

/*
 * A protocol shows itself at the start of a turn, when the bytes change direction. A socket that was open
 * before sonde started may be in a login or a reply, so it has several turns to do so.
 */
#define SOCKET_TURNS 12

enum socket_class {
	SOCKET_UNSEEN,
	SOCKET_UNDECIDED,
	SOCKET_DEFERRED, /* a protocol wants it, and has no room */
	SOCKET_FOLLOWED, /* a protocol's own table has an entry for it */
	SOCKET_OTHER,
};

struct socket_mark {
	union {
		__u64 word;
		struct {
			__u32 number;
			__u8 class;
			__u8 protocol;	  /* that follows it, or is the first to be asked */
			__u8 turns : 7;	  /* that showed nothing */
			__u8 inbound : 1; /* the direction of the last of them */
			__u8 encrypted;	  /* its syscalls carry TLS; only the plain text is classified */
		};
	};
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SOCKET_MARKS);
	__type(key, __u32);
	__type(value, __u64);
} socket_marks SEC(".maps");

static __always_inline volatile __u64 *socket_mark_place(const struct socket_id *id)
{
	__u32 index = id->number % SOCKET_MARKS;

	return bpf_map_lookup_elem(&socket_marks, &index);
}

/*
 * Gives the socket's mark, or a new one and false. Marks are loaded and stored whole, so two sockets that
 * share a place never mix theirs.
 */
static __always_inline bool socket_mark_load(const struct socket_id *id, struct socket_mark *mark)
{
	volatile __u64 *place = socket_mark_place(id);

	mark->word = place ? *place : 0;
	if (mark->number == id->number)
		return true;
	mark->word = 0;
	mark->number = id->number;
	return false;
}

static __always_inline void socket_mark_store(const struct socket_id *id, const struct socket_mark *mark)
{
	volatile __u64 *place = socket_mark_place(id);

	if (place)
		*place = mark->word;
}

static __always_inline bool socket_mark_is_turn(const struct socket_mark *mark, bool inbound)
{
	return mark->class != SOCKET_UNDECIDED || mark->inbound != inbound;
}

static __always_inline void socket_mark_miss(struct socket_mark *mark, bool inbound)
{
	if (mark->class == SOCKET_DEFERRED && mark->inbound == inbound)
		return;
	mark->inbound = inbound;
	mark->class = ++mark->turns < SOCKET_TURNS ? SOCKET_UNDECIDED : SOCKET_OTHER;
}

/* Classification starts again, on what OpenSSL decrypts. */
static __always_inline void socket_mark_encrypted(struct socket_mark *mark)
{
	mark->class = SOCKET_UNSEEN;
	mark->turns = 0;
	mark->encrypted = 1;
}
