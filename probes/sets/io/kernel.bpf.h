/*
 * The kernel types that only the io set reads, and accessors that hide how they differ between kernels.
 * An accessor that takes a typed pointer needs one from a tracepoint; one that takes an address works
 * anywhere.
 */
#pragma once

#include "probes/bpf/sonde.bpf.h"
#include "probes/bpf/syscall.bpf.h"
#include "probes/sets/io/io_event.h"

const volatile struct io_config config;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct request_queue {
	const struct blk_mq_ops *mq_ops;
};

struct gendisk {
	char disk_name[IO_DEVICE_NAME_SIZE];
	struct request_queue *queue;
};

struct block_device {
	struct gendisk *bd_disk;
	__u32 bd_dev;
	__u8 bd_partno; /* until 6.10 */
	struct {
		int counter;
	} __bd_flags;
};

struct page {
	struct address_space *mapping;
	unsigned long index; /* until 6.16 */
};

struct folio {
	unsigned long index;
	unsigned long _flags_1;
	unsigned char _folio_order; /* until 6.6 */
};

struct bio_vec {
	struct page *bv_page;
	unsigned int bv_len, bv_offset;
};

struct bvec_iter {
	__u64 bi_sector;
	unsigned int bi_size, bi_idx;
	unsigned int bi_bvec_done; /* until 7.3 */
	unsigned int bi_offset;
};

struct bio {
	struct bio *bi_next;
	struct block_device *bi_bdev;
	struct gendisk *bi_disk; /* until 5.12 */
	unsigned int bi_opf;
	unsigned short bi_flags;
	__u8 bi_status;
	struct {
		int counter;
	} __bi_remaining, __bi_cnt;
	struct bvec_iter bi_iter;
	void *bi_private;
	struct bio_vec *bi_io_vec;
	struct blkcg_gq *bi_blkg;
};

struct request_queue___io {
	struct gendisk *disk;
};

struct request {
	struct request_queue___io *q;
	unsigned int cmd_flags, rq_flags, __data_len;
	struct bio *bio;
	struct gendisk *rq_disk; /* until 5.17 */
	struct block_device *part;
	__u64 start_time_ns;
};

/* Until 5.11. */
struct hd_struct {
	int partno;
};

struct request___5_10 {
	struct hd_struct *part;
};

struct hlist_node {
	struct hlist_node *next;
};

struct rb_node {
	struct rb_node *rb_left;
};

struct xa_node {
	unsigned char shift;
	void *slots[64];
	unsigned long marks[3];
};

struct address_space {
	struct inode___io *host;
	struct {
		unsigned int xa_flags;
		void *xa_head;
	} i_pages;
	struct {
		struct {
			struct rb_node *rb_node;
		} rb_root;
	} i_mmap;
};

struct super_block___io {
	unsigned long s_magic;
	struct block_device *s_bdev;
	void *s_fs_info;
	char s_id[32];
};

struct inode___io {
	unsigned short i_mode;
	unsigned long i_ino;
	__u32 i_generation;
	struct super_block___io *i_sb;
	struct address_space *i_mapping;
	struct {
		struct hlist_node *first;
	} i_dentry;
};

/* Where a block device's page cache has its inode. */
struct bdev_inode {
	struct block_device bdev;
	struct inode vfs_inode;
};

struct dentry___io {
	struct hlist_node d_alias;
	union {
		struct hlist_node d_alias;
	} d_u; /* until 7.1 */
	struct {
		__u32 hash;
	} d_name;
	struct super_block___io *d_sb;
};

struct list_head {
	struct list_head *next;
};

struct file___io {
	struct address_space *f_mapping;
};

struct vm_area_struct {
	struct file *vm_file;
	struct {
		struct rb_node rb;
	} shared;
};

struct mm_struct___io {
	struct file *exe_file;
};

struct kernfs_node___io {
	__u64 id;
};

struct cgroup___io {
	struct kernfs_node___io *kn;
};

struct css_set {
	struct cgroup___io *dfl_cgrp;
};

struct task_struct___io {
	struct mm_struct___io *mm;
	void *journal_info;
	struct css_set *cgroups;
	void *worker_private;
	void *set_child_tid; /* served as that until 5.17 */
};

struct kthread {
	void *data;
};

struct workqueue_struct {
	char name[24];
};

