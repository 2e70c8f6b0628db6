#include "probes/sets/opens/requests.h"

#include <string.h>

static struct table_key key_of(const struct opens_request *request)
{
	return TABLE_KEY(request->address, request->user_data);
}

void requests_add(struct table *requests, const struct opens_event *event, size_t size)
{
	struct request *request = table_add(requests, key_of(&event->request), sizeof(*request), size);

	if (!request)
		return;
	request->size = size;
	request->event = memcpy(request + 1, event, size);
}

struct request *requests_find(const struct table *requests, const struct opens_request *key)
{
	return table_find(requests, key_of(key));
}

struct request *requests_older(const struct table *requests, uint64_t time_ns)
{
	struct request *oldest = table_oldest(requests);

	return oldest && oldest->event->header.time_ns < time_ns ? oldest : NULL;
}
