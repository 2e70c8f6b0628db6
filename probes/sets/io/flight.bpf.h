/* What submission and completion share: the table of bios in flight, and a cursor over a bio's folios. */
#pragma once

#include "probes/sets/io/dirty.bpf.h"

/* By flight_key() of the address of the bio. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u64);
	__type(value, struct io_flight);
} io_flights SEC(".maps");

#include "probes/sets/io/flight_table.bpf.h"

struct cursor {
	__u64 vector;
	__u32 offset; /* in the vector */
	__u32 skip;   /* bytes to pass over first */
	__u32 left;   /* bytes after those */
	/* Of the folio that next_folio() took. */
	__u32 origin;
	__u64 file;
	__u64 mapping;
	__u64 flags;
	__u8 file_flags;
};

/* Global functions take only numbers, so whatever they share is here. */
struct work {
	struct io_flight flight;
	struct cursor cursor;
	__u64 address;
	/* The rest is for completion. */
	__u64 bio; /* the next one */
	__u64 disk;
	__u64 start_ns; /* of the request */
	__u64 sector;	/* of the next piece */
	__u32 left;	/* bytes that are not yet in a piece */
	__u32 piece_origin;
	__u32 piece_caller;
	__u32 piece_cause;
	__u8 muted;
	__u8 leads;		    /* the next bio is the first of a request that has ended */
	__u8 by_hand;		    /* the event is left in `handed_event`, not in the ring */
	struct io_completion event; /* the piece that is being put together */
};

SONDE_SCRATCH(io_work, struct work, 4)

/* A global function takes no typed pointer, and the verifier forgets the type of one that was in a map. */
static __always_inline __u64 address_of(struct work *work, const void *pointer)
{
	volatile __u64 *address = &work->address;

	*address = (__u64)pointer;
	return *address;
}

static __always_inline void cursor_start(struct cursor *cursor, struct bio *bio)
{
	struct bvec_iter *position = __builtin_preserve_access_index(&bio->bi_iter);

	cursor->vector = (__u64)BPF_CORE_READ(bio, bi_io_vec) +
			 (__u64)BPF_CORE_READ(position, bi_idx) * bpf_core_type_size(struct bio_vec);
	cursor->offset = bpf_core_field_exists(position->bi_offset) ? BPF_CORE_READ(position, bi_offset)
								    : BPF_CORE_READ(position, bi_bvec_done);
	cursor->skip = 0;
}

static __always_inline void cursor_advance(struct cursor *cursor, __u32 bytes, __u32 vector_size)
{
	cursor->offset += bytes;
	if (cursor->offset >= vector_size) {
		cursor->vector += bpf_core_type_size(struct bio_vec);
		cursor->offset = 0;
	}
}

/*
 * Moves past one folio, or as much of it as the vector and the cursor hold, and notes who dirtied it.
 * Returns its bytes, which are 0 while it skips. A vector can span folios of several files.
 */
__noinline __u32 next_folio(int slot)
{
	struct work *work = io_work_at(slot);
	__u32 page_size = bpf_core_type_size(struct page), size, bytes;
	struct folio_position folio;
	struct dirty_file *file;
	struct cursor *cursor;
	struct bio_vec *vector;
	__u64 page, at, room;

	if (!work)
		return 0;
	cursor = &work->cursor;
	vector = (struct bio_vec *)cursor->vector;
	size = BPF_CORE_READ(vector, bv_len);
	bytes = size - cursor->offset;
	if (cursor->skip) {
		bytes = bytes < cursor->skip ? bytes : cursor->skip;
		cursor->skip -= bytes;
		cursor_advance(cursor, bytes, size);
		return 0;
	}

	at = (__u64)BPF_CORE_READ(vector, bv_offset) + cursor->offset;
	page = (__u64)BPF_CORE_READ(vector, bv_page) + (at >> config.page_shift) * page_size;
	folio_find(page, &folio);
	room = (((1ULL << folio.order) - (page - folio.head) / page_size) << config.page_shift) -
	       (at & ((1ULL << config.page_shift) - 1));
	bytes = bytes < room ? bytes : room;
	bytes = bytes < cursor->left ? bytes : cursor->left;
	cursor->left -= bytes;
	cursor_advance(cursor, bytes, size);

	cursor->flags = folio.flags;
	cursor->mapping = folio_mapping(folio.head);
	cursor->origin = ORIGIN_UNKNOWN;
	cursor->file = cursor->file_flags = 0;
	if (!(folio.flags & (PAGE_FLAG(writeback) | PAGE_FLAG(dirty))))
		return bytes;
	file = file_find(&cursor->mapping);
	if (file) {
		cursor->origin = folio_dirtier(file, cursor->mapping, &folio);
		cursor->file = file->path;
		cursor->file_flags = file->flags;
	}
	return bytes;
}

/* O_DIRECT marks its writes idle. So do the journals, but those say that they are metadata. */
static __always_inline bool is_direct_write(__u32 flags)
{
	return (flags & (REQ_IDLE | REQ_META)) == REQ_IDLE;
}
