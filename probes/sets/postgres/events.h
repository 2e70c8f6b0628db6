/*
 * What the kernel side sends. It does not pair replies with requests. It sends a transcript of each
 * direction: the messages that matter, cut down to the parts that may leave the kernel.
 */
#pragma once

#include <stdbool.h>

#include "probes/activity/note.h"
#include "probes/sets/postgres/protocol.h"

#define POSTGRES_TRANSCRIPT_MAX 1024 /* bytes in one event; a power of two */
#define POSTGRES_TAG_MAX 64
#define POSTGRES_MESSAGE_MAX 1024
#define POSTGRES_TITLE_SIZE 256
/* A probe in a server is known by its place in its page, which is the same wherever the file is mapped. */
#define POSTGRES_SITES 4096

#define POSTGRES_SERVER_NAMES "postgres", "postmaster"

enum postgres_event_kind {
	/* struct postgres_transcript */
	POSTGRES_REQUESTS,
	POSTGRES_REPLIES,
	POSTGRES_NAMES, /* struct postgres_names_event */
	POSTGRES_WAITS, /* struct postgres_waits_event */
	/* struct postgres_notice */
	POSTGRES_DECODED,
	POSTGRES_TLS_STARTED,
	POSTGRES_UNREADABLE, /* encrypted bytes go on passing, and no probe shows their plain text */
	POSTGRES_CLOSED,     /* struct postgres_closed_event */
};

/* What went wrong since the connection's last event. */
enum postgres_gap {
	GAP_RING_FULL = 0x01,
	GAP_FRAMING = 0x02,    /* bytes broke the protocol, or passed unseen */
	GAP_UNREADABLE = 0x04, /* the program's buffer was */
	GAP_PARSE = 0x08,      /* a statement may have been prepared in it */
};

struct postgres_event {
	__u64 time_ns;
	__u32 connection; /* the number of the socket's inode */
	__u8 kind;
	__u8 client;
	__u8 encrypted;
	__u8 gap;
};

/*
 * A transcript is a stream of entries, and one may go on in the next event. Each is a message's type, a
 * __u32 in the host's order, and then:
 *
 *   Bind, Execute, Close      their two or one names, each with its NUL. Close's starts with its kind.
 *   an error                  some of its fields, as on the wire, and a NUL. The number is its rows so far.
 *   PortalSuspended           nothing. The number is its rows.
 *   any other                 as many of the message's first bytes as the number says.
 */
#define POSTGRES_ENTRY_HEAD 5

struct postgres_transcript {
	struct postgres_event event;
	__u64 start_ns; /* of the call */
	__u64 first_ns; /* of the first entry that starts here, whose first byte may have come earlier */
	__u64 token;	/* of requests, for links; or 0 */
	/* The serial numbers of the server's activities that this call ended and began, or 0. */
	__u32 ended, began;
	struct activity_time time; /* of the one that ended */
	struct task_id task;	   /* only with replies, and with a request that has none */
	__u32 size;
	__u32 first_at; /* where the first entry starts, counting from 1; 0 if none does */
	__u8 bytes[POSTGRES_TRANSCRIPT_MAX]; /* only `size` are sent */
};

struct postgres_notice {
	struct postgres_event event;
	struct task_id task;
	struct socket_peer peer;
	__u32 backend; /* it is a process of PostgreSQL's own, and no proxy */
};

struct postgres_login_names {
	char user[POSTGRES_NAME_SIZE], database[POSTGRES_NAME_SIZE];
};

/* Sent once a login has succeeded, or when a server's connection is joined later. */
struct postgres_names_event {
	struct postgres_event event;
	__u64 pid; /* as the server knows it; not 0 only if this has its process's title */
	union {
		struct postgres_login_names names;
		char title[POSTGRES_TITLE_SIZE];
	};
};

struct postgres_waits_event {
	struct postgres_event event;
	struct activity_note note;
};

struct postgres_closed_event {
	struct postgres_event event;
	__u64 end_ns; /* 0 if unknown */
};

/* The id of the work that a server does between two replies. `serial` is never 0. */
POSTGRES_INLINE __u64 postgres_activity(__u32 connection, __u32 serial)
{
	return (__u64)connection << 32 | serial;
}

POSTGRES_INLINE __u32 postgres_connection_of(__u64 activity)
{
	return activity >> 32;
}

/* How many names a request's entry has; 0 if it is of another form. */
POSTGRES_INLINE unsigned postgres_names_in(unsigned request)
{
	return request == REQUEST_BIND ? 2 : request == REQUEST_EXECUTE || request == REQUEST_CLOSE;
}
