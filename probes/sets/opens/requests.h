/* io_uring opens that have started and not yet completed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/table.h"
#include "probes/sets/opens/event.h"

/* More than the kernel's table, since ends that were lost leave their starts here for a while. */
#define REQUESTS_MAX (2 * OPENS_PENDING_MAX)
#define REQUESTS_BYTES_MAX (16 << 20)
/* A request whose completion queue overflowed is never seen to end. */
#define REQUEST_SECONDS_MAX 10

struct request {
	struct table_entry entry;
	size_t size;
	struct opens_event *event;
};

/* Keeps a copy, in place of any earlier one for the same request. At the limit, the oldest goes. */
void requests_add(struct table *requests, const struct opens_event *event, size_t size);

/* Each of these returns NULL if there is none. The second gives the oldest, if it started before `time_ns`.
 */
struct request *requests_find(const struct table *requests, const struct opens_request *key);
struct request *requests_older(const struct table *requests, uint64_t time_ns);
