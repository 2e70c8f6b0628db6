/*
 * Decides a bio's origin as it is submitted, which is the last time that the task behind it can be asked.
 * Merges, splits, requeues and dispatch by another thread all come later, and leave the bio's address alone.
 *
 * Blind where a kernel thread submits for a process with nothing to link them: bios held back by io.max,
 * libaio's fsync, compressed btrfs data, and clones of a flush or discard that device-mapper has queued.
 */
#pragma once

#include "probes/sets/io/journal.bpf.h"
#include "probes/sets/io/unseen.bpf.h"

#define DM_CRYPT_BASE_BIO 8 /* offsetof(struct dm_crypt_io, base_bio) */
#define CACHE_LINE 64
#define BIO_MAX_VECS 256

/* Until a stacked device is used, no bio has a parent to look for. */
bool seen_stacked;

/* ---- The page cache ---- */

__noinline int same_dirtier(int slot)
{
	struct work *work = io_work_at(slot);

	if (!work || !work->cursor.left)
		return 0;
	next_folio(slot);
	if (work->cursor.origin == work->flight.origin && work->cursor.file == work->flight.file)
		return 1;
	work->flight.flags |= FLIGHT_MIXED;
	return 0;
}
DEFINE_LOOP(compare_dirtiers, same_dirtier, 32)

/* Puts the cursor after the first folio of `bio`. */
static __always_inline void first_folio(int slot, struct work *work, __u64 bio)
{
	cursor_start(&work->cursor, (struct bio *)bio);
	work->cursor.left = work->flight.size;
	work->flight.first_vector = work->cursor.vector;
	work->flight.first_offset = work->cursor.offset;
	next_folio(slot);
}

/* After first_folio(). Nearly every bio has one dirtier; the others are taken apart when they complete. */
static __always_inline void charge_dirtiers(int slot, struct work *work)
{
	work->flight.origin = work->cursor.origin;
	work->flight.file = work->cursor.file;
	if (compare_dirtiers(slot))
		work->flight.flags |= FLIGHT_MIXED;
}

/* ---- Stacked devices ---- */

static __always_inline struct io_flight *flight_with_vectors(__u64 vectors, __u64 other_than_disk)
{
	struct io_flight *flight = vectors ? flight_find(vectors) : NULL;

	return flight && flight->vectors == vectors && flight->disk != other_than_disk ? flight : NULL;
}

/* How many bytes of its vectors lie before a clone. */
__noinline __u32 bytes_before(__u64 address)
{
	struct bio *bio = (struct bio *)address;
	struct bio_vec *vector = BPF_CORE_READ(bio, bi_io_vec);
	struct cursor cursor;

	cursor_start(&cursor, bio);
	for (int i = 0; i < BIO_MAX_VECS && (__u64)vector < cursor.vector; i++) {
		cursor.offset += BPF_CORE_READ(vector, bv_len);
		vector = (void *)vector + bpf_core_type_size(struct bio_vec);
	}
	return cursor.offset;
}

/* Points a flight at its part of the folios of a mixed bio, of which `clone` is a clone. */
static __always_inline void inherit_folios(struct work *work, const struct io_flight *above, __u64 clone)
{
	struct io_flight *flight = &work->flight;

	flight->flags |= above->flags & (FLIGHT_MIXED | FLIGHT_COPY);
	if (above->flags & FLIGHT_COPY) {
		flight->first_vector = above->first_vector;
		flight->first_offset = above->first_offset;
		flight->first_skip = above->first_skip + bytes_before(clone);
	} else {
		cursor_start(&work->cursor, (struct bio *)clone);
		flight->first_vector = work->cursor.vector;
		flight->first_offset = work->cursor.offset;
	}
}

/* Takes the origin from the bio on the device above, if there is one. */
__noinline int inherit(int slot, __u64 clone, __u32 flags)
{
	struct work *work = io_work_at(slot);
	struct io_flight *above, *flight;

	if (!work)
		return 0;
	flight = &work->flight;
	if (BPF_CORE_READ((struct bio *)clone, bi_flags) & BIO_CLONED) {
		above = flight_with_vectors(flight->vectors, flight->disk);
		if (!above)
			return 0;
		/* The vectors have their alias already. */
		flight->flags &= ~FLIGHT_ALIASED;
	} else if ((flags & REQ_OP_MASK) != REQ_OP_WRITE) {
		return 0;
	} else {
		/* dm-crypt writes from pages of its own. Any other bi_private leads to no bio in flight. */
		clone = word_at((__u64)BPF_CORE_READ((struct bio *)clone, bi_private) + DM_CRYPT_BASE_BIO);
		above = flight_with_vectors((__u64)BPF_CORE_READ((struct bio *)clone, bi_io_vec),
					    flight->disk);
		if (!above)
			return 0;
		flight->flags |= FLIGHT_COPY;
	}
	flight->origin = above->origin;
	flight->file = above->file;
	flight->cause = above->cause;
	flight->caller = above->caller;
	if (above->flags & FLIGHT_MIXED)
		inherit_folios(work, above, clone);
	return 1;
}

