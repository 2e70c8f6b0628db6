/* Tells user space (review.h) which entries are still needed, and removes the others from the overflows. */
#pragma once

#include "probes/sets/io/dirty.bpf.h"

/* Whatever changed this recently may be in use on another CPU, or by a direct write that is under way. */
#define RECENT_S 2

struct io_review review;

__noinline int review_file(__u64 mapping)
{
	const struct dirty_file *file = file_find(&mapping);

	if (file && (file_age_s(file) < RECENT_S || may_be_in_journal(file) || cache_is_dirty(mapping)))
		return true;
	overflow_delete(&io_more_files, IO_FILES, &mapping);
	return false;
}

__noinline int review_range(__u64 mapping, __u64 number)
{
	struct range_key key = { mapping, number };

	if (range_is_needed(mapping, number))
		return true;
	overflow_delete(&io_more_ranges, IO_RANGES, &key);
	return false;
}

/* User space asks only about those that it found in no table. One may have been put there since it looked. */
__noinline int review_origin(__u32 id)
{
	const struct origin_entry *entry = overflow_find(&io_more_origins, IO_ORIGINS, &id);

	if (entry && (__s32)(review.started_s - entry->used_s) < RECENT_S)
		return true;
	overflow_delete(&io_more_origins, IO_ORIGINS, &id);
	return false;
}

__noinline int review_entry(__u64 index)
{
	const struct range_key *key;

	if (index >= IO_REVIEW_BATCH)
		return 0;
	key = &review.keys[index];
	if (review.table == IO_FILES)
		review.needed[index] = review_file(key->mapping);
	else if (review.table == IO_RANGES)
		review.needed[index] = review_range(key->mapping, key->number);
	else
		review.needed[index] = review_origin(key->mapping);
	return 0;
}

SEC("raw_tp")
int io_review(void *ctx __attribute__((unused)))
{
	for (__u32 i = 0; i < IO_REVIEW_BATCH && i < review.count; i++)
		review_entry(i);
	return 0;
}
