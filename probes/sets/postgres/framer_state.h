/*
 * The framer's state, and what it needs of its host. It is plain C that the BPF program and the unit tests
 * both build. A host defines FRAMER_FUNCTION before it includes this, and then the functions declared below.
 */
#pragma once

#include "probes/sets/postgres/events.h"

#define FRAMER_WINDOW 512 /* a power of two */

enum framer_phase {
	PHASE_SEEKING,	   /* for a turn of the client's that starts with a login or a statement */
	PHASE_NEGOTIATING, /* one byte will say whether encryption follows */
	PHASE_LOGIN,
	PHASE_COMMANDS,
};

enum framer_stage {
	STAGE_HEADER,
	STAGE_SKIP,
	STAGE_COPY,
	/* These go a byte at a time. */
	STAGE_NAMES,
	STAGE_FIELD_CODE, /* of an error */
	STAGE_FIELD,
	STAGE_KEY, /* of a login */
	STAGE_VALUE,
};

enum framer_verdict {
	VERDICT_FOLLOW,
	VERDICT_FOREIGN,  /* it is not PostgreSQL */
	VERDICT_FINISHED, /* nothing more is to be had from it */
};

/* One direction of a connection. */
struct framer_stream {
	__u64 word;	/* the last eight bytes of a header or a key */
	__u64 began_ns; /* of the header */
	__u32 left;	/* of the message */
	__u32 keep;	/* bytes of the message, or of this string, that are still to be passed on */
	__u32 rows;
	__u8 stage;
	__u8 count; /* bytes of a header or a key so far; or names still to come */
	__u8 field; /* an error's field, or the key of a login */
	__u8 untyped;
};

/* What both directions share. A client's threads may use both at once, so there it rarely changes. */
union framer_shared {
	__u64 word;
	struct {
		__u8 phase;
		__u8 client;
		__u8 known;	   /* to be PostgreSQL */
		__u8 encrypted;	   /* since its first message */
		__u8 counted : 1;  /* POSTGRES_DECODED has been sent */
		__u8 mid_turn : 1; /* while seeking: the client's turn did not start well */
		__u8 sure : 1;	   /* its process is a server's, so one request is proof */
		__u8 copying;	   /* on a server: it reads a COPY's data */
		__u16 waiting;	   /* on a server: requests that still lack their REPLY_READY */
	};
};

struct framer_conversation {
	union framer_shared shared;
	struct framer_stream requests, replies;
};

/* One read or write. */
struct framer {
	/* The host sets these, and zeroes those up to `window`. */
	struct framer_conversation conversation;
	__u32 text_limit;
	__u8 is_reply;
	__u8 wants_messages;
	__u8 reserved[2];

	__u64 address; /* in the current segment */
	__u32 left;
	__u32 window_at, window_end;
	__u32 commands; /* that start in `out` */
	__u8 last_segment;
	__u8 stopped;
	__u8 verdict;
	__u8 gap;	/* why it lost its place */
	__u8 has_parse; /* in `out` */
	__u8 unused;
	__u8 brings_work; /* on a server */
	__u8 ends_work;

	__u8 window[FRAMER_WINDOW];
	/* The host sets its times, and zeroes its `size` and `first_at`. */
	struct postgres_transcript out;
	__u8 slack[POSTGRES_TRANSCRIPT_MAX]; /* never touched: the verifier bounds an offset and a size apart
					      */
};

/* Global functions cannot take a pointer on Linux 5.10, so they pass a slot. */
POSTGRES_INLINE struct framer *framer_at(__u32 slot);
/* At most POSTGRES_TRANSCRIPT_MAX bytes of the program's memory. Returns 0 for success. */
POSTGRES_INLINE long framer_read(void *to, __u64 size, __u64 address);
/* Sets `address`, `left` and `last_segment`. Returns false if the program's memory cannot be read. */
FRAMER_FUNCTION int framer_next_segment(__u32 slot);
/* Sends `out`, and zeroes its `size` and `first_at`. */
FRAMER_FUNCTION int framer_send(__u32 slot);
FRAMER_FUNCTION int framer_send_notice(__u32 slot, __u32 kind);
/* Keeps a byte of a struct postgres_login_names, which starts as zeros; and sends that. */
FRAMER_FUNCTION int framer_keep_name(__u32 slot, __u32 offset, __u32 byte);
FRAMER_FUNCTION int framer_send_names(__u32 slot);
