/* From a request event to the text of labels and records. Touches no kernel state. */
#pragma once

#include "base/buffer.h"
#include "probes/sets/nginx/events.h"

#define NGINX_UNKNOWN "unknown"

#define NGINX_TRACE_ID_SIZE 32
#define NGINX_NOT_REACHED UINT64_MAX

enum nginx_phase {
	NGINX_CONNECT,
	NGINX_HEADER,
	NGINX_RESPONSE,
	NGINX_PHASES,
};

/* In these two, a pointer is NULL for what is absent, or what the probe could not tell. */
struct nginx_decoded_try {
	const char *upstream, *peer;
	unsigned status;	   /* 0 for none */
	uint64_t ns[NGINX_PHASES]; /* each from the start of the try, or NGINX_NOT_REACHED */
};

struct nginx_decoded {
	const char *method;	/* from a fixed list */
	unsigned method_number; /* one for each `method` */
	const char *status, *status_class;
	const char *server, *location;
	const char *uri; /* less the query string; not terminated, and part of the event */
	size_t uri_size;
	const char *query; /* after the "?", in the same way. Only for matching: it may hold secrets. */
	size_t query_size;
	bool path_cut, query_cut;
	bool truncated; /* the path, the tries or the headers */
	const char *client, *protocol, *trace_id;
	const char *cache;
	const char *upstream; /* of the last try */
	size_t try_count;
	struct nginx_decoded_try tries[NGINX_TRIES_MAX]; /* from the first */

	struct {
		char status[4], status_class[4];
		char server[NGINX_NAME_MAX + 1], location[NGINX_NAME_MAX + 1];
		char upstream[NGINX_NAME_MAX + sizeof(":65535")], peers[NGINX_TRIES_BYTES_MAX];
		char client[UINT8_MAX + 1], protocol[UINT8_MAX + 1], trace_id[NGINX_TRACE_ID_SIZE + 1];
	} storage;
};

/* False if the event's sizes do not add up. */
bool nginx_decode(const struct nginx_request *event, size_t size, struct nginx_decoded *ret);

/* Patterns for --status: three characters, each a digit or an x, as in 404, 5xx or 50x. */
bool nginx_status_pattern_check(const char *pattern, struct buffer *why);
bool nginx_status_matches(const char *pattern, unsigned status);
