/* What the io set's BPF programs and its user side share. */
#pragma once

#include "probes/event.h"
#include "probes/sets/io/table_types.h"

#define IO_DEVICE_NAME_SIZE 32
#define IO_DEVICES_MAX 32
#define IO_FILESYSTEMS_MAX 1024
#define IO_PATH_LIMIT 4096
#define IO_KERNEL_FRAMES 48
#define IO_USER_FRAMES 32
#define IO_BUILD_ID_SIZE 20
#define IO_NAMES_A_SECOND 128 /* of files, in the daemon: see summary.bpf.h */
#define IO_NO_SYSCALL 0xffff

enum io_op {
	IO_READ,
	IO_WRITE,
	IO_FLUSH,
	IO_DISCARD,
	IO_OTHER,
	IO_OPS,
};

enum io_cause {
	IO_UNKNOWN,
	IO_FOREGROUND,
	IO_WRITEBACK,
	IO_JOURNAL,
	IO_METADATA,
	IO_SWAP,
	IO_CAUSES,
};

/* A device to report: a whole disk, or one partition of it. Names are zero after their end. */
struct io_watch {
	__u64 disk[IO_DEVICE_NAME_SIZE / 8];
	__u64 label[IO_DEVICE_NAME_SIZE / 8];
	__u32 partition;
	__u32 reserved;
};

/* Constant while the programs are loaded. */
struct io_config {
	struct io_watch watches[IO_DEVICES_MAX]; /* partitions come before whole disks */
	__u64 first_sector, last_sector;
	__u32 watch_count; /* 0 for every device */
	__u32 by_sector;
	__u32 stacks;
	__u32 peers;
	__u32 summary; /* files are named as summary.bpf.h has it */
	__u32 page_shift;
	__u32 spare_flights;  /* how many entries of finished bios may stay */
	__u32 flush_sequence; /* RQF_FLUSH_SEQ */
	/* The entries that a main table holds before it uses its overflow, for IO_FILES and IO_RANGES. */
	__u32 main_entries[IO_GROWING_TABLES];
	/* The place of the bio or request among the arguments of these tracepoints. */
	__u32 bio_merge_argument, request_merge_argument, split_argument;
};

/* Who caused an I/O, and what it was doing. Whatever is not in use is zero. */
struct io_origin {
	__u64 activity;
	struct task_id task;
	/* The rest is only for records. */
	__u64 stack; /* the id of an io_stack_note */
	struct socket_peer peer;
	__u16 syscall; /* an enum syscall_key, or IO_NO_SYSCALL */
	__u16 reserved;
};

struct origin_entry {
	struct io_origin origin;
	__u64 hash;
	__u32 process; /* in the initial PID namespace */
	__u32 used_s;  /* when another table last took its id */
};

enum io_event_kind {
	IO_EVENT_COMPLETION,
	IO_EVENT_PATH,
	IO_EVENT_STACK,
	IO_EVENT_LOW_ROOM, /* only a header: a table is about to be full */
};

struct io_header {
	__u64 time_ns;
	__u8 kind;
	/* The rest is only for a completion. */
	__u8 op;
	__u8 cause;
	__u8 flags;
	__s32 status; /* 0, a blk_status_t, or before Linux 5.16 a negative errno */
};

#define IO_HAS_ORIGIN 1
#define IO_HAS_DURATION 2
#define IO_FIRST_PIECE 4  /* the first event of this completion */
#define IO_ENDS_REQUEST 8 /* not a partial completion */
#define IO_REFUSED 16	  /* it failed before it became a request, so the device counts no bytes */
#define IO_UNSEEN 32	  /* its completion reached no hook, so it has `requests` in place of a duration */

/* The part of a completed request that has one origin and file. Counting needs IO_COMPLETION_BRIEF bytes. */
struct io_completion {
	struct io_header header;
	union {
		__u64 duration_ns;
		__u64 requests;
	};
	__u64 bytes;
	char device[IO_DEVICE_NAME_SIZE];
	__u64 file; /* the id of an io_path_note, or 0 */
	struct io_origin origin;
	__u64 sector;
	char submitter[COMM_SIZE];
};

#define IO_COMPLETION_BRIEF __builtin_offsetof(struct io_completion, origin.task.thread)

/* Paths and stacks are long and repeat, so each is sent once, in a note, and then named by its id. */
struct io_path_note {
	struct io_header header;
	__u64 id;
	__u64 whole;
	/* The names follow, as path_put_names() takes them. */
};

/* The kernel's struct bpf_stack_build_id. */
struct io_frame_file {
	__s32 status;
	__u8 build_id[IO_BUILD_ID_SIZE];
	__u64 offset;
};

struct io_stack_note {
	struct io_header header;
	__u64 id;
	__u64 program; /* the id of the io_path_note that names the process's executable */
	__u32 pid;
	__u32 reserved;
	/* Innermost first, and zero after the last. */
	__u64 kernel[IO_KERNEL_FRAMES];
	__u64 user[IO_USER_FRAMES];
	struct io_frame_file files[IO_USER_FRAMES]; /* of the user frames; they outlive the process */
};

/* The flags of an io_flight. */
#define FLIGHT_MIXED 1	     /* it writes folios that have different dirtiers or files */
#define FLIGHT_COPY 2	     /* its pages are an encrypted copy of those folios */
#define FLIGHT_ALIASED 4     /* it is also kept under its vectors, for its clones to find */
#define FLIGHT_DEFERRED 8    /* its data is written, and a flush is still to come */
#define FLIGHT_HAS_CGROUP 16 /* the bio holds a block cgroup, which it lets go of as it ends */
#define FLIGHT_STACKED 32    /* its disk takes bios, and makes no requests */

/* The state of the generations of flights, which sweep.h explains. */
#define IO_GENERATION_CURRENT 1 /* this bit is its number */
#define IO_GENERATION_BOTH 2	/* the other one may still have bios in flight */

/* A bio between its submission and its completion. unseen.bpf.h reports those whose end was missed. */
struct io_flight {
	__u64 start_ns;
	__u64 disk;    /* 0 once it has completed */
	__u64 vectors; /* bi_io_vec, which the bio's splits and clones share */
	__u64 sector;
	__u64 file;
	/* Its folios start `first_skip` bytes after this offset in this vector. */
	__u64 first_vector;
	__u32 first_offset;
	__u32 first_skip;
	__u32 size;
	__u32 remaining;
	__u32 origin;
	__u32 caller;	 /* the process whose call started it on the top device, or 0 */
	__s32 requests;	 /* those still to complete that start with a part of this bio */
	__u32 name_hash; /* of the disk, which may be gone by the time that an unseen end is noticed */
	char submitter[COMM_SIZE];
	__u8 op;
	__u8 partition;
	__u8 cause;
	__u8 flags;
	__u8 generation;
};
