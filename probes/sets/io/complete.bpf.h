/*
 * Reports bytes where /proc/diskstats counts them: as a request completes, or on a stacked device, a bio.
 * A request is cut into pieces that each have one origin and file. Bytes whose bio is not in the table are
 * still reported, as unknown, so the totals do not depend on the tables.
 *
 * This runs in interrupts and on other people's threads, so nothing here may ask about the current task.
 */
#pragma once

#include "probes/sets/io/flight.bpf.h"

/* For an event that user space has asked for, and takes as soon as the program returns. */
struct io_completion handed_event;

static __always_inline enum io_op classify(__u32 flags, __u32 bytes)
{
	__u32 op = flags & REQ_OP_MASK;

	if (op == REQ_OP_DISCARD)
		return IO_DISCARD;
	if (!bytes)
		return op == REQ_OP_WRITE && flags & REQ_PREFLUSH ? IO_FLUSH : IO_OTHER;
	/* As the kernel has it, every odd operation writes: zeroes and secure erase too. */
	return op & 1 ? IO_WRITE : op == REQ_OP_READ ? IO_READ : IO_OTHER;
}

static __always_inline bool piece_wanted(const struct io_completion *event)
{
	if (sonde.filter.slower_ns &&
	    (!(event->header.flags & IO_HAS_DURATION) || event->duration_ns < sonde.filter.slower_ns))
		return false;
	return !config.by_sector || (event->bytes && event->sector <= config.last_sector &&
				     event->sector + (event->bytes >> SECTOR_SHIFT) > config.first_sector);
}

__noinline int send_piece(int slot)
{
	struct work *work = io_work_at(slot);
	struct origin_entry *entry = NULL;
	struct io_completion *event;

	if (!work || work->piece_origin == ORIGIN_NONE)
		return 0;
	event = &work->event;
	if (work->piece_origin != ORIGIN_UNKNOWN) {
		entry = origin_find(&work->piece_origin);
		if (!entry)
			table_lose(IO_ORIGINS);
	}
	work->piece_origin = ORIGIN_NONE;
	if (work->muted || (!entry && origins_limited()) || !piece_wanted(event))
		return 0;

	event->header.cause = work->piece_cause;
	if (entry) {
		event->origin = entry->origin;
		event->header.flags |= IO_HAS_ORIGIN;
		if (work->piece_cause == IO_WRITEBACK && entry->process == work->piece_caller)
			event->header.cause = IO_FOREGROUND;
	} else {
		event->header.flags &= ~IO_HAS_ORIGIN;
		/* kswapd swaps for nobody in particular, and that it is swap is still worth knowing. */
		if (work->piece_cause != IO_SWAP)
			event->header.cause = IO_UNKNOWN;
	}
	if (work->by_hand)
		handed_event = *event;
	else
		sonde_submit(event, sonde_wants_record(event->header.status, event->duration_ns)
					    ? sizeof(*event)
					    : IO_COMPLETION_BRIEF);
	event->header.flags &= ~IO_FIRST_PIECE;
	return 0;
}

/* Adds bytes of work->flight to the current piece, or starts another. */
__noinline int add_to_piece(int slot, __u32 bytes, __u32 origin, __u64 file)
{
	struct work *work = io_work_at(slot);
	struct io_completion *event;
	struct io_flight *flight;

	if (!work)
		return 0;
	event = &work->event;
	flight = &work->flight;
	if (origin != work->piece_origin || file != event->file || flight->cause != work->piece_cause ||
	    flight->caller != work->piece_caller ||
	    work->sector != event->sector + (event->bytes >> SECTOR_SHIFT)) {
		if (work->piece_origin != ORIGIN_NONE)
			send_piece(slot);
		work->piece_origin = origin;
		work->piece_cause = flight->cause;
		work->piece_caller = flight->caller;
		event->file = file;
		event->sector = work->sector;
		event->bytes = 0;
		event->duration_ns = 0;
		event->header.flags &= ~IO_HAS_DURATION;
		if (flight->start_ns && flight->start_ns <= event->header.time_ns) {
			event->duration_ns = event->header.time_ns - flight->start_ns;
			event->header.flags |= IO_HAS_DURATION;
		}
		if (sonde.recording)
			__builtin_memcpy(event->submitter, flight->submitter, COMM_SIZE);
	}
	event->bytes += bytes;
	work->sector += bytes >> SECTOR_SHIFT;
	work->left -= bytes;
	return 0;
}

