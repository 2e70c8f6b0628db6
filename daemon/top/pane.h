/* One table on a page of `sonde top`: its cells as text, before they are fitted to the screen. */
#pragma once

#include "base/buffer.h"
#include "exporters/top_view.h"

#define PANE_COLUMNS_MAX (VIEW_KEYS_MAX + VIEW_FIGURES_MAX)

struct pane_column {
	char heading[32];
	bool numeric;
	bool hidden;
};

struct pane_cell {
	size_t text;	    /* where it is in the pane's text */
	double number, tie; /* sorted by the first, and then the second */
	bool alarming;
};

struct pane_row {
	uint64_t identity; /* the same in every frame, so that the cursor stays with it */
	bool total;	   /* it stays first */
	bool idle;
	const struct kept *record; /* that it stands for, if any */
	struct pane_cell cells[PANE_COLUMNS_MAX];
};

/* What the user has done to a pane, which outlives its rows. Starts zeroed. */
struct pane_place {
	bool sort_chosen, reversed;
	size_t sort;
	size_t cursor, scroll;
	uint64_t selected; /* the identity of the cursor's row */
};

/* Starts zeroed. */
struct pane {
	const char *title; /* NULL for none */
	const char *empty; /* what to say if it has no rows; with NULL it is then left out */
	size_t page;	   /* that Enter leads to, or 0 to show the row in full */
	size_t first_sort;
	struct pane_place *place;
	struct pane_column columns[PANE_COLUMNS_MAX];
	size_t column_count;
	struct buffer rows, text;
};

void pane_clear(struct pane *pane);

/* The heading is put in capitals. */
void pane_add_column(struct pane *pane, const char *heading, const char *suffix, bool numeric);
/* Copies `text`, which is already escaped. A zeroed cell is empty. */
struct pane_cell pane_cell(struct pane *pane, const char *text);
/* Whether some text of the row has `filter` in it, in any case. */
bool pane_row_matches(const struct pane *pane, const struct pane_row *row, const char *filter);
void pane_add_row(struct pane *pane, const struct pane_row *row);

/* Once it has its rows: hides the columns of text that are empty, sorts, and finds the cursor's row again. */
void pane_arrange(struct pane *pane);

void pane_move_cursor(struct pane *pane, long rows);
/* To the next column that is shown, or with -1 the one before. */
void pane_move_sort(struct pane *pane, int step);

static inline size_t pane_row_count(const struct pane *pane)
{
	return pane->rows.size / sizeof(struct pane_row);
}

static inline struct pane_row *pane_row(const struct pane *pane, size_t i)
{
	return (struct pane_row *)pane->rows.data + i;
}

static inline const char *pane_text(const struct pane *pane, const struct pane_cell *cell)
{
	return cell->text && !pane->text.failed ? pane->text.data + cell->text : "";
}