struct pool_workqueue {
	struct workqueue_struct *wq;
};

struct worker {
	struct work_struct *current_work;
	void *current_func;
	struct pool_workqueue *current_pwq;
	__u64 current_at; /* from 6.5 */
};

enum pageflags {
	PG_locked,
	PG_writeback,
	PG_uptodate,
	PG_dirty,
	PG_head,
	PG_swapbacked,
};

enum req_flag_bits {
	__REQ_SWAP,
};

#pragma clang attribute pop

#define REQ_OP_MASK 0xff
#define REQ_OP_READ 0
#define REQ_OP_WRITE 1
#define REQ_OP_DISCARD 3
#define REQ_OP_DRIVER 32 /* from here on, commands passed through to the driver */
#define REQ_META (1U << 12)
#define REQ_IDLE (1U << 15)
#define REQ_PREFLUSH (1U << 18)
#define REQ_SWAP (1U << bpf_core_enum_value(enum req_flag_bits, __REQ_SWAP))
#define BIO_CLONED (1U << 1)
#define BIO_CHAIN_5_10 (1U << 5)
#define BLK_STS_AGAIN 12
#define BLK_STS_INVAL 19
#define SECTOR_SHIFT 9

#define PAGE_FLAG(name) (1UL << bpf_core_enum_value(enum pageflags, PG_##name))

#define PF_IO_WORKER 0x10
#define PF_WQ_WORKER 0x20
#define PF_MEMALLOC 0x800
#define PF_KTHREAD 0x200000

#define S_IFMT 0170000
#define S_IFBLK 0060000

#define BDEVFS_MAGIC 0x62646576
#define BTRFS_MAGIC 0x9123683e
#define EXT4_MAGIC 0xef53
#define OVERLAYFS_MAGIC 0x794c7630
#define BTRFS_TREE_INODE 1

/* ---- Plain memory ---- */

/* The word at an address, or 0. For the types of modules, which have no BTF that we could rely on. */
static __always_inline __u64 word_at(__u64 address)
{
	__u64 word;

	bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
	return word;
}

/* A tracepoint's argument as a number, which unlike a typed pointer can be passed to a global function. */
#define ADDRESS_ARGUMENT(ctx, n) word_at((__u64)(ctx) + 8 * (n))

/* Whether eight bytes of a name start with this literal, of at most eight. */
#define STARTS_WITH(word, literal)                                                                           \
	(!(((word) ^ *(const __u64 *)(const char[9]){ literal }) << 8 * (9 - sizeof(literal))))

static __always_inline __u64 mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 29;
}

/*
 * Defines NAME(slot), which calls STEP(slot) until that returns 0, at most `times` squared times, and returns
 * whether it stopped short. Linux 5.10 has no bpf_loop(), but verifies each global function only once.
 */
