/* Maps that processes.bpf.c creates, and that the requests.bpf.c of every binary then uses. */
#pragma once

#include "probes/bpf/sonde.bpf.h"
#include "probes/nginx/events.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1); /* set from max_in_flight */
	__type(key, struct nginx_request_key);
	__type(value, struct nginx_in_flight);
} nginx_in_flight SEC(".maps");

struct request_room {
	__u64 bytes[(sizeof(struct nginx_request) + 2 * NGINX_NAME_MAX + NGINX_URI_MAX) / 8 + 1];
};

SONDE_SCRATCH(nginx_scratch, struct request_room, 8)
