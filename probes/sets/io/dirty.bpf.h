/*
 * Who dirtied each folio of the page cache. A file with one writer since it was last clean costs one entry,
 * whatever its size. Once there is a second writer, each folio dirtied from then on is marked in a range, and
 * those without a mark stay with the first.
 *
 * Only a folio's first dirtier is seen. What was dirty before sonde started, what a kernel thread such as
 * nfsd or a loop device's worker dirties, and what was evicted from a full table, is unknown.
 */
#pragma once

#include "probes/sets/io/btrfs.bpf.h"
#include "probes/sets/io/devices.bpf.h"
#include "probes/sets/io/dirty_tables.bpf.h"
#include "probes/sets/io/summary.bpf.h"

#define FOLIO_RANGES_MAX 256
#define SHORTCUTS_MAX 64

/* What is known of a page cache as a folio of it is dirtied. */
#define CACHE_WAS_CLEAN 1
#define CACHE_DATA_JOURNALLED 2

/* The entry of the file that has this page cache now, or NULL. */
static __always_inline struct dirty_file *file_find_current(const __u64 *mapping)
{
	struct dirty_file *file = file_find(mapping);

	return file && file->inode == inode_hash((__u64)BPF_CORE_READ((struct address_space *)*mapping, host))
		       ? file
		       : NULL;
}

/* Makes sure that the file has an entry, and that it is not one that an earlier file left. */
__noinline int claim_file(__u64 mapping)
{
	struct inode___io *inode = BPF_CORE_READ((struct address_space *)mapping, host);
	struct dirty_file *file = file_find(&mapping);
	__u32 hash = inode_hash((__u64)inode);

	if (!file) {
		add_file(mapping);
		file = file_find(&mapping);
	}
	if (!file)
		table_lose(IO_FILES);
	else if (file->inode != hash)
		*file = (struct dirty_file){ .first = ORIGIN_UNKNOWN,
					     .last = ORIGIN_UNKNOWN,
					     .inode = hash,
					     .flags = inode_is_device(inode) ? FILE_DEVICE : 0 };
	return 0;
}

/* ---- Dirtying ---- */

/* Marks `pages` pages from `index` on, which lie in one range. Returns whether there was room. */
__noinline int mark_range(__u64 mapping, __u64 index, __u32 pages, __u32 origin, __u32 epoch)
{
	struct range_key key = { mapping, index >> RANGE_SHIFT };
	struct dirty_range *range = range_find(&key);

	if (!range) {
		add_range(mapping, key.number);
		range = range_find(&key);
		if (!range)
			return 0;
	}
	range->marked = bpf_jiffies64();
	if (range->epoch != epoch) {
		__builtin_memset(range->origins, 0, sizeof(range->origins));
		range->epoch = epoch;
	}
	for (__u32 i = 0; i < RANGE_PAGES && i < pages; i++)
		range->origins[(index + i) % RANGE_PAGES] = origin;
	return 1;
}

/* Every page is marked, since a folio can be split while it is dirty. A folio is aligned to its size. */
__noinline int mark_folio(__u64 mapping, __u64 index, __u32 pages, __u32 origin, __u32 epoch)
{
	for (__u32 i = 0; i < FOLIO_RANGES_MAX && i * RANGE_PAGES < pages; i++)
		if (!mark_range(mapping, index + i * RANGE_PAGES, pages, origin, epoch))
			return 0;
	return 1;
}

/* Whether the current task is writing files back, and so dirties a folio only because it must put it off. */
__noinline int is_redirtying(__u64 mapping)
{
	if (inode_holds_metadata(BPF_CORE_READ((struct address_space *)mapping, host)))
		return false;
	if (in_kernel_thread())
		return current_role() || CURRENT(flags) & PF_MEMALLOC;
	switch (current_syscall()) {
	case SYSCALL_FSYNC:
	case SYSCALL_FDATASYNC:
	case SYSCALL_SYNC:
	case SYSCALL_SYNCFS:
	case SYSCALL_MSYNC:
	case SYSCALL_SYNC_FILE_RANGE:
		return true;
	default:
		return false;
	}
}

