/* What the nginx set's BPF programs and its user side share. */
#pragma once

#include "probes/event.h"

#define NGINX_NAME_MAX 255 /* of a server or a location; a longer one is cut */
#define NGINX_URI_MAX 2048
#define NGINX_REQUEST_WORDS 256 /* the most of a request that is copied */
#define NGINX_FILE_NAME_SIZE 256
#define NGINX_EXITS_MAX 2048 /* between two searches */
#define NGINX_STATUS_MAX 999
#define NGINX_STATUS_UNKNOWN 0xffff
#define NGINX_METHOD_GET 2

/* Offsets into a request unless noted. All zero when they could not be derived. */
struct nginx_layout {
	__u64 clock;  /* the address of ngx_cached_time, as linked */
	__u32 start;  /* start_sec, then start_msec */
	__u32 method; /* then http_version */
	__u32 request_line;
	__u32 client_uri;
	__u32 status;
	__u32 error_status; /* may be 0 on its own */
	__u32 server_name;  /* into the server's configuration */
	__u32 size;	    /* bytes of the request that hold all of these */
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
};

struct nginx_request {
	__u64 time_ns;
	__u8 kind;
	__u8 flags;
	__u8 server_size;
	__u8 location_size;
	__u16 uri_size;
	__u16 status;
	__u64 duration_ns;
	__u64 method;	    /* nginx's bit for it; 0 if unknown */
	char first_word[8]; /* the start of the request line when `method` is GET, or zeros */
	struct task_id task;
	char text[]; /* server, location and URI, with nothing between them */
};
