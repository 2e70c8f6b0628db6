/* Maps that processes.bpf.c creates, and that the requests.bpf.c of every binary then uses. */
#pragma once

#include "probes/sets/nginx/handover.bpf.h"
#include "probes/sets/nginx/in_flight.bpf.h"

struct request_room {
	__u64 request[NGINX_REQUEST_WORDS]; /* at the very end, the client's headers in its place */
	__u64 event[(sizeof(struct nginx_request) + NGINX_TEXT_MAX) / 8 + 1];
	/* Loops keep their state here, where the verifier does not follow it. */
	__u32 text_size;
	__u32 redirects;
	__u32 traceparents;
};

SONDE_SCRATCH(nginx_scratch, struct request_room, 4)

#define CACHE_INDEX_BITS 6
#define CACHED_TEXT_SIZE 96
#define CACHE_PERIOD_SHIFT 27 /* entries last 134 ms at most: too short for a PID to come round again */

struct cached_names {
	struct names_key {
		const void *srv_conf, *loc_conf;
		__u64 owner; /* the period and the process */
	} key;
	__u32 server_size, location_size;
	__u64 text[CACHED_TEXT_SIZE / 8];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1 << CACHE_INDEX_BITS);
	__type(key, __u32);
	__type(value, struct cached_names);
} nginx_name_cache SEC(".maps");