/* ---- Files ---- */

/*
 * The file, if this is a direct I/O. The state of the I/O starts with its kiocb, and that with the file. The
 * state is bi_private, or where there is one bio only, the cache line before it.
 */
static __always_inline struct file___io *guess_direct_file(__u64 bio, __u64 private)
{
	return (struct file___io *)word_at(word_at(private ?: bio - CACHE_LINE));
}

/* The same, or NULL if it is not. */
static __always_inline struct file *direct_file(__u64 bio, __u64 disk)
{
	struct file___io *file = guess_direct_file(bio, (__u64)BPF_CORE_READ((struct bio *)bio, bi_private));
	struct inode___io *inode = cache_inode((__u64)BPF_CORE_READ(file, f_mapping));

	if (inode && (inode_is_device(inode) || (__u64)BPF_CORE_READ(inode, i_sb, s_bdev, bd_disk) == disk))
		return (struct file *)file;
	return NULL;
}

/* The descriptor that the current call names, if it is one of those that take one first, or else -1. */
static __always_inline int called_descriptor(void)
{
	switch (current_syscall()) {
	case SYSCALL_READ:
	case SYSCALL_WRITE:
	case SYSCALL_PREAD:
	case SYSCALL_PWRITE:
	case SYSCALL_READV:
	case SYSCALL_WRITEV:
	case SYSCALL_PREADV:
	case SYSCALL_PWRITEV:
	case SYSCALL_PREADV2:
	case SYSCALL_PWRITEV2:
	case SYSCALL_FSYNC:
	case SYSCALL_FDATASYNC:
	case SYSCALL_FALLOCATE:
		return current_first_argument();
	default:
		return -1;
	}
}

/* A folio that is being read into the cache, unlike the buffer of a direct read. */
static __always_inline bool is_being_filled(__u64 page_flags)
{
	return (page_flags & (PAGE_FLAG(locked) | PAGE_FLAG(uptodate))) == PAGE_FLAG(locked);
}

/* The path of the file that the current task reads, or writes past the cache. */
__noinline __u64 name_own_io(int slot, __u64 bio, __u32 flags)
{
	struct work *work = io_work_at(slot);
	struct file *file;

	if (!work)
		return 0;
	if ((flags & REQ_OP_MASK) == REQ_OP_READ) {
		first_folio(slot, work, bio);
		if (is_being_filled(work->cursor.flags) && cache_inode(work->cursor.mapping))
			return name_file(work->cursor.mapping, 0, work->flight.size);
	}
	file = direct_file(bio, work->flight.disk);
	if (file)
		return name_file((__u64)BPF_CORE_READ((struct file___io *)file, f_mapping), 0,
				 work->flight.size);
	file = current_file(called_descriptor());
	return file ? name_file((__u64)BPF_CORE_READ((struct file___io *)file, f_mapping), (__u64)file,
				work->flight.size)
		    : 0;
}

/* guess_direct_file(), and that file's page cache. A list head stands for any struct that starts with a
 * pointer. */
static __always_inline __u64 guess_direct_cache(struct work *work, __u64 bio, __u64 private, bool typed)
{
	if (!typed)
		return (__u64)BPF_CORE_READ(guess_direct_file(bio, private), f_mapping);
	return address_of(work, TYPED(struct file___io,
				      TYPED(struct list_head, private ?: bio - CACHE_LINE)->next->next)
					->f_mapping);
}

/* The page cache of that descriptor's file, or 0, by plain loads. */
static __always_inline __u64 called_cache(struct work *work)
{
	struct fdtable *table = bpf_get_current_task_btf()->files->fdt;
	__u32 descriptor = called_descriptor();

	if (descriptor >= table->max_fds)
		return 0;
	return address_of(
		work, TYPED(struct file___io,
			    TYPED(struct list_head, address_of(work, table->fd) + 8ULL * descriptor)->next)
			      ->f_mapping);
}

/*
 * A short cut past name_own_io(), for the summary. Where it looks only for a file that has its name it needs
 * no checks, since a wrong guess gives an id that no file has.
 */
