#include "daemon/top/pane.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

void pane_clear(struct pane *pane)
{
	buffer_free(&pane->rows);
	buffer_free(&pane->text);
	*pane = (struct pane){ 0 };
}

void pane_add_column(struct pane *pane, const char *heading, const char *suffix, bool numeric)
{
	struct pane_column *column = &pane->columns[pane->column_count++];

	snprintf(column->heading, sizeof(column->heading), "%s%s", heading, suffix);
	for (size_t i = 0; heading[i] && column->heading[i]; i++)
		column->heading[i] = (char)toupper(heading[i]);
	column->numeric = numeric;
}

struct pane_cell pane_cell(struct pane *pane, const char *text)
{
	struct pane_cell cell = { 0 };

	if (!*text)
		return cell;
	if (pane->text.size == 0)
		buffer_putc(&pane->text, '\0');
	cell.text = pane->text.size;
	buffer_append(&pane->text, text, strlen(text) + 1);
	return cell;
}

bool pane_row_matches(const struct pane *pane, const struct pane_row *row, const char *filter)
{
	for (size_t i = 0; *filter && i < pane->column_count; i++)
		if (!pane->columns[i].numeric && strcasestr(pane_text(pane, &row->cells[i]), filter))
			return true;
	return !*filter;
}

void pane_add_row(struct pane *pane, const struct pane_row *row)
{
	buffer_append(&pane->rows, row, sizeof(*row));
}

static int descending(double a, double b)
{
	return (a < b) - (a > b);
}

static int compare_cells(const struct pane *pane, size_t column, const struct pane_row *a,
			 const struct pane_row *b)
{
	const struct pane_cell *left = &a->cells[column], *right = &b->cells[column];

	if (pane->columns[column].numeric)
		return descending(left->number, right->number) ?: descending(left->tie, right->tie);
	return strverscmp(pane_text(pane, left), pane_text(pane, right));
}

static int by_chosen_column(const void *left, const void *right, void *user)
{
	const struct pane_row *a = left, *b = right;
	const struct pane *pane = user;
	int order = compare_cells(pane, pane->place->sort, a, b);

	if (a->total != b->total)
		return b->total - a->total;
	return (pane->place->reversed ? -order : order) ?: a->idle - b->idle ?: compare_cells(pane, 0, a, b);
}

static void hide_empty_columns(struct pane *pane)
{
	for (size_t i = 1; i < pane->column_count; i++) {
		bool used = false;

		for (size_t row = 0; !used && row < pane_row_count(pane); row++)
			used = pane_row(pane, row)->cells[i].text;
		pane->columns[i].hidden |= !used && !pane->columns[i].numeric;
	}
}

void pane_arrange(struct pane *pane)
{
	struct pane_place *place = pane->place;

	hide_empty_columns(pane);
	if (!place->sort_chosen || place->sort >= pane->column_count || pane->columns[place->sort].hidden)
		place->sort = pane->first_sort;
	if (pane->rows.size)
		qsort_r(pane->rows.data, pane_row_count(pane), sizeof(struct pane_row), by_chosen_column,
			pane);
	/* At the top the cursor stays there, so that whatever comes first is in sight. */
	for (size_t i = 0; place->cursor && i < pane_row_count(pane); i++) {
		if (pane_row(pane, i)->identity == place->selected) {
			place->cursor = i;
			break;
		}
	}
	pane_move_cursor(pane, 0);
}

void pane_move_cursor(struct pane *pane, long rows)
{
	struct pane_place *place = pane->place;
	long last = (long)pane_row_count(pane) - 1;

	place->cursor = MAX(MIN((long)place->cursor + rows, last), 0);
	place->selected = last < 0 ? 0 : pane_row(pane, place->cursor)->identity;
}

void pane_move_sort(struct pane *pane, int step)
{
	struct pane_place *place = pane->place;

	do
		place->sort = (place->sort + pane->column_count + step) % pane->column_count;
	while (pane->columns[place->sort].hidden);
	place->sort_chosen = true;
	place->reversed = false;
	place->cursor = 0;
}
