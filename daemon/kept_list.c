#include "daemon/kept_list.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/client.h"

void kept_list_clear(struct kept_list *list)
{
	buffer_free(&list->bytes);
	free(list->records);
	*list = (struct kept_list){ 0 };
}

static int refuse_reply(struct buffer *error)
{
	error->size = 0;
	buffer_puts(
		error,
		"the daemon's records are those of another version of sonde; restart it after an upgrade");
	return -EBADMSG;
}

/* `reply` becomes the cause if this fails. */
static int add_page(struct kept_list *list, struct buffer *reply)
{
	uint64_t last_run = list->page.run;
	bool continued = list->page.next_id;

	if (reply->size < sizeof(list->page))
		return refuse_reply(reply);
	memcpy(&list->page, reply->data, sizeof(list->page));
	if (list->page.format != kept_format())
		return refuse_reply(reply);
	/* The daemon has restarted, and its ids are not those of the earlier pages. */
	if (continued && list->page.run != last_run)
		list->bytes.size = 0;
	buffer_append(&list->bytes, reply->data + sizeof(list->page), reply->size - sizeof(list->page));
	reply->size = 0;
	return 0;
}

static int by_time(const void *first, const void *second)
{
	const struct kept *a = *(const struct kept *const *)first, *b = *(const struct kept *const *)second;

	return a->wall_ns != b->wall_ns ? (a->wall_ns < b->wall_ns ? -1 : 1) : (a > b) - (a < b);
}

static int index_records(struct kept_list *list, struct buffer *error)
{
	list->records = calloc(list->bytes.size / sizeof(struct kept) + 1, sizeof(void *));
	if (!list->records || list->bytes.failed) {
		buffer_puts(error, "out of memory");
		return -ENOMEM;
	}
	for (size_t at = 0; at < list->bytes.size;) {
		const struct kept *kept = (const struct kept *)(list->bytes.data + at);

		if (list->bytes.size - at < sizeof(*kept) || list->bytes.size - at < kept_page_bytes(kept))
			return refuse_reply(error);
		list->records[list->count++] = kept;
		at += kept_page_bytes(kept);
	}
	qsort(list->records, list->count, sizeof(void *), by_time);
	return 0;
}

int kept_list_fetch(struct kept_list *list, const char *socket, struct kept_query query, struct buffer *error)
{
	int r;

	kept_list_clear(list);
	do {
		r = client_ask(socket, error, "events %ju %ju %ju %zu", (uintmax_t)query.after_id,
			       (uintmax_t)query.since_wall_ns, (uintmax_t)query.until_wall_ns, query.latest)
			    ?: add_page(list, error);
		query.after_id = list->page.next_id;
		query.latest = 0;
	} while (r == 0 && query.after_id);
	return r ?: index_records(list, error);
}

int kept_list_fetch_one(struct kept_list *list, const char *socket, uint64_t id, struct buffer *error)
{
	kept_list_clear(list);
	return client_ask(socket, error, "event %ju", (uintmax_t)id) ?: add_page(list, error) ?: index_records(list, error);
}

int kept_list_fetch_running(struct kept_list *list, const char *socket, struct buffer *error)
{
	kept_list_clear(list);
	return client_ask(socket, error, "running") ?: add_page(list, error) ?: index_records(list, error);
}