static __always_inline __u64 own_file(int slot, struct work *work, struct bio *bio, __u64 address, bool typed)
{
	__u64 mapping, id;

	if (!bio->bi_iter.bi_size)
		return 0;
	if ((bio->bi_opf & REQ_OP_MASK) == REQ_OP_READ &&
	    is_being_filled(*(__u64 *)bio->bi_io_vec->bv_page)) {
		mapping = address_of(work, bio->bi_io_vec->bv_page);
		mapping = typed ? address_of(work, TYPED(struct page, mapping)->mapping)
				: folio_mapping(mapping);
		id = inode_id(mapping, typed);
		if (has_fresh_name(id))
			return id;
		if (cache_inode(mapping))
			return name_inode(mapping, 0, work->flight.size);
	} else {
		mapping = guess_direct_cache(work, address, address_of(work, bio->bi_private), typed);
		/* A call that waits for its one bio leaves no such state. */
		if (!mapping && typed)
			mapping = called_cache(work);
		id = inode_id(mapping, typed);
		if (has_fresh_name(id))
			return id;
	}
	return name_own_io(slot, address, bio->bi_opf);
}

/* The extents of an asynchronous write are converted on a kernel thread, which will ask who wrote last. */
__noinline int note_direct_writer(__u64 bio, __u64 disk, __u32 origin)
{
	struct file___io *open_file = (struct file___io *)direct_file(bio, disk);
	__u64 mapping = open_file ? (__u64)BPF_CORE_READ(open_file, f_mapping) : 0;
	struct dirty_file *file;

	if (!mapping)
		return 0;
	/* A writer that is not reported needs no entry, but must not pass for the one before. */
	if (origin != ORIGIN_UNKNOWN)
		claim_file(mapping);
	file = file_find(&mapping);
	if (file) {
		file->last = origin;
		file->used_s = clock_s;
	}
	return 0;
}

/* ---- Writes that are not direct ---- */

/* XFS's log and buffers are memory of its own. Returns whether this write is one of them. */
static __always_inline bool charge_xfs(struct io_flight *flight, struct bio *bio, __u32 flags)
{
	__u64 log = xfs_log_of_bio(bio);

	if (flags & REQ_IDLE) {
		flight->origin = xfs_log_origin(log, flight->size);
		flight->cause = IO_JOURNAL;
		/* The first write that is seen may hold what came before, whoever submits it. */
		if (flight->origin == ORIGIN_NONE)
			flight->origin = ORIGIN_UNKNOWN;
		return true;
	}
	flight->cause = IO_METADATA;
	flight->origin = xfs_buffer_origin((__u64)BPF_CORE_READ(bio, bi_private));
	if (flight->origin == ORIGIN_NONE && in_kernel_thread() && !current_role())
		flight->origin = xfs_recent_origin(log);
	pool_spend(log, XFS_RECENT, flight->size / XFS_METADATA_FOR_EACH_LOGGED);
	return flight->origin != ORIGIN_NONE;
}

/*
 * Whether a write of a folio that is not under writeback is for its dirtier all the same, as when ext4 makes
 * room in its journal. With no journal, a process writes blocks in that way for its own fsync(); the folio
 * stays dirty, so its first dirtier may have had no part in them.
 */
static __always_inline bool is_checkpoint(const struct cursor *cursor, __u32 flags)
{
	if (!(cursor->flags & PAGE_FLAG(dirty)))
		return false;
	if (cursor->file_flags & (FILE_COMMITTED | FILE_DATA_JOURNALLED))
		return true;
	return flags & REQ_META && (!(cursor->file_flags & FILE_DEVICE) || in_kernel_thread());
}

/* Returns whether the write is of something that others dirtied, and then charges them. */
__noinline int charge_dirtied(int slot, __u64 bio, __u32 flags)
{
	struct work *work = io_work_at(slot);
	struct role *role = current_role();
	struct inode___io *inode;
	bool written_back;

	if (!work)
		return 0;
	first_folio(slot, work, bio);
	inode = cache_inode(work->cursor.mapping);
	written_back = inode && work->cursor.flags & PAGE_FLAG(writeback);

	/* A commit writes files' data too. Its own blocks borrow the pages of the metadata that they log. */
	if (role && role->kind == ROLE_COMMITTER && (!written_back || inode_is_device(inode)))
		return 0;
	if (written_back || (inode && is_checkpoint(&work->cursor, flags))) {
		/* ext4 does not flag all of its blocks, and may flag journalled data. */
		bool metadata = (flags & REQ_META || work->cursor.file_flags & FILE_METADATA) &&
				(inode_is_device(inode) || BPF_CORE_READ(inode, i_sb, s_magic) != EXT4_MAGIC);

		work->flight.cause = metadata ? IO_METADATA : IO_WRITEBACK;
		btrfs_note_write((__u64)inode, work->cursor.origin, work->flight.size);
		charge_dirtiers(slot, work);
		return 1;
	}
	return !inode && flags & REQ_META && charge_xfs(&work->flight, (struct bio *)bio, flags);
}

/* ---- All the rest ---- */

