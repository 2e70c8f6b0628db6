/*
 * Who dirtied each folio of the page cache. A file with one writer since it was last clean costs one entry,
 * whatever its size. Once there is a second writer, each folio dirtied from then on is marked in a range, and
 * those without a mark stay with the first.
 *
 * Only a folio's first dirtier is seen. What was dirty before sonde started, what a kernel thread such as
 * nfsd or a loop device's worker dirties, and what was evicted from a full table, is unknown.
 */
#pragma once

#include "probes/sets/io/devices.bpf.h"
#include "probes/sets/io/notes.bpf.h"
#include "probes/sets/io/shares.bpf.h"

#define RANGE_SHIFT 5
#define RANGE_PAGES (1 << RANGE_SHIFT)
#define FOLIO_RANGES_MAX 256
#define EVICTION_TRIES 8
#define SHORTCUTS_MAX 64
#define E2BIG 7

struct dirty_file {
	__u64 path;
	__u32 first; /* the origin of the folios that have no mark */
	__u32 last;  /* the latest writer, be it through O_DIRECT */
	__u32 epoch; /* 0 while there is one writer; marks of another epoch are void */
	__u16 shortcuts;
	__u16 journalled; /* it is a device, dirtied by a commit */
	__u64 stamp;	  /* the current_stamp() of `first` while it is the only writer, or 0 */
};

struct range_key {
	__u64 mapping;
	__u64 number;
};

struct dirty_range {
	__u32 origins[RANGE_PAGES];
	__u32 epoch;
	__u32 unwritten;
};

/*
 * No tracepoint tells when a file is clean or gone, so entries stay until their room is needed. An LRU map
 * would drop them unseen; with a queue beside each table we choose the victim, and know if it was a loss.
 */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u64); /* the address of its struct address_space */
	__type(value, struct dirty_file);
} io_files SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, 1);
	__uint(value_size, sizeof(__u64));
} io_file_queue SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct range_key);
	__type(value, struct dirty_range);
} io_ranges SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, 1);
	__uint(value_size, sizeof(struct range_key));
} io_range_queue SEC(".maps");

static const struct dirty_range empty_range;

/* ---- Room in the tables ---- */

/* The inode may have been freed. */
__noinline int cache_is_dirty(__u64 mapping)
{
	return has_unwritten_folios(BPF_CORE_READ((struct address_space *)mapping, i_pages.xa_flags)) &&
	       cache_inode(mapping);
}

static __always_inline void evict_file(void)
{
	for (int i = 1; i <= EVICTION_TRIES; i++) {
		__u64 mapping;
		bool dirty;

		if (bpf_map_pop_elem(&io_file_queue, &mapping))
			return;
		dirty = cache_is_dirty(mapping);
		if (dirty && i < EVICTION_TRIES && !bpf_map_push_elem(&io_file_queue, &mapping, 0))
			continue;
		bpf_map_delete_elem(&io_files, &mapping);
		if (dirty)
			sonde_lose(LOSS_MAP_FULL);
		return;
	}
}

/* Evicts the oldest range, or sends it to the back if it is `sparing` and the range is unwritten. */
__noinline int evict_range(int sparing)
{
	struct dirty_range *range;
	struct dirty_file *file;
	struct range_key key;

	if (bpf_map_pop_elem(&io_range_queue, &key))
		return 0;
	range = bpf_map_lookup_elem(&io_ranges, &key);
	file = bpf_map_lookup_elem(&io_files, &key.mapping);
	if (range && file && range->epoch == file->epoch && cache_is_dirty(key.mapping)) {
		if (range->unwritten && sparing && !bpf_map_push_elem(&io_range_queue, &key, 0))
			return 0;
		/* Its folios would now pass for the first writer's. */
		file->first = ORIGIN_UNKNOWN;
		if (range->unwritten)
			sonde_lose(LOSS_MAP_FULL);
	}
	bpf_map_delete_elem(&io_ranges, &key);
	return 1;
}

/* Adds an entry, and its key to the queue, or neither. */
static __always_inline long table_add(void *table, void *queue, const void *key, const void *value)
{
	long error = bpf_map_update_elem(table, key, value, BPF_NOEXIST);

	if (!error && bpf_map_push_elem(queue, key, 0))
		bpf_map_delete_elem(table, key);
	return error;
}

__noinline int add_file(__u64 mapping)
{
	struct dirty_file file = { .first = ORIGIN_UNKNOWN, .last = ORIGIN_UNKNOWN };

	if (table_add(&io_files, &io_file_queue, &mapping, &file) == -E2BIG) {
		evict_file();
		table_add(&io_files, &io_file_queue, &mapping, &file);
	}
	return 0;
}

static __always_inline struct dirty_file *get_file(__u64 mapping)
{
	struct dirty_file *file = bpf_map_lookup_elem(&io_files, &mapping);

	if (file)
		return file;
	add_file(mapping);
	file = bpf_map_lookup_elem(&io_files, &mapping);
	if (!file)
		sonde_lose(LOSS_MAP_FULL);
	return file;
}

__noinline int add_range(__u64 mapping, __u64 number)
{
	struct range_key key = { mapping, number };

	if (table_add(&io_ranges, &io_range_queue, &key, &empty_range) != -E2BIG)
		return 0;
	for (int i = 1; i <= EVICTION_TRIES; i++)
		if (evict_range(i < EVICTION_TRIES))
			break;
	table_add(&io_ranges, &io_range_queue, &key, &empty_range);
	return 0;
}

/* ---- Dirtying ---- */

