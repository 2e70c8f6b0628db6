/*
 * The tables of dirty files and ranges. No tracepoint tells when a file is clean or gone, so entries stay
 * until their room is needed, and then the page cache is asked. A new entry takes, in this order: free room
 * in the main map; that of an old entry there that is no longer needed; room in the overflow; and that of an
 * entry that is needed, which is a loss. An LRU map would drop entries unseen, so each main map has a queue
 * of its keys.
 */
#pragma once

#include "probes/sets/io/overflow.bpf.h"

/* How many of the oldest entries are looked at before the overflow is used, and before one is given up. */
#define EARLY_TRIES 2
#define EVICTION_TRIES 8
/* Twelve times ext4's usual time to a commit. */
#define DATA_IN_JOURNAL_S 60
/* The kernel tags a folio as dirty just after it has been marked here. */
#define MARK_GRACE_JIFFIES 2
#define E2BIG 7

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u64);
	__type(value, struct dirty_file);
} io_files SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, 1);
	__uint(value_size, sizeof(__u64));
} io_file_queue SEC(".maps");

DEFINE_OVERFLOW(io_more_files, __u64, struct dirty_file);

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

DEFINE_OVERFLOW(io_more_ranges, struct range_key, struct dirty_range);

__s64 main_entries[IO_GROWING_TABLES];

static const struct dirty_range empty_range;

static __always_inline struct dirty_file *file_find(const __u64 *mapping)
{
	return bpf_map_lookup_elem(&io_files, mapping) ?: overflow_find(&io_more_files, IO_FILES, mapping);
}

static __always_inline struct dirty_range *range_find(const struct range_key *key)
{
	return bpf_map_lookup_elem(&io_ranges, key) ?: overflow_find(&io_more_ranges, IO_RANGES, key);
}

/* ---- What is still needed ---- */

static __always_inline __u16 file_age_s(const struct dirty_file *file)
{
	return clock_s - file->used_s;
}

static __always_inline bool may_be_in_journal(const struct dirty_file *file)
{
	return file->flags & FILE_DATA_JOURNALLED && file_age_s(file) < DATA_IN_JOURNAL_S;
}

/* The inode may have been freed. */
__noinline int cache_is_dirty(__u64 mapping)
{
	return has_unwritten_folios(BPF_CORE_READ((struct address_space *)mapping, i_pages.xa_flags)) &&
	       cache_inode(mapping);
}

__noinline int range_is_needed(__u64 mapping, __u64 number)
{
	struct range_key key = { mapping, number };
	const struct dirty_range *range = range_find(&key);
	const struct dirty_file *file;
	__u32 epoch, marked;

	if (!range)
		return false;
	epoch = range->epoch;
	marked = range->marked;
	file = file_find(&key.mapping);
	if (!file || file->epoch != epoch)
		return false;
	return may_be_in_journal(file) || (__u32)bpf_jiffies64() - marked < MARK_GRACE_JIFFIES ||
	       (cache_is_dirty(mapping) && pages_are_dirty(mapping, number << RANGE_SHIFT, ~0U, true));
}

/* ---- Making room ---- */

static __always_inline void main_delete(void *map, enum io_table table, const void *key)
{
	if (!bpf_map_delete_elem(map, key))
		sonde_add(&main_entries[table], -1);
}

/* Adds an entry, and its key to the queue, or neither. Returns false if the map is full. */
static __always_inline bool main_add(void *map, void *queue, enum io_table table, const void *key,
				     const void *value)
{
	int error = bpf_map_update_elem(map, key, value, BPF_NOEXIST);

	if (error)
		return error != -E2BIG;
	sonde_add(&main_entries[table], 1);
	if (bpf_map_push_elem(queue, key, 0))
		main_delete(map, table, key);
	return true;
}

/* These two evict the oldest entry and return true, unless they are `sparing` and it is needed. */
__noinline int evict_file(int sparing)
{
	const struct dirty_file *file;
	__u64 mapping;

	if (bpf_map_pop_elem(&io_file_queue, &mapping))
		return false;
	file = bpf_map_lookup_elem(&io_files, &mapping);
	if (file && (may_be_in_journal(file) || cache_is_dirty(mapping))) {
		if (sparing && !bpf_map_push_elem(&io_file_queue, &mapping, 0))
			return false;
		table_lose(IO_FILES);
	}
	main_delete(&io_files, IO_FILES, &mapping);
	return true;
}

__noinline int evict_range(int sparing)
{
	struct dirty_file *file;
	struct range_key key;

	if (bpf_map_pop_elem(&io_range_queue, &key))
		return false;
	if (range_is_needed(key.mapping, key.number)) {
		if (sparing && !bpf_map_push_elem(&io_range_queue, &key, 0))
			return false;
		/* Its folios would now pass for the first writer's. */
		file = file_find(&key.mapping);
		if (file)
			file->first = ORIGIN_UNKNOWN;
		table_lose(IO_RANGES);
	}
	main_delete(&io_ranges, IO_RANGES, &key);
	return true;
}

static __always_inline bool main_is_full(enum io_table table)
{
	return main_entries[table] >= config.main_entries[table];
}

/*
 * The main map is a little larger than main_is_full() has it. That reserve is for when the overflow has room
 * but no memory at hand, as the kernel's allocator cannot restock while interrupts are off.
 */
static __always_inline void table_add(void *map, void *queue, void *more, enum io_table table,
				      int (*evict)(int sparing), const void *key, const void *value)
{
	for (int i = 0; i < EARLY_TRIES && main_is_full(table); i++)
		evict(true);
	if ((main_is_full(table) && overflow_add(more, table, key, value)) ||
	    main_add(map, queue, table, key, value))
		return;
	for (int i = 1; i <= EVICTION_TRIES; i++)
		if (evict(i < EVICTION_TRIES))
			break;
	main_add(map, queue, table, key, value);
}

__noinline int add_file(__u64 mapping)
{
	struct dirty_file file = { .first = ORIGIN_UNKNOWN, .last = ORIGIN_UNKNOWN, .used_s = clock_s };

	table_add(&io_files, &io_file_queue, &io_more_files, IO_FILES, evict_file, &mapping, &file);
	return 0;
}

__noinline int add_range(__u64 mapping, __u64 number)
{
	struct range_key key = { mapping, number };

	table_add(&io_ranges, &io_range_queue, &io_more_ranges, IO_RANGES, evict_range, &key, &empty_range);
	return 0;
}
