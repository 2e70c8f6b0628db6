/*
 * What only a record needs: the client's address, its protocol, and its traceparent header.
 *
 * Blind to a traceparent among more than 320 headers.
 */
#pragma once

#include "probes/sets/nginx/reader.bpf.h"

#define PARTS_MAX 16
#define HEADERS_IN_A_PART 20
#define HEADER_SIZE_MAX 64
#define TRACEPARENT "traceparent"
#define TRACEPARENT_SIZE (sizeof(TRACEPARENT) - 1)

struct ngx_list_part {
	__u64 items, count;
	const struct ngx_list_part *next;
};

/* Later versions have more after these. */
struct header {
	__u64 hash;
	struct ngx_str name, value;
	const char *lower_name;
};

static __always_inline __u64 traceparent_hash(void)
{
	__u64 hash = 0;

#pragma unroll
	for (unsigned i = 0; i < TRACEPARENT_SIZE; i++)
		hash = hash * 31 + TRACEPARENT[i];
	return hash;
}

/* For a header with the right hash, which a client can also give to another name. */
__noinline int put_traceparent(int slot, __u64 address)
{
	struct request_room *room = nginx_scratch_at(slot);
	struct header header;
	char name[TRACEPARENT_SIZE];
	char difference = 0;

	if (!room || bpf_probe_read_user(&header, sizeof(header), (const void *)address) ||
	    header.name.size != TRACEPARENT_SIZE ||
	    bpf_probe_read_user(name, sizeof(name), header.lower_name))
		return 0;
#pragma unroll
	for (unsigned i = 0; i < TRACEPARENT_SIZE; i++)
		difference |= name[i] ^ TRACEPARENT[i];
	if (!difference && room->traceparents++ == 0)
		event_in(room)->traceparent_size = append(room, header.value, NGINX_TRACEPARENT_MAX);
	return 0;
}

/* One read takes a whole part of the list, into the place of the request's copy. */
__noinline int search_part(int slot, __u64 items, __u64 count, __u64 header_size)
{
	struct request_room *room = nginx_scratch_at(slot);
	__u64 size = count * header_size;

	asm volatile("" : "+r"(size));
	if (!room || count > HEADERS_IN_A_PART || size > (__u64)HEADERS_IN_A_PART * HEADER_SIZE_MAX ||
	    bpf_probe_read_user(room->request, size, (const void *)items))
		return -1;
	for (__u64 i = 0; i < HEADERS_IN_A_PART && i < count; i++)
		if (copied_word(room->request, i * header_size) == traceparent_hash())
			put_traceparent(slot, items + i * header_size);
	return 0;
}

/* Returns whether it saw every header. */
static __always_inline bool search_headers(struct request_room *room, int slot)
{
	struct ngx_list_part part = {
		copied_word(room->request, layout.headers + 8),
		copied_word(room->request, layout.headers + 16),
		(const void *)copied_word(room->request, layout.headers + 24),
	};
	__u64 header_size = copied_word(room->request, layout.headers + 32);

	/* The list is made once the request line has been accepted. */
	if (!part.items)
		return true;
	if (header_size < sizeof(struct header) || header_size > HEADER_SIZE_MAX)
		return false;
	for (int i = 0; i < PARTS_MAX; i++) {
		if (search_part(slot, part.items, part.count, header_size))
			return false;
		if (!part.next)
			return true;
		if (bpf_probe_read_user(&part, sizeof(part), part.next))
			return false;
	}
	return false;
}

/* The copy of the request is gone after this. */
__noinline int put_client(int slot)
{
	struct request_room *room = nginx_scratch_at(slot);
	struct ngx_str text;

	if (!room)
		return 0;

	struct nginx_request *event = event_in(room);
	const void *connection = ((const struct request_head *)room->request)->connection;

	if (layout.client && !bpf_probe_read_user(&text, sizeof(text), connection + layout.client) &&
	    text.size <= NGINX_CLIENT_MAX)
		event->client_size = append(room, text, NGINX_CLIENT_MAX);
	text = copied_string(room->request, layout.protocol);
	if (layout.protocol && text.size <= NGINX_PROTOCOL_MAX)
		event->protocol_size = append(room, text, NGINX_PROTOCOL_MAX);

	room->traceparents = 0;
	if (layout.headers && !search_headers(room, slot))
		event->flags |= NGINX_HEADERS_CUT;
	/* A request with two belongs to neither trace. */
	if (room->traceparents > 1 || event->flags & NGINX_HEADERS_CUT)
		event->traceparent_size = 0;
	return 0;
}
