/* io_uring opens that have started and not yet completed. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <uthash.h>

#include "probes/sets/opens/event.h"

/* A request whose completion queue overflowed is never seen to end. */
#define REQUEST_SECONDS_MAX 10

struct request {
	UT_hash_handle hh;
	size_t size;
	struct opens_event *event;
};

/* Keeps a copy, in place of any earlier one for the same request. At the limit, the oldest goes. */
void requests_add(struct request **table, const struct opens_event *event, size_t size);

/* Each of these removes a request for the caller to free(), or returns NULL. */
struct request *requests_take(struct request **table, const struct opens_request *key);
struct request *requests_take_older(struct request **table, uint64_t time_ns);
