/* What `sonde top` has to show: the latest readings, the user's choices, and the panes that follow from them.
 */
#pragma once

#include "daemon/top/figures.h"
#include "daemon/top/reading.h"

/* Rates and quantiles cover about so long, from readings that are kept this far apart. */
#define SPAN_SECONDS 10
#define KEPT_EVERY_SECONDS 2
#define READINGS_MAX (SPAN_SECONDS / KEPT_EVERY_SECONDS + 2)

#define FILTER_BYTES_MAX 128
/* The sets' views, and then losses, what is in progress, and kept records. */
#define PANES_MAX (SETS_MAX * VIEWS_MAX + 3)

/* Starts zeroed. */
struct model {
	struct reading *readings[READINGS_MAX]; /* the oldest first */
	size_t reading_count;
	unsigned silent_seconds; /* for which the daemon has owed an answer */

	size_t page; /* 0 for the overview, and then one for each set */
	bool totals, paused, zoomed, typing;
	char filter[FILTER_BYTES_MAX];
	struct pane_place places[PANES_MAX], *focused;

	/* Lines that are shown in place of the page: the help, or a row in full. */
	struct buffer sheet;
	size_t sheet_scroll;

	struct pane panes[PANES_MAX];
	size_t pane_count, focus;
};

void model_clear(struct model *model);

/* Takes a reading that succeeded. */
void model_add_reading(struct model *model, struct reading *reading);
/* These two need one. */
struct span model_span(const struct model *model);
int model_make_panes(struct model *model);

/* Fills the sheet with the row at the cursor. */
void model_open_row(struct model *model);

static inline const struct reading *model_latest(const struct model *model)
{
	return model->readings[model->reading_count - 1];
}

static inline bool model_shows_set(const struct model *model, size_t set)
{
	return model->page == 0 || model->page == set + 1;
}