/* An entry is left behind if its completion was skipped, and the address comes round again: so check it. */
static __always_inline struct io_flight *flight_holding(__u64 key, __u64 vectors, __u64 disk, __u64 sector)
{
	struct io_flight *flight = flight_find(key);

	if (!flight || flight->vectors != vectors)
		return NULL;
	/* md and NVMe multipath send the same bio on to another disk. */
	if (flight->disk != disk)
		return vectors && !(flight->flags & FLIGHT_MIXED) ? flight : NULL;
	return sector - flight->sector <= flight->size >> SECTOR_SHIFT ? flight : NULL;
}

/* Reports `bytes` of work->flight from work->sector on, or sets the cursor for next_piece() to do so. */
static __always_inline void take_flight(int slot, struct work *work, __u32 bytes)
{
	struct io_flight *flight = &work->flight;

	if (!(flight->flags & FLIGHT_MIXED)) {
		add_to_piece(slot, bytes, flight->origin, flight->file);
		return;
	}
	work->cursor.vector = flight->first_vector;
	work->cursor.offset = flight->first_offset;
	work->cursor.skip = flight->first_skip + ((work->sector - flight->sector) << SECTOR_SHIFT);
	work->cursor.left = bytes;
}

/* For a bio whose submission was not seen. If it writes the page cache, its folios still tell who dirtied
 * them. */
__noinline int take_stray(int slot, __u64 address, __u32 bytes)
{
	struct work *work = io_work_at(slot);
	struct bio *bio = (struct bio *)address;
	__u32 flags = BPF_CORE_READ(bio, bi_opf);

	if (!work)
		return 0;
	work->flight = (struct io_flight){ .start_ns = work->start_ns, .origin = ORIGIN_UNKNOWN };
	if ((flags & REQ_OP_MASK) == REQ_OP_WRITE && bytes && !(flags & (REQ_IDLE | REQ_META))) {
		work->flight.cause = IO_WRITEBACK;
		cursor_start(&work->cursor, bio);
		work->cursor.left = bytes;
	} else {
		add_to_piece(slot, bytes, ORIGIN_UNKNOWN, 0);
	}
	return 0;
}

/* Takes a request's bio, or as much of it as has completed. */
__noinline int take_bio(int slot, __u64 vectors, __u64 sector, __u32 bytes)
{
	struct work *work = io_work_at(slot);
	struct io_flight *flight;
	struct bio *bio;
	__u64 key;

	if (!work)
		return 0;
	key = work->bio;
	bio = (struct bio *)key;
	work->sector = sector;
	if (bytes < work->left)
		work->bio = (__u64)BPF_CORE_READ(bio, bi_next);
	else
		bytes = work->left;

	flight = flight_holding(key, vectors, work->disk, sector);
	if (!flight) {
		/* The front of a split is never queued. It is chained to the bio that was. */
		key = (__u64)BPF_CORE_READ(bio, bi_private);
		flight = flight_holding(key, vectors, work->disk, sector);
	}
	if (!flight) {
		/* A zoned disk moves a bio after its submission. Its entry must not pass for an unseen one
		 * later. */
		flight = flight_find((__u64)bio);
		if (flight && flight->vectors == vectors && flight->disk == work->disk &&
		    flight->size == bytes)
			flight_forget((__u64)bio, flight);
		return take_stray(slot, (__u64)bio, bytes);
	}
	work->flight = *flight;
	/* The parts of a split can complete on several CPUs at once. */
	if (bytes != flight->size) {
		sonde_add(&flight->remaining, -bytes);
		sonde_add(&flight->requests, -work->leads);
	}
	if (bytes == flight->size || *(volatile __s32 *)&flight->remaining <= 0)
		flight_forget(key, flight);
	take_flight(slot, work, bytes);
	return 0;
}