/* Whether this dirtying says nothing new about the file. */
__noinline int changes_nothing(__u64 mapping, __u32 origin, __u32 state)
{
	struct dirty_file *file = file_find_current(&mapping);

	if (!file && origin == ORIGIN_UNKNOWN)
		return true;
	/* A commit hands journalled data back to the page cache, as its writers left it. */
	if (file && !(file->flags & FILE_DEVICE) && is_committing()) {
		file->flags |= FILE_DATA_JOURNALLED;
		return true;
	}
	if (file && file->flags & FILE_DATA_JOURNALLED)
		return !(state & CACHE_DATA_JOURNALLED) && is_redirtying(mapping);
	return !state && !(file && file->last == origin) && is_redirtying(mapping);
}

static __always_inline void name_dirtied(struct dirty_file *file, __u64 mapping, __u32 origin, __u32 bytes)
{
	if (origin == ORIGIN_UNKNOWN || in_kernel_thread() || (config.summary && !is_likely_watched(mapping)))
		return;
	/* A device's cache is mostly a filesystem's metadata, and is a file only to a call that names it. */
	if (config.summary && file->flags & FILE_DEVICE &&
	    !file_uses_cache((__u64)current_file(current_first_argument()), mapping))
		return;
	file->path = name_file(mapping, 0, bytes) ?: file->path;
}

/* The kernel holds the page cache's lock here, or the inode's, so a file's entries change on one CPU at a
 * time. */
__noinline int note_dirtier(__u64 mapping, __u64 index, __u32 pages, __u32 origin, __u32 state)
{
	struct dirty_file *file;
	bool by_thread, was_clean;

	if (changes_nothing(mapping, origin, state))
		return 0;
	claim_file(mapping);
	file = file_find(&mapping);
	if (!file)
		return 0;
	by_thread = file->flags & FILE_DEVICE && in_kernel_thread();
	was_clean = state & CACHE_WAS_CLEAN && !may_be_in_journal(file);

	origin_keep(origin);
	if (files_wanted() && (was_clean || origin != file->last || !file->path))
		name_dirtied(file, mapping, origin, pages << config.page_shift);
	file->last = origin;
	file->stamp = 0;
	file->used_s = clock_s;
	if (was_clean) {
		/* A checkpoint writes blocks without starting writeback, and only a mark tells them apart. */
		file->first = by_thread ? ORIGIN_UNKNOWN : origin;
		file->epoch = 0;
		file->flags &= FILE_DEVICE;
	}
	if (by_thread)
		file->flags |= FILE_METADATA | (is_committing() ? FILE_COMMITTED : 0);
	if (state & CACHE_DATA_JOURNALLED)
		file->flags |= FILE_DATA_JOURNALLED;
	if (!file->epoch && file->first == origin)
		return 0;
	if (!file->epoch)
		file->epoch = bpf_get_prandom_u32() | 1;
	if (!mark_folio(mapping, index, pages, origin, file->epoch)) {
		file->first = ORIGIN_UNKNOWN;
		table_lose(IO_RANGES);
	}
	return 0;
}

static __always_inline int note_folio(__u64 mapping, __u64 page, __u32 origin, int was_clean)
{
	struct folio_position folio;

	folio_find(page, &folio);
	return note_dirtier(mapping, folio_index(folio.head), 1U << folio.order, origin,
			    was_clean ? CACHE_WAS_CLEAN : 0);
}

/* For whom a kernel thread dirties a folio. A commit hands back journalled data whose writer it cannot know.
 */
__noinline __u32 thread_dirtier(__u64 mapping)
{
	if (is_committing() && !inode_is_device(BPF_CORE_READ((struct address_space *)mapping, host)))
		return ORIGIN_UNKNOWN;
	return acting_origin(0);
}

