/* From a request event to the text of labels and records. Touches no kernel state. */
#pragma once

#include "base/buffer.h"
#include "probes/sets/nginx/events.h"

#define NGINX_UNKNOWN "unknown"

/* A pointer is NULL for what the probe could not tell. */
struct nginx_decoded {
	const char *method; /* from a fixed list */
	const char *status, *status_class;
	const char *server, *location;
	const char *uri; /* less the query string; not terminated, and part of the event */
	size_t uri_size;
	bool truncated;

	struct {
		char status[4], status_class[4];
		char server[NGINX_NAME_MAX + 1], location[NGINX_NAME_MAX + 1];
	} storage;
};

/* False if the event's sizes do not add up. */
bool nginx_decode(const struct nginx_request *event, size_t size, struct nginx_decoded *ret);

/* Patterns for --status: three characters, each a digit or an x, as in 404, 5xx or 50x. */
bool nginx_status_pattern_check(const char *pattern, struct buffer *why);
bool nginx_status_matches(const char *pattern, const char *status);
