/* Reading nginx's memory, by one binary's layout, into an event. */
#pragma once

#include "probes/sets/nginx/shared.bpf.h"

const volatile struct nginx_layout layout;

/* Signs that this binary is not laid out as it seemed, for sonde to warn of. */
__u32 layout_contradicted;
__u32 upstreams_contradicted;

/* The parts of nginx's structures that are the same in every build. */
struct ngx_str {
	__u64 size;
	const char *data;
};

struct ngx_time {
	__s64 seconds;
	__u64 milliseconds;
};

struct request_head {
	__u32 signature;
	const struct connection *connection;
	const void *ctx, *main_conf;
	const void *const *srv_conf, *const *loc_conf;
};

struct connection {
	const void *data; /* the request that it serves */
	const void *other[7];
	const void *listening; /* the socket that accepted it */
	__s64 sent;
};

/* Gives 0 if the memory cannot be read. */
static __always_inline __u64 read_word(const void *address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), address);
	return word;
}

static __always_inline __u64 copied_word(const __u64 *copy, __u32 offset)
{
	return copy[offset / 8 % NGINX_REQUEST_WORDS];
}

static __always_inline struct ngx_str copied_string(const __u64 *copy, __u32 offset)
{
	return (struct ngx_str){ copied_word(copy, offset), (const char *)copied_word(copy, offset + 8) };
}

static __always_inline struct nginx_request *event_in(struct request_room *room)
{
	return (struct nginx_request *)room->event;
}

/* Where the event's next `size` bytes go, or NULL. */
static __always_inline char *text_end(struct request_room *room, __u64 size)
{
	__u64 used = *(volatile __u32 *)&room->text_size;

	asm volatile("" : "+r"(used));
	return used <= NGINX_TEXT_MAX - size ? event_in(room)->text + used : NULL;
}

/* Adds up to `limit` bytes to the event's text. Returns how many; 0 if they cannot be read. */
static __always_inline __u32 append(struct request_room *room, struct ngx_str text, __u64 limit)
{
	char *to = text_end(room, limit);
	__u64 size = text.size;

	if (size > limit)
		size = limit;
	/* Or clang passes a 32-bit copy from before the test, whose bounds Linux 5.10 does not know. */
	asm volatile("" : "+r"(size));
	if (!to || bpf_probe_read_user(to, size, text.data))
		return 0;
	room->text_size += size;
	return size;
}
