/*
 * A request's tries at upstream servers, and its cache status, from where $upstream_addr and its kin get
 * them.
 *
 * Blind to the tries of subrequests, which have lists of their own, and to the name of an upstream that an
 * internal redirect has replaced.
 */
#pragma once

#include "probes/sets/nginx/reader.bpf.h"

/* Entries that are looked at. Any before these are taken for tries, and counted as left out. */
#define STATES_MAX 256
#define GROUP_IS_A_BLOCK 1 /* NGX_HTTP_UPSTREAM_CREATE */
#define GROUP_FLAGS_MAX 0xffff

struct ngx_array {
	__u64 items, count, item_size;
};

struct upstream_state {
	__u64 status;
	__s64 response_ms, connect_ms, header_ms;
	__u64 other[4];
	const struct ngx_str *peer;
};

/* An upstream block, or the host and port of a proxy_pass that names none. */
struct upstream_group {
	__u64 other[5];
	__u64 flags;
	struct ngx_str host;
	__u64 place[2];
	__u16 port;
	__u64 no_port;
};

/* It takes the latest first. Global, so that the verifier checks it once. */
__noinline int put_try(int slot, __u64 address)
{
	const __u64 most = sizeof(struct nginx_try) + NGINX_NAME_MAX;
	struct request_room *room = nginx_scratch_at(slot);
	struct upstream_state state;
	struct ngx_str peer;

	if (!room)
		return -1;
	if (bpf_probe_read_user(&state, sizeof(state), (const void *)address))
		return -1;
	/* nginx leaves zeros between the tries of two upstreams. A try that found no socket has no peer
	 * either. */
	if (!state.peer && state.connect_ms == 0) {
		room->redirects++;
		return 0;
	}

	struct nginx_request *event = event_in(room);
	struct nginx_try *try = (struct nginx_try *)text_end(room, most);
	if (!try || event->tries == NGINX_TRIES_MAX || event->tries_size > NGINX_TRIES_BYTES_MAX - most) {
		event->tries_left_out++;
		return 0;
	}
	try->response_ms = state.response_ms;
	try->connect_ms = state.connect_ms;
	try->header_ms = state.header_ms;
	try->peer = (__u64)state.peer;
	try->status = state.status <= NGINX_STATUS_MAX ? state.status : NGINX_STATUS_UNKNOWN;
	try->redirects = room->redirects;
	room->text_size += sizeof(*try);
	bpf_probe_read_user(&peer, sizeof(peer), state.peer);
	try->peer_size = append(room, peer, NGINX_NAME_MAX);
	event->tries_size += sizeof(*try) + try->peer_size;
	event->tries++;
	return 0;
}

static __always_inline bool put_tries(struct request_room *room, int slot, const void *array)
{
	struct ngx_array states;
	__u64 address;

	bpf_probe_read_user(&states, sizeof(states), array);
	if (states.item_size != sizeof(struct upstream_state) || states.count >> 16) {
		upstreams_contradicted = 1;
		return false;
	}
	room->redirects = 0;
	if (states.count > STATES_MAX)
		event_in(room)->tries_left_out = states.count - STATES_MAX;
	address = states.items + states.count * sizeof(struct upstream_state);
	for (int i = 0; i < STATES_MAX && address > states.items; i++) {
		address -= sizeof(struct upstream_state);
		if (put_try(slot, address))
			return false;
	}
	return true;
}

/* There is none if proxy_pass had variables, and they named no upstream block. */
static __always_inline void put_group(struct request_room *room, const void *upstream)
{
	const void *address = (const void *)read_word(upstream + layout.group);
	struct upstream_group group;

	if (!address)
		return;
	if (bpf_probe_read_user(&group, sizeof(group), address) || group.flags > GROUP_FLAGS_MAX ||
	    group.no_port > 1) {
		upstreams_contradicted = 1;
		return;
	}
	event_in(room)->upstream_size = append(room, group.host, NGINX_NAME_MAX);
	if (!(group.flags & GROUP_IS_A_BLOCK) && !group.no_port)
		event_in(room)->upstream_port = group.port;
}

__noinline int put_upstream(int slot)
{
	struct request_room *room = nginx_scratch_at(slot);

	if (!room)
		return 0;

	const void *upstream = (const void *)copied_word(room->request, layout.upstream);
	const void *tries = (const void *)copied_word(room->request, layout.tries);

	if (layout.cache_status)
		event_in(room)->cache_status = read_word(upstream + layout.cache_status) >> 4 & 7;
	if (!layout.tries || !tries)
		return 0;
	if (layout.group)
		put_group(room, upstream);
	if (!put_tries(room, slot, tries)) {
		event_in(room)->flags &= ~NGINX_HAS_TRIES;
		sonde_lose(LOSS_UNREADABLE);
	}
	return 0;
}