#define DEFINE_LOOP(name, step, times)                                                                       \
	__noinline int name##_inner(int slot)                                                                \
	{                                                                                                    \
		for (int i = 0; i < (times); i++)                                                            \
			if (!step(slot))                                                                     \
				return 0;                                                                    \
		return 1;                                                                                    \
	}                                                                                                    \
	__noinline int name(int slot)                                                                        \
	{                                                                                                    \
		for (int i = 0; i < (times); i++)                                                            \
			if (!name##_inner(slot))                                                             \
				return 0;                                                                    \
		return 1;                                                                                    \
	}

/* ---- The current task ---- */

static __always_inline bool in_kernel_thread(void)
{
	return CURRENT(flags) & PF_KTHREAD;
}

/* The registers that were saved when the current task entered the kernel. Read them with BPF_CORE_READ(). */
static __always_inline struct pt_regs *entry_registers(void)
{
	__u64 stack_size = config.page_shift > 14 ? 1UL << config.page_shift : 16384;

	if (KERNEL_HAS_HELPER(task_pt_regs))
		return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
	return BPF_CORE_READ(current_task(), stack) + stack_size - bpf_core_type_size(struct pt_regs);
}

/* One of those, by a plain load where the kernel gave a typed pointer. */
#define REGISTER(regs, name) (KERNEL_HAS_HELPER(task_pt_regs) ? (regs)->name : BPF_CORE_READ(regs, name))

/* The enum syscall_key of the call that the current task is in, or IO_NO_SYSCALL in a page fault. */
static __always_inline __u32 current_syscall(void)
{
	struct pt_regs *regs = entry_registers();
	__u32 number;
	bool compat;

	/* An io_uring worker's registers are a copy of whatever its creator had. */
	if (CURRENT(flags) & PF_IO_WORKER)
		return SYSCALL_IO_URING_ENTER;
#if defined(__TARGET_ARCH_x86)
	number = REGISTER(regs, orig_ax) & ~X32_SYSCALL_BIT;
	compat = syscall_is_compat(regs);
#else
	number = REGISTER(regs, syscallno);
	compat = REGISTER(regs, pstate) & PSR_MODE32_BIT;
#endif
	return number >= SYSCALL_COMPAT ? IO_NO_SYSCALL : number + (compat ? SYSCALL_COMPAT : 0);
}

/* The first argument of the current call, which for most that do I/O is a descriptor. */
static __always_inline int current_first_argument(void)
{
	struct pt_regs *regs = entry_registers();

#if defined(__TARGET_ARCH_x86)
	__u64 narrow = REGISTER(regs, bx), native = REGISTER(regs, di);

	/* Or the compiler would choose between their addresses, which the verifier refuses. */
	barrier_var(narrow);
	barrier_var(native);
	return syscall_is_compat(regs) ? narrow : native;
#else
	return REGISTER(regs, orig_x0);
#endif
}

static __always_inline __u32 current_second_argument(void)
{
	struct pt_regs *regs = entry_registers();

#if defined(__TARGET_ARCH_x86)
	return syscall_is_compat(regs) ? BPF_CORE_READ(regs, cx) : BPF_CORE_READ(regs, si);
#else
	return BPF_CORE_READ(regs, regs[1]);
#endif
}

/* ---- Block layer ---- */

static __always_inline struct gendisk *bio_disk(struct bio *bio)
{
	return bpf_core_field_exists(bio->bi_bdev) ? bio->bi_bdev->bd_disk : bio->bi_disk;
}

static __always_inline struct gendisk *request_disk(struct request *request)
{
	return bpf_core_field_exists(request->rq_disk) ? request->rq_disk : request->q->disk;
}

static __always_inline __u32 bdev_partition(struct block_device *bdev)
{
	return bpf_core_field_exists(bdev->bd_partno) ? bdev->bd_partno : bdev->__bd_flags.counter & 0xff;
}

static __always_inline __u32 request_partition(struct request *request)
{
	if (bpf_core_type_exists(struct hd_struct))
		return ((struct request___5_10 *)request)->part->partno;
	return bdev_partition(request->part);
}

/* Device-mapper, md and the like take bios and make no requests. */
static __always_inline bool disk_takes_bios(struct gendisk *disk)
{
	return !disk->queue->mq_ops;
}

/*
 * Whether the kernel will not trace this bio's completion: on 5.10, that of one chained to another. Its
 * bi_end_io would tell for certain, but only by an address that we do not have.
 */
static __always_inline bool bio_ends_unseen(struct bio *bio)
{
	struct bio *next = bio->bi_private;

	return bpf_core_field_exists(bio->bi_disk) && BPF_CORE_READ(next, bi_flags) & BIO_CHAIN_5_10 &&
	       BPF_CORE_READ(next, __bi_remaining.counter) == 2 && BPF_CORE_READ(next, __bi_cnt.counter) == 1;
}

/* ---- Page cache ---- */

struct folio_position {
	__u64 head; /* the address of its first struct page */
	__u64 flags;
	__u32 order;
};

/* Every kernel keeps a page's flags in its first word and a tail page's link to its head in the second. */
static __always_inline void folio_find(__u64 page, struct folio_position *folio)
{
	__u64 words[2], link;
	struct folio *head;

	bpf_probe_read_kernel(words, sizeof(words), (void *)page);
	link = words[1] - 1;
	folio->head = page;
	folio->flags = words[0];
	if (words[1] & 1) {
		/* From 7.3 the link may be a mask to apply, which is all ones down to its zeros. */
		folio->head = (link | (link - 1)) == ~0ULL ? page & link : link;
		folio->flags = word_at(folio->head);
	}

	head = (struct folio *)folio->head;
	folio->order = 0;
	if (!(folio->flags & PAGE_FLAG(head)))
		return;
	if (bpf_core_field_exists(head->_folio_order))
		folio->order = BPF_CORE_READ(head, _folio_order);
	else if (bpf_core_field_exists(head->_flags_1))
		folio->order = BPF_CORE_READ(head, _flags_1) & 0x1f;
	else
		folio->head = page; /* No large folios on disks yet: take it page by page. */
}

static __always_inline __u64 folio_mapping(__u64 head)
{
	return (__u64)BPF_CORE_READ((struct page *)head, mapping);
}

static __always_inline __u64 folio_index(__u64 head)
{
	if (bpf_core_type_exists(struct folio))
		return BPF_CORE_READ((struct folio *)head, index);
	return BPF_CORE_READ((struct page *)head, index);
}

/*
 * Whether the xa_flags of a page cache say that some folio is dirty or being written. Where those marks lie
 * depends on the configuration, but the only other flags are in the lowest byte.
 */
static __always_inline bool has_unwritten_folios(__u32 xa_flags)
{
	return xa_flags >> 16;
}

#define XA_SLOTS 64
#define XA_DEPTH_MAX 9
/* A slot's two low bits say that it leads to a node or, if it is small, to the first slot of its folio. */
#define XA_IS_INTERNAL(entry) (((entry)&3) == 2)
#define XA_NODES_FROM 4096

/*
 * Whether the kernel has one of these pages as dirty, or with `or_writeback` as being written. `pages` has a
 * bit for each from `index` on: either one, or all of a range. The inode may have been freed.
 */
__noinline int pages_are_dirty(__u64 mapping, __u64 index, __u32 pages, int or_writeback)
{
	__u64 entry = (__u64)BPF_CORE_READ((struct address_space *)mapping, i_pages.xa_head);

	if (!XA_IS_INTERNAL(entry))
		return !index &&
		       has_unwritten_folios(BPF_CORE_READ((struct address_space *)mapping, i_pages.xa_flags));
	if (index >> BPF_CORE_READ((struct xa_node *)(entry - 2), shift) >= XA_SLOTS)
		return false;
	for (int i = 0; i < XA_DEPTH_MAX; i++) {
		__u64 node = entry - 2, marks = node + bpf_core_field_offset(struct xa_node, marks);
		__u8 shift = BPF_CORE_READ((struct xa_node *)node, shift);
		__u64 slot = (index >> shift) % XA_SLOTS;

		marks = word_at(marks) | (or_writeback ? word_at(marks + sizeof(marks)) : 0);
		entry = word_at(node + bpf_core_field_offset(struct xa_node, slots) + slot * sizeof(entry));
		if (XA_IS_INTERNAL(entry) && entry < XA_NODES_FROM)
			return marks >> (entry >> 2) % XA_SLOTS & 1;
		if (!shift)
			return (marks >> slot & pages) != 0;
		if (!(marks >> slot & 1) || !XA_IS_INTERNAL(entry))
			return marks >> slot & 1;
	}
	return false;
}

/* Tells an inode from those that had its memory before. */
__noinline __u32 inode_hash(__u64 address)
{
	struct inode___io *inode = (struct inode___io *)address;

	return mix(mix((__u64)BPF_CORE_READ(inode, i_sb), BPF_CORE_READ(inode, i_ino)),
		   BPF_CORE_READ(inode, i_generation)) >>
	       32;
}

/* The inode behind what may be a page cache, or NULL: the field holds other things in other pages. */
static __always_inline struct inode___io *cache_inode(__u64 mapping)
{
	struct inode___io *inode;

	if (!mapping || mapping & 7)
		return NULL;
	inode = BPF_CORE_READ((struct address_space *)mapping, host);
	return (__u64)BPF_CORE_READ(inode, i_mapping) == mapping ? inode : NULL;
}

static __always_inline bool inode_is_device(struct inode___io *inode)
{
	return (BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFBLK;
}

/* Whether the inode's page cache holds a filesystem's own structures rather than a file. */
static __always_inline bool inode_holds_metadata(struct inode___io *inode)
{
	return inode_is_device(inode) || (BPF_CORE_READ(inode, i_ino) == BTRFS_TREE_INODE &&
					  BPF_CORE_READ(inode, i_sb, s_magic) == BTRFS_MAGIC);
}
