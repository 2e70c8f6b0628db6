/*
 * How a set describes a table of `sonde top`: which labels of its metrics make a row, and what each column
 * works out from that row's series.
 *
 *	{ .keys = { { "location" } },
 *	  .figures = { { "REQS", FIGURE_COUNT, REQUESTS },
 *		       { "5XX", FIGURE_FAULTS, REQUESTS, { "status", "5*" } },
 *		       LATENCY_FIGURES(DURATION) } }
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define VIEWS_MAX 12 /* for one set */
#define VIEW_KEYS_MAX 8
#define VIEW_FIGURES_MAX 8

/* The first four are shown for each second, or as totals. */
enum figure_kind {
	FIGURE_COUNT,  /* a counter, or a histogram's count */
	FIGURE_FAULTS, /* the same, and it stands out unless it is zero */
	FIGURE_BYTES,
	FIGURE_TIME, /* a counter of nanoseconds, or a histogram's sum */
	FIGURE_P50,
	FIGURE_P99,
};

/* Zeroed, it passes every series. */
struct label_test {
	const char *label;
	const char *pattern; /* as in bash: "5*", or "@(read|write)" */
	bool negated;
};

struct figure {
	const char *heading;
	enum figure_kind kind;
	size_t metric; /* its place in the set's table; it has all the labels of the view's keys */
	struct label_test only;
};

/*
 * A key's column is left out while it is empty in every row. If a metric whose name ends in _info has the key
 * as its first label, the column shows that metric's second label: a digest's statement, or a container's
 * name.
 */
struct view_key {
	const char *label;
	const char *heading; /* if it is not the label */
	/* Rows that differ in it may count the same thing. It is shown only if they do, and then has no
	 * total. */
	bool overlaps;
};

/* A table of views ends in { 0 }. Rows are sorted by the first figure. A view with no rows is left out. */
struct top_view {
	bool overview; /* it is on the first page too */
	bool no_total; /* a sum of its rows would mean nothing */
	struct view_key keys[VIEW_KEYS_MAX];
	struct figure figures[VIEW_FIGURES_MAX];
};

/* clang-format off */
#define WHO_KEYS { "pid" }, { "unit" }, { "container_id", "container" }
#define LATENCY_FIGURES(metric) { "P50", FIGURE_P50, metric }, { "P99", FIGURE_P99, metric }
/* clang-format on */
