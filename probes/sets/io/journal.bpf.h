/*
 * Who filled ext4's journal and XFS's log, and who changed XFS's metadata. ext4's metadata needs no more:
 * the commit dirties it in the page cache, on behalf of the transaction's contributors.
 *
 * These filesystems may be modules, which load at any time and on some kernels have no BTF. So the programs
 * are raw tracepoints that read a few fields by offset; each has been where it is since before 5.10. Work
 * that XFS finishes on its own threads, such as freeing a deleted file, goes to whoever filled the log just
 * before.
 */
#pragma once

#include "probes/sets/io/dirty.bpf.h"

/* ---- ext4 ---- */

/* The start of jbd2's transaction_t. A handle_t starts with a pointer to one. */
struct transaction_head {
	__u64 journal;
	__u32 id;
};

/* The last argument is the number of blocks that the handle added to the transaction. */
SEC("raw_tp/jbd2_handle_stats")
int io_ext4_handle(struct bpf_raw_tracepoint_args *ctx)
{
	int blocks = ctx->args[7];
	struct role *role;

	if (!filesystem_followed(ctx->args[0]))
		return 0;
	if (blocks > 0) {
		void *handle = BPF_CORE_READ((struct task_struct___io *)current_task(), journal_info);
		__u64 journal = word_at(word_at((__u64)handle));

		pool_add(journal, (__u32)ctx->args[1], acting_origin(note_stack(ctx)), blocks);
	}
	role = current_role();
	if (role && role->kind == ROLE_FINISHER)
		role_end();
	return 0;
}

/*
 * A worker converts extents once their data is on disk, and nothing else in that handle names the file.
 * Attached to ext4_ext_handle_unwritten_extents as well.
 */
SEC("raw_tp/ext4_mark_inode_dirty")
int io_ext4_inode(struct bpf_raw_tracepoint_args *ctx)
{
	struct inode___io *inode = (struct inode___io *)ctx->args[0];
	struct role role = { .kind = ROLE_FINISHER };
	__u64 duty;

	if (!(CURRENT(flags) & PF_WQ_WORKER))
		return 0;
	duty = current_duty();
	if ((!STARTS_WITH(duty, "ext4-") && !STARTS_WITH(duty, "dio/")) ||
	    !filesystem_followed(BPF_CORE_READ((struct inode *)inode, i_sb, s_dev)))
		return 0;
	role.origin = last_writer((__u64)BPF_CORE_READ(inode, i_mapping));
	role_begin(&role);
	return 0;
}

/* (inode, position, length, bytes copied). Before Linux 6.4, only the commit dirties a folio of journalled
 * data. */
SEC("raw_tp/ext4_journalled_write_end")
int io_ext4_data(struct bpf_raw_tracepoint_args *ctx)
{
	struct inode___io *inode = (struct inode___io *)ctx->args[0];
	__u64 mapping = (__u64)BPF_CORE_READ(inode, i_mapping), index = ctx->args[1] >> config.page_shift;

	if (!(__u32)ctx->args[3] || !filesystem_followed(BPF_CORE_READ((struct inode *)inode, i_sb, s_dev)) ||
	    pages_are_dirty(mapping, index, 1, false))
		return 0;
	note_dirtier(mapping, index, 1, current_origin(note_stack(ctx)),
		     CACHE_DATA_JOURNALLED | (cache_is_dirty(mapping) ? 0 : CACHE_WAS_CLEAN));
	return 0;
}

SEC("raw_tp/jbd2_start_commit")
int io_ext4_commit(struct bpf_raw_tracepoint_args *ctx)
{
	struct transaction_head head;

	bpf_probe_read_kernel(&head, sizeof(head), (void *)ctx->args[1]);
	/* In case the end of the last commit was skipped. */
	pool_delete(head.journal, head.id - 1);
	role_begin(&(struct role){ .kind = ROLE_COMMITTER, .journal = head.journal, .transaction = head.id });
	return 0;
}

SEC("raw_tp/jbd2_end_commit")
int io_ext4_done(void *ctx __attribute__((unused)))
{
	struct role *role = current_role();

	if (role) {
		pool_delete(role->journal, role->transaction);
		role_end();
	}
	return 0;
}

/* ---- XFS ---- */

#define XLOG_TARGET 24	      /* offsetof(struct xlog, l_targ) */
#define XFS_TARGET_BDEV 8     /* offsetof(struct xfs_buftarg, bt_bdev) on 5.10; bt_dev comes first */
#define XLOG_TICKET_SPACE 32  /* offsetof(struct xlog_ticket, t_curr_res); t_unit_res follows */
#define XFS_BUFFER_BLOCK 8    /* the offset in a struct xfs_buf of its first block's number */
#define XFS_LOG_ITEM_SIZE 144 /* until 6.0; then 8 more */

/* XFS has two pools: what is still to be logged, and all that was logged of late. */
#define XFS_PENDING (1ULL << 32)
#define XFS_RECENT (2ULL << 32)
/* XFS writes its metadata out this often. */
#define XFS_HALF_LIFE_NS 30000000000ULL
/* Metadata is written in whole blocks, and is seldom more than so many times what was logged of it. */
#define XFS_METADATA_FOR_EACH_LOGGED 4
#define XFS_LOG_BUFFER_MIN 16384
#define XFS_BUFFERS_MAX 4096

