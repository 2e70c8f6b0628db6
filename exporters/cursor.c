#include "exporters/cursor.h"

#include <utlist.h>

void cursor_open(struct cursor *cursor, struct metrics *store)
{
	*cursor = (struct cursor){ .store = store, .metric = store->families, .last_family = store->serial };
	DL_APPEND(store->cursors, cursor);
}

void cursor_close(struct cursor *cursor)
{
	DL_DELETE(cursor->store->cursors, cursor);
}

static void next_family(struct cursor *cursor)
{
	cursor->metric = cursor->metric->next;
	cursor->series = NULL;
	cursor->last_series = 0;
}

/* Both lists are in the order of making, so whatever is too new is at the end. */
const struct series *cursor_peek(struct cursor *cursor)
{
	for (; cursor->metric && cursor->metric->serial <= cursor->last_family; next_family(cursor)) {
		if (!cursor->last_series) {
			cursor->series = cursor->metric->series;
			cursor->last_series = cursor->store->serial;
		}
		if (cursor->series && cursor->series->serial <= cursor->last_series)
			return cursor->series;
	}
	return NULL;
}

void cursors_leave_series(const struct series *series)
{
	struct cursor *cursor;

	DL_FOREACH (series->metric->store->cursors, cursor)
		if (cursor->series == series)
			cursor_advance(cursor);
}

void cursors_leave_family(const struct metric *metric)
{
	struct cursor *cursor;

	DL_FOREACH (metric->store->cursors, cursor)
		if (cursor->metric == metric)
			next_family(cursor);
}
