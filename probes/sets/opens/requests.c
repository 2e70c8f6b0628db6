#include "probes/sets/opens/requests.h"

/* More than the kernel's table, since ends that were lost leave their starts here for a while. */
#define REQUESTS_MAX (2 * OPENS_PENDING_MAX)

void requests_add(struct request **table, const struct opens_event *event, size_t size)
{
	struct request *request;

	free(requests_take(table, &event->request));
	if (HASH_COUNT(*table) >= REQUESTS_MAX)
		free(requests_take_older(table, UINT64_MAX));
	request = malloc(sizeof(*request) + size);
	if (!request)
		return;
	request->size = size;
	request->event = memcpy(request + 1, event, size);
	HASH_ADD_KEYPTR(hh, *table, &request->event->request, sizeof(event->request), request);
}

struct request *requests_take(struct request **table, const struct opens_request *key)
{
	struct request *request;

	HASH_FIND(hh, *table, key, sizeof(*key), request);
	if (request)
		HASH_DEL(*table, request);
	return request;
}

struct request *requests_take_older(struct request **table, uint64_t time_ns)
{
	struct request *oldest = *table;

	if (!oldest || oldest->event->header.time_ns >= time_ns)
		return NULL;
	HASH_DEL(*table, oldest);
	return oldest;
}