/* Takes the next folio of a mixed bio, or else the next bio of the request. */
__noinline int next_piece(int slot)
{
	struct work *work = io_work_at(slot);
	struct bio *bio;
	__u32 bytes;

	if (!work || !work->left)
		return 0;
	if (work->cursor.left) {
		bytes = next_folio(slot);
		if (bytes)
			add_to_piece(slot, bytes, work->cursor.origin, work->cursor.file);
		return 1;
	}
	bio = (struct bio *)work->bio;
	if (!bio)
		return 0;
	work->leads = false;
	take_bio(slot, (__u64)BPF_CORE_READ(bio, bi_io_vec), BPF_CORE_READ(bio, bi_iter.bi_sector),
		 BPF_CORE_READ(bio, bi_iter.bi_size));
	return 1;
}
DEFINE_LOOP(take_pieces, next_piece, 128)

/* Takes what is left, and sends the last piece. */
static __always_inline void finish(int slot, struct work *work)
{
	if (work->left)
		take_pieces(slot);
	if (work->left)
		add_to_piece(slot, work->left, ORIGIN_UNKNOWN, 0);
	send_piece(slot);
}

/* Returns whether this completion is to be reported. Even if not, its bios must leave the table. */
static __always_inline bool begin_named(struct work *work, __u64 disk, const __u64 *name, __u32 partition,
					int status)
{
	struct io_completion *event = &work->event;
	__u64 *device = (__u64 *)event->device;
	__u32 watch = 0;

	work->disk = disk;
	work->leads = work->by_hand = false;
	work->piece_origin = ORIGIN_NONE;
	work->cursor.left = 0;
	work->bio = work->start_ns = 0;
	event->header = (struct io_header){ .time_ns = bpf_ktime_get_ns(),
					    .flags = IO_FIRST_PIECE,
					    .status = status };
	if (config.watch_count) {
		watch = find_watch(name[0], name[1], name[2], name[3], partition);
		if (watch >= IO_DEVICES_MAX)
			return false;
		for (int i = 0; i < IO_DEVICE_NAME_SIZE / 8; i++)
			device[i] = config.watches[watch].label[i];
	} else {
		for (int i = 0; i < IO_DEVICE_NAME_SIZE / 8; i++)
			device[i] = name[i];
	}
	return status || !sonde.filter.failures_only;
}

static __always_inline bool begin(struct work *work, struct gendisk *disk, __u32 partition, int status)
{
	return begin_named(work, (__u64)disk, (const __u64 *)disk->disk_name, partition, status);
}

static __always_inline void take_all_of_flight(int slot, struct work *work, __u32 flags)
{
	work->event.header.op = classify(flags, work->flight.size);
	work->sector = work->flight.sector;
	work->left = work->flight.size;
	take_flight(slot, work, work->flight.size);
}

/* Reports work->flight as it is submitted, with no duration, since its completion will not be seen. */
static __always_inline void report_now(int slot, struct work *work, struct gendisk *disk, __u32 flags)
{
	work->muted = !begin(work, disk, 0, 0);
	work->event.header.flags |= IO_ENDS_REQUEST;
	work->flight.start_ns = 0;
	take_all_of_flight(slot, work, flags);
	finish(slot, work);
}

/* Reports the whole of a bio that is in the table, and removes it. Returns whether it was there. */
__noinline int take_whole(int slot, __u64 key, __u32 flags)
{
	struct io_flight *flight = flight_find(key);
	struct work *work = io_work_at(slot);

	if (!work || !flight || flight->vectors != (__u64)BPF_CORE_READ((struct bio *)key, bi_io_vec))
		return 0;
	work->flight = *flight;
	flight_forget(key, flight);
	take_all_of_flight(slot, work, flags);
	return 1;
}

/*
 * A write with a flush before or after it completes twice: with its data, and then empty once the flushes are
 * done. Only the second has its whole latency and its result, so wait for that where the table allows it.
 */