static __always_inline enum io_cause own_cause(struct bio *bio, __u32 flags)
{
	struct role *role = current_role();

	if (flags & REQ_SWAP)
		return IO_SWAP;
	if (role && role->kind == ROLE_COMMITTER)
		return IO_JOURNAL;
	if (role || flags & REQ_META)
		return IO_METADATA;
	if ((flags & REQ_OP_MASK) == REQ_OP_READ) {
		/* Reads from swap have no flag. The buffer of a direct read is such memory too, but up to
		 * date. */
		__u64 page = *(__u64 *)bio->bi_io_vec->bv_page;

		if ((page & (PAGE_FLAG(swapbacked) | PAGE_FLAG(uptodate))) == PAGE_FLAG(swapbacked))
			return IO_SWAP;
	}
	return IO_FOREGROUND;
}

static __always_inline void charge(void *ctx, int slot, struct work *work, struct bio *bio, __u64 address,
				   bool typed)
{
	struct io_flight *flight = &work->flight;
	__u32 flags = bio->bi_opf;
	bool writes = (flags & REQ_OP_MASK) == REQ_OP_WRITE && flight->size;

	if (seen_stacked && inherit(slot, address, flags))
		return;
	if (writes && !is_direct_write(flags) && !(flags & REQ_SWAP) && charge_dirtied(slot, address, flags))
		return;

	flight->origin = acting_origin(note_stack(ctx));
	flight->cause = own_cause(bio, flags);
	if ((flags & (REQ_OP_MASK | REQ_META)) == (REQ_OP_READ | REQ_META)) {
		first_folio(slot, work, address);
		flight->origin = btrfs_tree_reader(work->cursor.mapping, flight->origin);
	}
	if (flight->cause != IO_FOREGROUND)
		return;
	if (writes)
		note_direct_writer(address, flight->disk, flight->origin);
	if (files_wanted() && flight->origin != ORIGIN_UNKNOWN)
		flight->file = config.summary ? own_file(slot, work, bio, address, typed)
					      : name_own_io(slot, address, flags);
}

static __always_inline int on_queue(void *ctx, struct bio *bio, bool typed)
{
	struct gendisk *disk = bio_disk(bio);
	struct io_flight *flight, *entry;
	struct work *work;
	__u64 address;
	int slot;

	if (!disk_followed(disk))
		return 0;
	slot = io_work_claim();
	work = io_work_at(slot);
	if (!work)
		return 0;

	flight = &work->flight;
	*flight = (struct io_flight){
		.disk = (__u64)disk,
		.vectors = (__u64)bio->bi_io_vec,
		.sector = bio->bi_iter.bi_sector,
		.size = bio->bi_iter.bi_size,
		.remaining = bio->bi_iter.bi_size,
		.caller = in_kernel_thread() ? 0 : current_process(),
		.requests = 1,
		.name_hash = name_hash((const __u64 *)disk->disk_name),
		.op = classify(bio->bi_opf, bio->bi_iter.bi_size),
		.generation = flight_generation(),
	};
	if (bpf_core_field_exists(bio->bi_bdev))
		flight->partition = bdev_partition(bio->bi_bdev);
	if (bpf_core_field_exists(bio->bi_blkg) && bio->bi_blkg)
		flight->flags = FLIGHT_HAS_CGROUP;
	if (sonde.recording)
		sonde_current_comm(flight->submitter);
	if (disk_takes_bios(disk)) {
		flight->flags |= FLIGHT_STACKED | (flight->vectors ? FLIGHT_ALIASED : 0);
		seen_stacked = true;
	}
	address = address_of(work, bio);
	charge(ctx, slot, work, bio, address, typed);

	flight->start_ns = bpf_ktime_get_ns();
	entry = flight_entry(address, flight->generation);
	report_if_unseen(address, entry);
	if (flight->flags & FLIGHT_ALIASED)
		flight_keep(flight->vectors, flight_entry(flight->vectors, flight->generation), flight);
	if (disk_takes_bios(disk) && bio_ends_unseen(bio))
		report_now(slot, work, disk, bio->bi_opf);
	else
		flight_keep(address, entry, flight);
	io_work_release(slot);
	return 0;
}

SEC("tp_btf/block_bio_queue")
int io_queue(__u64 *ctx)
{
	return on_queue(ctx, (struct bio *)ctx[0], false);
}

SEC("tp_btf/block_bio_queue")
int io_queue_typed(__u64 *ctx)
{
	return on_queue(ctx, (struct bio *)ctx[0], true);
}

/* Until 5.11 the queue came first. */
SEC("tp_btf/block_bio_queue")
int io_queue_5_10(__u64 *ctx)
{
	return on_queue(ctx, (struct bio *)ctx[1], false);
}
