/* Works out the table that a view describes. */
#pragma once

#include "daemon/top/pane.h"
#include "exporters/snapshot.h"

/* The time that figures are about. */
struct span {
	const struct snapshot *now;
	const struct snapshot *before; /* NULL for totals */
	double seconds;		       /* between the two; with 0, no rate is known yet */
};

struct figures_query {
	const struct top_view *view;
	const struct metric_spec *metrics; /* that the view's figures refer to */
	struct span span;
	const char *filter;
	bool only_active; /* leave out the rows in which nothing happened during the span */
};

int figures_fill(struct pane *pane, const struct figures_query *query);