static __always_inline bool defer(__u64 key, __u32 bytes, int status)
{
	struct io_flight *flight = flight_find(key);

	if (!flight || flight->size != bytes || status)
		return false;
	flight->flags |= FLIGHT_DEFERRED;
	return true;
}

/* A request with no bytes: a flush, a zone command, or the second completion of a write. */
static __always_inline void take_empty(int slot, struct work *work, struct bio *bio)
{
	__u64 key = address_of(work, bio);
	struct io_flight *flight = flight_find(key);

	work->bio = 0;
	if (flight && (!flight->size || flight->flags & FLIGHT_DEFERRED) &&
	    take_whole(slot, key, bio->bi_opf))
		return;
	if (!bio->bi_io_vec)
		take_stray(slot, key, 0);
}

SEC("tp_btf/block_rq_complete")
int BPF_PROG(io_request_done, struct request *request, int status, __u32 bytes)
{
	struct gendisk *disk = request_disk(request);
	struct bio *bio = request->bio;
	__u64 key = (__u64)bio;
	struct work *work;
	int slot;

	/* The block layer's own flush request has no bio. The requests that asked for it complete after it.
	 */
	if (!bio || !disk || (request->cmd_flags & REQ_OP_MASK) >= REQ_OP_DRIVER || !disk_followed(disk))
		return 0;
	if (request->rq_flags & config.flush_sequence && bytes &&
	    defer((__u64)BPF_CORE_READ(request, bio), bytes, status))
		return 0;
	slot = io_work_claim();
	work = io_work_at(slot);
	if (!work)
		return 0;

	work->muted = !begin(work, disk, request_partition(request), status);
	work->bio = key;
	work->start_ns = request->start_time_ns;
	work->left = bytes;
	work->sector = 0;
	work->event.header.op = classify(bio->bi_opf, bytes);
	work->leads = bytes >= request->__data_len;
	if (work->leads)
		work->event.header.flags |= IO_ENDS_REQUEST;
	/* Most requests have one bio, and here its fields cost no helper calls. */
	if (bytes)
		take_bio(slot, address_of(work, bio->bi_io_vec), bio->bi_iter.bi_sector,
			 bio->bi_iter.bi_size);
	else
		take_empty(slot, work, bio);
	finish(slot, work);
	io_work_release(slot);
	return 0;
}

/*
 * On a device with requests, this fires only for a bio that never became one: it failed, or a copy of it went
 * in its place, to be encrypted or bounced, and has been counted.
 */
SEC("tp_btf/block_bio_complete")
int io_bio_done(__u64 *ctx)
{
	struct bio *bio = (struct bio *)ctx[1];
	struct gendisk *disk = bio_disk(bio);
	__u64 key;
	bool stacked = disk_takes_bios(disk);
	int status = bio->bi_status;
	__u32 partition = 0;
	struct work *work;
	int slot;

	if (!disk_followed(disk))
		return 0;
	slot = io_work_claim();
	work = io_work_at(slot);
	if (!work)
		return 0;

	key = address_of(work, bio);
	if (bpf_core_field_exists(bio->bi_bdev))
		partition = bdev_partition(bio->bi_bdev);
	/* These two are the caller's affair, not the device's: it asked not to wait, or its buffer is
	 * misaligned. */
	work->muted = !begin(work, disk, partition, status) || status == BLK_STS_AGAIN ||
		      (!stacked && (!status || status == BLK_STS_INVAL));
	work->event.header.flags |= stacked ? IO_ENDS_REQUEST : IO_REFUSED;
	work->left = 0;
	/* A split is reported with the bio that it is chained to. */
	if (!take_whole(slot, key, bio->bi_opf) &&
	    !flight_holding(address_of(work, bio->bi_private), (__u64)bio->bi_io_vec, work->disk,
			    bio->bi_iter.bi_sector)) {
		work->left = bio->bi_iter.bi_size;
		work->sector = bio->bi_iter.bi_sector;
		work->event.header.op = classify(bio->bi_opf, work->left);
		take_stray(slot, key, work->left);
	}
	finish(slot, work);
	io_work_release(slot);
	return 0;
}
