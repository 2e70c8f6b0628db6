/* The panes of kept records, and of what is in progress. */
#pragma once

#include "daemon/kept_list.h"
#include "daemon/top/pane.h"

struct records_query {
	const struct kept_list *list;
	bool running;
	const struct probe_set *set; /* NULL for all */
	const char *filter;
	time_t now;
};

int records_fill(struct pane *pane, const struct records_query *query);

/* As `sonde events --id` prints it. */
void records_put_in_full(const struct kept *kept, uint16_t run, struct buffer *out);
