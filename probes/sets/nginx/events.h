/* What the nginx set's BPF programs and its user side share. */
#pragma once

#include "probes/event.h"

#define NGINX_NAME_MAX 255 /* of a server, location, upstream or peer; a longer one is cut */
#define NGINX_URI_MAX 2048
#define NGINX_TRIES_MAX 64
#define NGINX_TRIES_BYTES_MAX 4096 /* with their peers' names */
#define NGINX_CLIENT_MAX 127
#define NGINX_PROTOCOL_MAX 31
#define NGINX_TRACEPARENT_MAX 56 /* one more than version 00 has, to tell what follows */
#define NGINX_TEXT_MAX                                                                                       \
	(3 * NGINX_NAME_MAX + NGINX_URI_MAX + NGINX_TRIES_BYTES_MAX + NGINX_CLIENT_MAX +                     \
	 NGINX_PROTOCOL_MAX + NGINX_TRACEPARENT_MAX)
#define NGINX_REQUEST_WORDS 256 /* the most of a request that is copied */
#define NGINX_FILE_NAME_SIZE 256
#define NGINX_EXITS_MAX 2048 /* between two searches */
#define NGINX_STATUS_MAX 999
#define NGINX_STATUS_UNKNOWN 0xffff
#define NGINX_UPGRADED 101 /* the status of a WebSocket, or of any other upgraded connection */
#define NGINX_METHOD_GET 2
#define NGINX_SIGNATURE 0x50545448 /* "HTTP", with which a request starts */

/* Failures that are the server's, and so worth keeping. A 4xx is routine. */
#define NGINX_IS_SERVER_ERROR(status) ((status) >= 500 && (status) <= NGINX_STATUS_MAX)

/* Offsets into a request unless noted. All zero when they could not be derived. */
struct nginx_layout {
	__u64 clock;  /* the address of ngx_cached_time, as linked */
	__u32 start;  /* start_sec, then start_msec */
	__u32 method; /* then http_version */
	__u32 request_line;
	__u32 client_uri;
	__u32 status;
	__u32 server_name; /* into the server's configuration */
	__u32 size;	   /* bytes of the request that hold all its fields here */

	/* Each of the rest may be 0 on its own. */
	__u32 error_status;
	__u32 request_length;
	__u32 protocol;
	__u32 headers; /* the list of the client's */
	__u32 sent;    /* into the connection */
	__u32 client;  /* into the connection: its address as text */
	__u32 upstream;
	__u32 tries;	    /* upstream_states */
	__u32 group;	    /* into the upstream: the configuration of its group of servers */
	__u32 cache_status; /* into the upstream: the byte that has it in bits 4 to 6 */
};

struct nginx_request_key {
	__u64 request; /* its address */
	__u64 process; /* the kernel's own PID, which no two namespaces share */
};

struct nginx_in_flight {
	__u64 start_ns; /* 0 if the start was not seen */
	__u64 location; /* loc_conf at the first special response, or 0 */
	__u64 pid;	/* as sonde sees it; only in the table */
};

struct nginx_exit {
	__u64 time_ns;
	__u64 pid; /* as sonde sees it */
};

enum nginx_event_kind {
	NGINX_REQUEST,
	NGINX_PROGRAM, /* a process runs a new program, or has changed cgroup */
	NGINX_EXIT,
	/* The rest are for links to backends. */
	NGINX_ASKED, /* a struct nginx_request with only its names, as it is sent to an upstream */
	NGINX_TURN,  /* struct turn_event */
	NGINX_QUESTION,
	NGINX_ANSWER,
	NGINX_REFUSED,
	NGINX_BACKEND_EXIT,
};

struct nginx_notice {
	__u64 time_ns; /* always 0 */
	__u8 kind;
	__u32 pid;			      /* NGINX_EXIT only */
	char file_name[NGINX_FILE_NAME_SIZE]; /* NGINX_PROGRAM only; sent up to its terminator */
};

enum nginx_request_flags {
	NGINX_HAS_SERVER = 1,
	NGINX_HAS_LOCATION = 2,
	NGINX_URI_CUT = 4,
	NGINX_HEADERS_CUT = 8, /* too many to look for traceparent in */
	NGINX_HAS_TRIES = 16,  /* it is known which there were, if any */
};

/* One attempt at a peer. In an event it is not aligned, and the peer's name follows it. */
struct nginx_try {
	__s64 response_ms, connect_ms, header_ms; /* -1 if it did not get so far */
	__u64 peer;				  /* the address of its name */
	__u16 status;				  /* 0 for none */
	__u8 peer_size;
	__u8 redirects; /* to another upstream, that came after it */
};

struct nginx_request {
	__u64 time_ns;
	__u8 kind;
	__u8 flags;
	__u8 server_size;
	__u8 location_size;
	__u16 uri_size;
	__u16 status;
	union {
		__u64 duration_ns;
		__u64 token; /* of NGINX_ASKED */
	};
	__u64 address;
	__u64 method;			  /* nginx's bit for it; 0 if unknown */
	char first_word[8];		  /* the start of the request line when `method` is GET, or zeros */
	__s64 bytes_sent, bytes_received; /* -1 if unknown */
	__u16 tries_size;
	__u16 tries_left_out; /* the earliest, for want of room */
	__u16 upstream_port;  /* if it is part of the name */
	__u8 upstream_size;
	__u8 tries;
	__u8 cache_status; /* 0 for none */
	__u8 client_size;
	__u8 protocol_size;
	__u8 traceparent_size;
	struct task_id task;
	/* Server, location, URI, upstream, tries from the last, client, protocol and traceparent, with no
	 * gaps. */
	char text[];
};