/* Marks `pages` pages from `index` on, as far as their range goes. Returns whether there was room. */
__noinline int mark_range(__u64 mapping, __u64 index, __u32 pages, __u32 origin, __u32 epoch)
{
	struct range_key key = { mapping, index >> RANGE_SHIFT };
	struct dirty_range *range = bpf_map_lookup_elem(&io_ranges, &key);

	if (!range) {
		add_range(mapping, key.number);
		range = bpf_map_lookup_elem(&io_ranges, &key);
		if (!range)
			return 0;
	}
	if (range->epoch != epoch) {
		__builtin_memset(range->origins, 0, sizeof(range->origins));
		range->epoch = epoch;
	}
	range->unwritten = true;
	for (__u32 i = 0; i < RANGE_PAGES && i < pages; i++)
		range->origins[(index + i) % RANGE_PAGES] = origin;
	return 1;
}

/* Every page is marked, since a folio can be split while it is dirty. A folio is aligned to its size. */
__noinline int mark_folio(__u64 mapping, __u64 page, __u32 origin, __u32 epoch)
{
	struct folio_position folio;
	__u64 index;
	__u32 pages;

	folio_find(page, &folio);
	index = folio_index(folio.head);
	pages = 1U << folio.order;
	for (__u32 i = 0; i < FOLIO_RANGES_MAX && i * RANGE_PAGES < pages; i++)
		if (!mark_range(mapping, index + i * RANGE_PAGES, pages, origin, epoch))
			return 0;
	return 1;
}

/* Whether the current task is writing files back, and so dirties a folio only because it must put it off. */
static __always_inline bool is_redirtying(struct inode___io *inode)
{
	if (inode_holds_metadata(inode))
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

/* The kernel holds the page cache's lock here, so one file's entries change on one CPU at a time. */
__noinline int note_dirtier(__u64 mapping, __u64 page, __u32 origin, int was_clean)
{
	struct inode___io *inode = BPF_CORE_READ((struct address_space *)mapping, host);
	struct dirty_file *file = bpf_map_lookup_elem(&io_files, &mapping);
	bool by_journal = in_kernel_thread() && inode_is_device(inode);

	if (!file && origin == ORIGIN_UNKNOWN)
		return 0;
	if (!was_clean && !(file && file->last == origin) && is_redirtying(inode))
		return 0;
	file = get_file(mapping);
	if (!file)
		return 0;

	if (sonde.recording && origin != ORIGIN_UNKNOWN && !in_kernel_thread() &&
	    (was_clean || origin != file->last || !file->path))
		file->path = note_path(mapping, 0);
	file->last = origin;
	file->stamp = 0;
	if (was_clean) {
		/* A checkpoint writes blocks without starting writeback, and only a mark tells them apart. */
		file->first = by_journal ? ORIGIN_UNKNOWN : origin;
		file->epoch = 0;
		file->journalled = false;
	}
	file->journalled |= by_journal;
	if (!file->epoch && file->first == origin)
		return 0;
	if (!file->epoch)
		file->epoch = bpf_get_prandom_u32() | 1;
	if (!mark_folio(mapping, page, origin, file->epoch)) {
		file->first = ORIGIN_UNKNOWN;
		sonde_lose(LOSS_MAP_FULL);
	}
	return 0;
}

static __always_inline int on_dirty(__u64 *ctx)
{
	struct address_space *cache = (struct address_space *)ctx[1];
	__u64 mapping = (__u64)cache, stamp;
	struct dirty_file *file;
	bool was_clean;
	__u32 origin;

	if (!cache)
		return 0;
	/* The kernel marks this folio after the tracepoint. */
	was_clean = !has_unwritten_folios(cache->i_pages.xa_flags);
	file = bpf_map_lookup_elem(&io_files, &mapping);
	stamp = file ? current_stamp() : 0;
	/* Nearly always the same process goes on writing. Now and then its origin is kept from eviction. */
	if (stamp && stamp == file->stamp && !was_clean && ++file->shortcuts % SHORTCUTS_MAX)
		return 0;
	if (!inode_followed(cache->host))
		return 0;

	origin = in_kernel_thread() ? acting_origin(0) : current_origin(note_stack(ctx));
	if (file && !file->epoch && file->first == origin && !was_clean)
		file->stamp = stamp;
	else
		note_dirtier(ADDRESS_ARGUMENT(ctx, 1), ADDRESS_ARGUMENT(ctx, 0), origin, was_clean);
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

/* `marked_only` is for a folio that is not under writeback, and so may not have been dirtied at all. */
static __always_inline __u32 folio_dirtier(const struct dirty_file *file, __u64 mapping, __u64 head,
					   bool marked_only)
{
	if (file->epoch) {
		__u64 index = folio_index(head);
		struct range_key key = { mapping, index >> RANGE_SHIFT };
		struct dirty_range *range = bpf_map_lookup_elem(&io_ranges, &key);

		if (range && range->epoch == file->epoch && range->origins[index % RANGE_PAGES]) {
			range->unwritten = false;
			return range->origins[index % RANGE_PAGES];
		}
	}
	return marked_only ? ORIGIN_UNKNOWN : file->first;
}

static __always_inline __u32 last_writer(__u64 mapping)
{
	struct dirty_file *file = bpf_map_lookup_elem(&io_files, &mapping);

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

/* To write a file back the flusher allocates blocks, reads bitmaps and fills the journal: all for the writer.
 */
SEC("tp_btf/writeback_single_inode_start")
int BPF_PROG(io_flush_begin, struct inode___io *inode)
{
	if (in_kernel_thread() && inode_followed(inode))
		role_begin(&(struct role){ .kind = ROLE_FLUSHER,
					   .origin = last_writer((__u64)inode->i_mapping) });
	return 0;
}