/* Who last changed each struct xfs_buf, by xfs_buffer_key(). One that drops out is shared like an inode. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, XFS_BUFFERS_MAX);
	__type(key, __u64);
	__type(value, __u32);
} io_xfs_buffers SEC(".maps");

/* A buffer can be freed unwritten, and its memory used for another block. */
static __always_inline __u64 xfs_buffer_key(__u64 buffer)
{
	return mix(mix(0, buffer), word_at(buffer + XFS_BUFFER_BLOCK));
}

/* Whether XFS is only finishing what those who filled its log began. */
static __always_inline bool xfs_works_for_itself(void)
{
	return in_kernel_thread() && !current_role() && in_filesystem_thread();
}

/* What a log is known by: its dev_t, or its disk until 5.12, when a bio forgot its partition. */
static __always_inline __u64 xfs_log_of_bio(struct bio *bio)
{
	return bpf_core_field_exists(bio->bi_bdev) ? BPF_CORE_READ(bio, bi_bdev, bd_dev)
						   : (__u64)BPF_CORE_READ(bio, bi_disk);
}

/* A transaction has ended, or rolled, and gives back what it did not use of its reservation. */
static __always_inline int on_ticket(struct bpf_raw_tracepoint_args *ctx)
{
	__u64 target = word_at(ctx->args[0] + XLOG_TARGET), log = (__u32)word_at(target);
	struct {
		int left, reserved;
	} space;
	__u32 origin;

	if (!filesystem_followed(log) || xfs_works_for_itself())
		return 0;
	bpf_probe_read_kernel(&space, sizeof(space), (void *)ctx->args[1] + XLOG_TICKET_SPACE);
	if (space.left < 0 || space.left >= space.reserved)
		return 0;
	if (!bpf_core_field_exists(struct bio, bi_bdev))
		log = (__u64)BPF_CORE_READ((struct block_device *)word_at(target + XFS_TARGET_BDEV), bd_disk);

	origin = acting_origin(note_stack(ctx));
	pool_add(log, XFS_PENDING, origin, space.reserved - space.left);
	pool_age(log, XFS_RECENT, XFS_HALF_LIFE_NS);
	pool_add(log, XFS_RECENT, origin, space.reserved - space.left);
	return 0;
}

/* Attached to xfs_log_ticket_regrant as well. */
SEC("raw_tp/xfs_log_ticket_ungrant")
int io_xfs_ticket(struct bpf_raw_tracepoint_args *ctx)
{
	return on_ticket(ctx);
}

/* The argument is a struct xfs_buf_log_item, whose buffer follows the common part. */
SEC("raw_tp/xfs_trans_log_buf")
int io_xfs_buffer(struct bpf_raw_tracepoint_args *ctx)
{
	__u64 buffer = word_at(ctx->args[0] + XFS_LOG_ITEM_SIZE);
	__u32 origin, *kept;

	if (xfs_works_for_itself())
		return 0;
	/* What was added there is a 32-bit count, which is never a kernel address. */
	if ((__s64)buffer >= 0)
		buffer = word_at(ctx->args[0] + XFS_LOG_ITEM_SIZE + 8);
	origin = acting_origin(note_stack(ctx));
	buffer = xfs_buffer_key(buffer);
	kept = bpf_map_lookup_elem(&io_xfs_buffers, &buffer);
	if (kept && *kept == origin)
		return 0;
	origin_keep(origin);
	if (kept)
		*kept = origin;
	else
		bpf_map_update_elem(&io_xfs_buffers, &buffer, &origin, BPF_ANY);
	return 0;
}

/* The origin of a write to XFS's log, or ORIGIN_NONE if no XFS is known on that device. */
static __always_inline __u32 xfs_log_origin(__u64 log, __u32 bytes)
{
	__u32 origin;

	if (!pool_find(log, XFS_PENDING))
		return ORIGIN_NONE;
	origin = pool_draw(log, XFS_PENDING);
	/* A write that is not full was forced, and leaves nothing behind, whatever the weights say. */
	pool_spend(log, XFS_PENDING, bytes < XFS_LOG_BUFFER_MIN ? ~0U : bytes);
	return origin;
}

/* The origin of a write of the buffer at this address, or ORIGIN_NONE if it was not seen to change. */
static __always_inline __u32 xfs_buffer_origin(__u64 buffer)
{
	__u64 key = xfs_buffer_key(buffer);
	__u32 *kept = bpf_map_lookup_elem(&io_xfs_buffers, &key);
	__u32 origin = kept ? *kept : ORIGIN_NONE;

	if (kept)
		bpf_map_delete_elem(&io_xfs_buffers, &key);
	return origin;
}

/* Inodes and the superblock are logged apart from their buffers, so those are shared out like the log. */
static __always_inline __u32 xfs_recent_origin(__u64 log)
{
	pool_age(log, XFS_RECENT, XFS_HALF_LIFE_NS);
	return pool_draw(log, XFS_RECENT);
}
