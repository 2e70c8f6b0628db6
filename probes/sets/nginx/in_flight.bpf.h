/*
 * The requests in flight, by process and address.
 *
 * Adding to a hash table and deleting from it costs about as much as all the rest of our work. Most
 * requests end before their worker starts another, so each worker has a seat that holds its latest one, and
 * only a request that is still there when the next comes moves to the table. A worker has one thread, so its
 * seat needs no lock. One whose seat another process has taken uses the table alone.
 */
#pragma once

#include "probes/bpf/sonde.bpf.h"
#include "probes/sets/nginx/events.h"

#define SEATS 1024
#define EEXIST 17

struct seat {
	__u64 claims;
	__u64 owner;
	__u64 request; /* 0 when empty */
	struct nginx_in_flight entry;
	__u64 in_table; /* at least the table's entries for all PIDs that lead here */
	__u64 padding;	/* to a cache line */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE); /* which aligns it */
	__uint(max_entries, SEATS);
	__type(key, __u32);
	__type(value, struct seat);
} nginx_seats SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1); /* set from max_in_flight */
	__type(key, struct nginx_request_key);
	__type(value, struct nginx_in_flight);
} nginx_in_flight SEC(".maps");

static __always_inline struct seat *seat_for(__u64 process)
{
	__u32 index = process % SEATS;

	return bpf_map_lookup_elem(&nginx_seats, &index);
}

/* Linux 5.10 has no compare-and-swap. Two that claim at once may both fail, but cannot both succeed. */
static __always_inline bool take_seat(struct seat *seat, __u64 process)
{
	if (seat->owner)
		return seat->owner == process;
	sonde_add(&seat->claims, 1);
	if (*(volatile __u64 *)&seat->claims == 1) {
		seat->owner = process;
		return true;
	}
	sonde_add(&seat->claims, -1);
	return false;
}

/* As a process exits; returns whether it had one. Its entries in the table are left for sonde to sweep. */
static __always_inline bool leave_seat(__u64 process)
{
	struct seat *seat = seat_for(process);

	if (!seat || seat->owner != process)
		return false;
	if (seat->request)
		sonde_lose(LOSS_UNMATCHED);
	seat->request = 0;
	seat->owner = 0;
	sonde_add(&seat->claims, -1);
	return true;
}

static __always_inline bool is_seated(const struct seat *seat, const struct nginx_request_key *key)
{
	return seat->owner == key->process && seat->request == key->request;
}

static __always_inline struct nginx_in_flight *in_flight_find(struct seat *seat,
							      const struct nginx_request_key *key)
{
	if (is_seated(seat, key))
		return &seat->entry;
	return seat->in_table ? bpf_map_lookup_elem(&nginx_in_flight, key) : NULL;
}

/* Of a request that was found. */
static __always_inline void in_flight_remove(struct seat *seat, const struct nginx_request_key *key)
{
	if (is_seated(seat, key))
		seat->request = 0;
	else if (bpf_map_delete_elem(&nginx_in_flight, key) == 0)
		sonde_add(&seat->in_table, -1);
}

static __always_inline int add_to_table(struct seat *seat, const struct nginx_request_key *key,
					const struct nginx_in_flight *entry)
{
	const struct nginx_in_flight kept = { entry->start_ns, entry->location, sonde_current_pid() };
	int error = bpf_map_update_elem(&nginx_in_flight, key, &kept, BPF_NOEXIST);

	if (error == 0)
		sonde_add(&seat->in_table, 1);
	else if (error == -EEXIST)
		bpf_map_update_elem(&nginx_in_flight, key, &kept, BPF_EXIST);
	return error;
}

/* -EEXIST: an earlier request at the same address was never removed. Any other error: the table is full. */
static __always_inline int in_flight_add(struct seat *seat, const struct nginx_request_key *key,
					 const struct nginx_in_flight *entry)
{
	int error = 0;

	if (!take_seat(seat, key->process))
		return add_to_table(seat, key, entry);

	if (seat->request == key->request) {
		error = -EEXIST;
	} else if (seat->request) {
		struct nginx_request_key older = { seat->request, key->process };

		error = add_to_table(seat, &older, &seat->entry);
	}
	seat->request = key->request;
	seat->entry = *entry;
	return error;
}
