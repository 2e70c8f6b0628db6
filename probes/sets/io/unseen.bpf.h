/*
 * Bios that ended with no hook run, which some kernels allow without counting a miss. One is noticed when its
 * address is submitted again, or when user space asks (sweep.h) and the bio turns out to be gone. Its bytes
 * are then reported from its entry. Its latency and its result are lost, and if it wrote the folios of
 * several dirtiers, so are they.
 *
 * /proc/diskstats counts requests, not bios. So that this count holds too, an entry follows splits and
 * merges.
 */
#pragma once

#include "probes/sets/io/complete.bpf.h"

#define CLAIMS_MAX 1024
/* With no better sign, a bio that is this old and has no bytes left has ended. */
#define SURELY_ENDED_NS 3000000000ULL

/* Both ways can notice a bio at once. Linux 5.10 has no compare-and-swap, but only one can add a key. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, CLAIMS_MAX);
	__type(key, __u64);
	__type(value, __u8);
} io_claims SEC(".maps");

static __always_inline __u32 name_hash(const __u64 *name)
{
	return mix(mix(0, name[0]), name[1]);
}

/* Moves the entry of the bio that was submitted at that time to work->flight. Returns whether it was there.
 */
__noinline int claim_unseen(int slot, __u64 address, __u64 start_ns)
{
	struct io_flight *flight = flight_find(address), *alias;
	struct work *work = io_work_at(slot);
	__u64 claim = mix(start_ns, address);
	__u8 yes = 1;

	if (!work || !flight || flight->vectors == address)
		return false;
	work->flight = *flight;
	if (work->flight.start_ns != start_ns || bpf_map_update_elem(&io_claims, &claim, &yes, BPF_NOEXIST))
		return false;
	/* Its vectors may be another bio's by now. */
	alias = flight->flags & FLIGHT_ALIASED ? flight_find(flight->vectors) : NULL;
	if (alias && alias->start_ns == start_ns)
		alias->disk = 0;
	if (*(volatile __u64 *)&flight->start_ns == start_ns)
		flight->disk = 0;
	return true;
}

__noinline int report_unseen(__u64 address, __u64 start_ns, int by_hand)
{
	int slot = io_work_claim();
	struct work *work = io_work_at(slot);
	struct io_completion *event;
	struct io_flight *flight;
	struct gendisk *disk;

	if (!work)
		return 0;
	event = &work->event;
	flight = &work->flight;
	if (!claim_unseen(slot, address, start_ns))
		goto out;
	disk = (struct gendisk *)flight->disk;
	bpf_core_read(event->device, sizeof(event->device), &disk->disk_name);
	if (name_hash((__u64 *)event->device) != flight->name_hash) {
		sonde_lose(LOSS_UNMATCHED);
		goto out;
	}
	work->muted = !begin_named(work, flight->disk, (__u64 *)event->device, flight->partition, 0);
	work->by_hand = by_hand;
	work->sector = flight->sector;
	flight->start_ns = 0;
	if (flight->flags & FLIGHT_MIXED)
		add_to_piece(slot, flight->remaining, ORIGIN_UNKNOWN, 0);
	else
		add_to_piece(slot, flight->remaining, flight->origin, flight->file);
	event->header.op = flight->op;
	event->header.flags |= IO_UNSEEN;
	event->requests = flight->requests > 0 ? flight->requests : 0;
	send_piece(slot);
out:
	io_work_release(slot);
	return 0;
}

/* Before an address gets a new entry. `entry` is from flight_entry(). */
static __always_inline void report_if_unseen(__u64 address, const struct io_flight *entry)
{
	if (!entry && flight_generations & IO_GENERATION_BOTH)
		entry = flight_find(address);
	if (entry && entry->disk)
		report_unseen(address, entry->start_ns, false);
}

/* The entry's bio may have been freed, and its memory used again, even for a disk that is not watched. */
static __always_inline bool bio_fits(struct bio *bio, const struct io_flight *flight)
{
	struct gendisk *disk = bpf_core_field_exists(bio->bi_bdev) ? BPF_CORE_READ(bio, bi_bdev, bd_disk)
								   : BPF_CORE_READ(bio, bi_disk);

	/* A stacked device may send the same bio on to another disk. */
	return (__u64)BPF_CORE_READ(bio, bi_io_vec) == flight->vectors &&
	       (flight->flags & FLIGHT_STACKED || (__u64)disk == flight->disk);
}

static __always_inline bool bio_has_ended(struct bio *bio, const struct io_flight *flight)
{
	if (!bio_fits(bio, flight))
		return true;
	if (bpf_core_field_exists(bio->bi_blkg) && flight->flags & FLIGHT_HAS_CGROUP)
		return !BPF_CORE_READ(bio, bi_blkg);
	return !BPF_CORE_READ(bio, bi_iter.bi_size) &&
	       bpf_ktime_get_ns() - flight->start_ns > SURELY_ENDED_NS;
}

/* Run by user space, with a bio's address and the time of its submission. The event is left in
 * `handed_event`. */
SEC("raw_tp")
int io_check_bio(struct bpf_raw_tracepoint_args *ctx)
{
	const struct io_flight *flight = flight_find(ctx->args[0]);

	/* The hook for a completion runs before the bio ends, so if it did, the entry is no longer found. */
	if (flight && bio_has_ended((struct bio *)ctx->args[0], flight))
		report_unseen(ctx->args[0], ctx->args[1], true);
	return 0;
}

/* ---- Bios and requests ---- */

__noinline int count_requests(__u64 address, int change)
{
	struct bio *bio = (struct bio *)address;
	struct io_flight *flight = change < 0 ? flight_find(address) : NULL;

	/* The front of a split has no entry. It is chained to the bio that has. */
	if (!flight)
		flight = flight_find((__u64)BPF_CORE_READ(bio, bi_private));
	if (flight && !(flight->flags & FLIGHT_STACKED) && bio_fits(bio, flight))
		sonde_add(&flight->requests, change);
	return 0;
}

SEC("raw_tp/block_split")
int io_split(struct bpf_raw_tracepoint_args *ctx)
{
	return count_requests(ADDRESS_ARGUMENT(ctx, config.split_argument), 1);
}

SEC("raw_tp/block_bio_backmerge")
int io_back_merge(struct bpf_raw_tracepoint_args *ctx)
{
	return count_requests(ADDRESS_ARGUMENT(ctx, config.bio_merge_argument), -1);
}

SEC("raw_tp/block_bio_frontmerge")
int io_front_merge(struct bpf_raw_tracepoint_args *ctx)
{
	return count_requests(ADDRESS_ARGUMENT(ctx, config.bio_merge_argument), -1);
}

/* The argument is the request that ceases to be. */
SEC("raw_tp/block_rq_merge")
int io_request_merge(struct bpf_raw_tracepoint_args *ctx)
{
	struct request *request = (struct request *)ADDRESS_ARGUMENT(ctx, config.request_merge_argument);

	return count_requests((__u64)BPF_CORE_READ(request, bio), -1);
}
