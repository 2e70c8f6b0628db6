/* Records that a command has fetched from the daemon. */
#pragma once

#include "daemon/kept_record.h"

/* Starts zeroed. Each fetch replaces what it holds. */
struct kept_list {
	struct kept_page page;	     /* the last one's head */
	const struct kept **records; /* oldest first */
	size_t count;
	struct buffer bytes;
};

/* After a negative errno, `error` has the cause and what to do about it. */
int kept_list_fetch(struct kept_list *list, const char *socket, struct kept_query query,
		    struct buffer *error);
/* The list is empty if the record has gone. */
int kept_list_fetch_one(struct kept_list *list, const char *socket, uint64_t id, struct buffer *error);
int kept_list_fetch_running(struct kept_list *list, const char *socket, struct buffer *error);
void kept_list_clear(struct kept_list *list);

static inline int kept_list_get(const struct kept_list *list, size_t index, struct kept_record *record)
{
	return kept_record_unpack(record, list->records[index], list->page.run);
}
