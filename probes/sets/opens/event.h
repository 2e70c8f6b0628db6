/* What the opens set sends from the kernel. */
#pragma once

#include "probes/event.h"

#define OPENS_PATH_MAX 4096
#define OPENS_ERRORS 256       /* higher ones are the kernel's own, and never reach a program */
#define OPENS_PENDING_MAX 8192 /* io_uring opens in flight */

enum opens_route {
	OPENS_OPEN,
	OPENS_CREAT,
	OPENS_OPENAT,
	OPENS_OPENAT2,
	OPENS_IO_URING,
	OPENS_ROUTES
};

enum opens_mark {
	OPENS_TRUNCATED = 1,	    /* the name is longer than the kernel takes */
	OPENS_RELATIVE = 2,	    /* it is to be resolved against a directory */
	OPENS_DIRECTORY_WHOLE = 4,  /* and all of that directory's path follows the name */
	OPENS_REQUEST_STARTS = 8,   /* io_uring: all but the result */
	OPENS_REQUEST_ENDS = 16,    /* io_uring: a struct opens_completion, or an event with no name */
	OPENS_REGISTERED_FILE = 32, /* io_uring: the file gets no descriptor */
	OPENS_REAL_PATH = 64,	    /* the path of the file that was opened ends the text */
};

struct opens_header {
	__u64 time_ns;
	__s32 result;
	__u8 route;
	__u8 marks;
	__u16 name_size; /* with its terminator; 0 if the name was not read */
};

/* The request's address; before Linux 5.18, the io_uring's address and the request's user data. */
struct opens_request {
	__u64 address;
	__u64 user_data;
};

/* What the kernel keeps of a request in flight. */
struct opens_flight {
	__u64 started_ns;
	__u64 files; /* the address of the table that gets its descriptor; 0 if its real path is not wanted */
};

struct opens_event {
	struct opens_header header;
	struct task_id task;
	__u64 flags;
	struct opens_request request;
	__u16 directory_size;
	/* The name; then the directory, and the file that was opened, as path.bpf.h writes them. */
	char text[3 * OPENS_PATH_MAX + 512];
};

/* An open that is only to be counted stops after the PID. */
#define OPENS_BRIEF_SIZE __builtin_offsetof(struct opens_event, task.tid)
#define OPENS_TEXT_OFFSET __builtin_offsetof(struct opens_event, text)

struct opens_completion {
	struct opens_header header;
	struct opens_request request;
};
