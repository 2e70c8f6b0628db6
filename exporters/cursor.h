/*
 * A walk over the metric store that may pause while series and families come and go. It meets once each
 * series that is there throughout. It meets no name twice: a family that is made after the walk began is left
 * out, and so is a series that is made after the walk reached its family.
 */
#pragma once

#include "exporters/store.h"

struct cursor {
	struct metrics *store;
	struct metric *metric;
	struct series *series; /* NULL before and after the family's series */
	uint64_t last_family;  /* serial numbers */
	uint64_t last_series;  /* 0 until the walk has entered the family */
	struct cursor *prev, *next;
};

/* Close it before the store is freed. */
void cursor_open(struct cursor *cursor, struct metrics *store);
void cursor_close(struct cursor *cursor);

/* The series at hand, or NULL at the end. */
const struct series *cursor_peek(struct cursor *cursor);

/* Steps past the series that cursor_peek() has just given. */
static inline void cursor_advance(struct cursor *cursor)
{
	cursor->series = cursor->series->hh.next;
}

/* For the store, before it unlinks one. A family has no series by then. */
void cursors_leave_series(const struct series *series);
void cursors_leave_family(const struct metric *metric);