static __always_inline int on_dirty(__u64 *ctx)
{
	struct address_space *cache = (struct address_space *)ctx[1];
	__u64 mapping = (__u64)cache;
	struct dirty_file *file;
	struct inode___io *inode;
	__u32 origin, stamp;
	bool was_clean;

	if (!cache)
		return 0;
	/* The kernel marks this folio after the tracepoint. */
	was_clean = !has_unwritten_folios(cache->i_pages.xa_flags);
	file = was_clean ? NULL : file_find(&mapping);
	stamp = file ? current_stamp() : 0;
	/* Nearly always the same process goes on writing. Now and then its origin is kept from eviction. */
	if (stamp && stamp == file->stamp && ++file->shortcuts % SHORTCUTS_MAX)
		return 0;
	inode = cache->host;
	if (!inode_followed(inode))
		return 0;

	mapping = ADDRESS_ARGUMENT(ctx, 1);
	origin = in_kernel_thread() ? thread_dirtier(mapping) : current_origin(note_stack(ctx));
	if (inode->i_ino == BTRFS_TREE_INODE && inode->i_sb->s_magic == BTRFS_MAGIC) {
		origin = btrfs_tree_dirtier((__u64)BPF_CORE_READ(inode, i_sb, s_fs_info), origin);
		stamp = 0;
	}
	if (!file || file->epoch || file->first != origin) {
		note_folio(mapping, ADDRESS_ARGUMENT(ctx, 0), origin, was_clean);
		return 0;
	}
	/* So many folios make a heavy file, which may have had no name, or have a new one. */
	if (config.summary && (stamp ? stamp == file->stamp : ++file->shortcuts % SHORTCUTS_MAX == 0))
		name_dirtied(file, mapping, origin, FILE_HEAVY << WEIGHT_SHIFT);
	file->stamp = stamp;
	return 0;
}

SEC("tp_btf/writeback_dirty_folio")
int io_dirty_folio(__u64 *ctx)
{
	return on_dirty(ctx);
}

/* Until 5.16. */
SEC("tp_btf/writeback_dirty_page")
int io_dirty_page(__u64 *ctx)
{
	return on_dirty(ctx);
}

/* ---- Writing back ---- */

/* The origin that this page is marked with, or ORIGIN_NONE. */
__noinline __u32 find_mark(__u64 mapping, __u64 index, __u32 epoch)
{
	struct range_key key = { mapping, index >> RANGE_SHIFT };
	const struct dirty_range *range = range_find(&key);

	return range && range->epoch == epoch ? range->origins[index % RANGE_PAGES] : ORIGIN_NONE;
}

static __always_inline __u32 folio_dirtier(const struct dirty_file *file, __u64 mapping,
					   const struct folio_position *folio)
{
	__u32 origin = file->epoch ? find_mark(mapping, folio_index(folio->head), file->epoch) : ORIGIN_NONE;

	if (origin != ORIGIN_NONE)
		return origin;
	/* A device's folio that is not under writeback may be written for a block of it that nobody dirtied.
	 */
	return file->flags & FILE_DEVICE && !(folio->flags & PAGE_FLAG(writeback)) ? ORIGIN_UNKNOWN
										   : file->first;
}

__noinline __u32 last_writer(__u64 mapping)
{
	const struct dirty_file *file = file_find_current(&mapping);

	return file ? file->last : ORIGIN_UNKNOWN;
}

/* First, so that it is attached first and no role is left without its end. */
SEC("tp_btf/writeback_single_inode")
int BPF_PROG(io_flush_end, struct inode___io *inode)
{
	if (in_kernel_thread() && inode_followed(inode))
		role_end();
	return 0;
}

/*
 * To write a file back the flusher allocates blocks, reads bitmaps and fills the journal: all for the writer.
 * With no data to write, it is there for a change to the inode, which anyone may have made.
 */
SEC("tp_btf/writeback_single_inode_start")
int BPF_PROG(io_flush_begin, struct inode___io *inode)
{
	struct role role = { .kind = ROLE_FLUSHER, .origin = ORIGIN_UNKNOWN };

	/* Only a worker's role is sure to end. Another thread is here for an inode of its own. */
	if (!(CURRENT(flags) & PF_WQ_WORKER) || !inode_followed(inode))
		return 0;
	if (has_unwritten_folios(inode->i_mapping->i_pages.xa_flags))
		role.origin = last_writer((__u64)BPF_CORE_READ(inode, i_mapping));
	role_begin(&role);
	return 0;
}
