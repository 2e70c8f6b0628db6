/*
 * Who changed btrfs's trees. They are the page cache of a special inode, so a process that changes a block is
 * its dirtier as for any file. But much is left to btrfs's workers and to whoever commits: checksums,
 * extents, directory entries. That is shared among those who have changed the filesystem since its trees were
 * last written, in a pool under the address of its struct btrfs_fs_info.
 */
#pragma once

#include "probes/sets/io/notes.bpf.h"
#include "probes/sets/io/shares.bpf.h"

#define BTRFS_CHANGES (3ULL << 32)
/* Rough weights, in bytes of tree. A change that dirties no new block still gives its maker a share. */
#define BTRFS_FOLIO_WEIGHT 4096
#define BTRFS_CALL_WEIGHT 64
#define BTRFS_EXTENT_WEIGHT 256
#define BTRFS_BYTES_FOR_EACH_OF_CHECKSUM 1024

#define SYSCALL_IOCTL SYSCALL_KEY(16, 29)
#define SYSCALL_UMOUNT SYSCALL_KEY(166, 39)
#define FIFREEZE 0xc0045877
#define BTRFS_IOC_SYNC 0x9408

/* Whether the current call asks only that what others have changed be written. */
static __always_inline bool syncs_filesystem(void)
{
	__u32 call = current_syscall(), request;

	if (call != SYSCALL_IOCTL)
		return call == SYSCALL_SYNC || call == SYSCALL_SYNCFS || call == SYSCALL_UMOUNT;
	request = current_second_argument();
	return request == FIFREEZE || request == BTRFS_IOC_SYNC;
}

/* Whether the current task only carries out the changes of others. */
static __always_inline bool btrfs_works_for_others(void)
{
	return in_kernel_thread() ? !current_role() && in_filesystem_thread() : syncs_filesystem();
}

/* For whom the current task, which acts for `own`, dirties a folio of the trees. */
__noinline __u32 btrfs_tree_dirtier(__u64 filesystem, __u32 own)
{
	if (btrfs_works_for_others())
		return pool_find(filesystem, BTRFS_CHANGES) ? pool_draw(filesystem, BTRFS_CHANGES) : own;
	pool_add(filesystem, BTRFS_CHANGES, own, BTRFS_FOLIO_WEIGHT);
	return own;
}

/* For whom it reads into this page cache. To carry out changes, it must first read the blocks that they
 * touch. */
__noinline __u32 btrfs_tree_reader(__u64 mapping, __u32 own)
{
	struct inode___io *inode = cache_inode(mapping);
	const struct pool *pool;
	__u64 filesystem;

	if (!inode || BPF_CORE_READ(inode, i_sb, s_magic) != BTRFS_MAGIC ||
	    BPF_CORE_READ(inode, i_ino) != BTRFS_TREE_INODE || !btrfs_works_for_others())
		return own;
	filesystem = (__u64)BPF_CORE_READ(inode, i_sb, s_fs_info);
	pool = pool_find(filesystem, BTRFS_CHANGES);
	return pool && !pool->spent ? pool_draw(filesystem, BTRFS_CHANGES) : own;
}

/* For each write from a page cache. Data may be written long after the call that dirtied it. */
__noinline int btrfs_note_write(__u64 address, __u32 origin, __u32 bytes)
{
	struct inode___io *inode = (struct inode___io *)address;
	struct super_block___io *super = BPF_CORE_READ(inode, i_sb);
	struct pool *pool;
	__u64 filesystem;

	if (BPF_CORE_READ(super, s_magic) != BTRFS_MAGIC)
		return 0;
	filesystem = (__u64)BPF_CORE_READ(super, s_fs_info);
	if (BPF_CORE_READ(inode, i_ino) != BTRFS_TREE_INODE)
		return pool_add(filesystem, BTRFS_CHANGES, origin,
				BTRFS_EXTENT_WEIGHT + bytes / BTRFS_BYTES_FOR_EACH_OF_CHECKSUM);
	pool = pool_find(filesystem, BTRFS_CHANGES);
	if (pool)
		pool->spent = true;
	return 0;
}

/* (filesystem, purpose, id, bytes, whether they are reserved rather than given back) */
SEC("raw_tp/btrfs_space_reservation")
int io_btrfs_change(struct bpf_raw_tracepoint_args *ctx)
{
	__u64 purpose;

	if (!(int)ctx->args[4])
		return 0;
	purpose = word_at(ctx->args[1]);
	if (!STARTS_WITH(purpose, "delalloc") && !STARTS_WITH(purpose, "transact"))
		return 0;
	if (!btrfs_works_for_others())
		pool_add(ctx->args[0], BTRFS_CHANGES, acting_origin(note_stack(ctx)), BTRFS_CALL_WEIGHT);
	return 0;
}
