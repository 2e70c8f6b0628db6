/* The kernel's tables, as both the BPF programs and their upkeep in user space know them. */
#pragma once

#include <linux/types.h>

/* Those that can be full. The first three grow: see overflow.bpf.h. */
enum io_table {
	IO_FILES,
	IO_RANGES,
	IO_ORIGINS,
	IO_BIOS,
	IO_POOLS,
	IO_ROLES,
	IO_TABLES,
};

#define IO_GROWING_TABLES (IO_ORIGINS + 1)
#define IO_OVERFLOW_MAPS_MAX 8
#define IO_POOLS_MAX 512 /* two for each busy filesystem */
#define IO_ROLES_MAX 1024

struct io_overflow {
	__s64 entries;
	__s64 ask_at; /* with this many entries the kernel sends IO_EVENT_LOW_ROOM, once */
	__u32 maps;
	__u32 asked;
};

/* Ids of origins. A task outside the scope or the filters is as good as unknown: neither is reported. */
#define ORIGIN_NONE 0
#define ORIGIN_UNKNOWN 1

/* The flags of a dirty_file. */
#define FILE_DEVICE 1
#define FILE_METADATA 2	       /* a device that a kernel thread has dirtied, so it holds a filesystem */
#define FILE_COMMITTED 4       /* a device that a commit has dirtied */
#define FILE_DATA_JOURNALLED 8 /* its data goes through ext4's journal, and may look clean while there */

/* Under the address of its struct address_space. There can be a million, so it is kept to 32 bytes. */
struct dirty_file {
	__u64 path;
	__u32 first;  /* the origin of the folios that have no mark */
	__u32 last;   /* the latest writer, be it through O_DIRECT */
	__u32 epoch;  /* 0 while there is one writer; marks of another epoch are void */
	__u32 stamp;  /* the current_stamp() of `first` while it is the only writer, or 0 */
	__u32 inode;  /* its inode_hash(), since another file may get the same address */
	__u16 used_s; /* when it last changed */
	__u8 shortcuts;
	__u8 flags;
};

#define RANGE_SHIFT 5
#define RANGE_PAGES (1 << RANGE_SHIFT)

struct range_key {
	__u64 mapping;
	__u64 number;
};

struct dirty_range {
	__u32 origins[RANGE_PAGES];
	__u32 epoch;
	__u32 marked; /* when, in jiffies */
};

#define POOL_SHARERS 16

struct pool_key {
	__u64 journal;
	__u64 part;
};

/* Who put how much into something that is written for all of them: see shares.bpf.h. */
struct pool {
	__u64 weights[POOL_SHARERS];
	__u32 origins[POOL_SHARERS];
	__u64 aged_ns; /* when the weights were last halved, or the pool was made */
	__u32 turn;
	__u32 spent;  /* all that was put in has been written: the next contribution starts afresh */
	__u32 used_s; /* when something was last put in */
	__u32 reserved;
};

#define IO_REVIEW_BATCH 256

/* A question from user space to review.bpf.h: which of these entries of a table are still needed? */
struct io_review {
	struct range_key keys[IO_REVIEW_BATCH]; /* the key of a file or an origin is in `mapping` */
	__u8 needed[IO_REVIEW_BATCH];
	__u32 count;
	__u32 table;
	__u32 started_s; /* when the whole review began */
};
