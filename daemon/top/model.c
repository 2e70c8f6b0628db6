#include "daemon/top/model.h"

#include <errno.h>

#include "base/clock.h"
#include "daemon/top/records.h"

/* A reading may come this much sooner or later than its time. */
#define SLACK_NS (250 * NS_PER_MS)

enum {
	LOSSES_PLACE = SETS_MAX * VIEWS_MAX,
	RUNNING_PLACE,
	RECORDS_PLACE,
};

static void clear_panes(struct model *model)
{
	while (model->pane_count)
		pane_clear(&model->panes[--model->pane_count]);
}

void model_clear(struct model *model)
{
	clear_panes(model);
	while (model->reading_count)
		reading_free(model->readings[--model->reading_count]);
	buffer_free(&model->sheet);
}

/* ---- Readings ---- */

static void drop_reading(struct model *model, size_t i)
{
	reading_free(model->readings[i]);
	memmove(model->readings + i, model->readings + i + 1, (--model->reading_count - i) * sizeof(void *));
}

void model_add_reading(struct model *model, struct reading *reading)
{
	struct reading **kept = model->readings;
	size_t count = model->reading_count;

	clear_panes(model);
	if (count > 1 &&
	    kept[count - 1]->time_ns - kept[count - 2]->time_ns < KEPT_EVERY_SECONDS * NS_PER_S - SLACK_NS &&
	    reading->time_ns - kept[count - 2]->time_ns < SPAN_SECONDS * NS_PER_S)
		drop_reading(model, count - 1);
	while (model->reading_count == READINGS_MAX ||
	       (model->reading_count > 1 &&
		reading->time_ns - kept[0]->time_ns > SPAN_SECONDS * NS_PER_S + SLACK_NS))
		drop_reading(model, 0);
	kept[model->reading_count++] = reading;
}

struct span model_span(const struct model *model)
{
	const struct reading *now = model_latest(model), *before = model->readings[0];

	return (struct span){ &now->snapshot, model->totals ? NULL : &before->snapshot,
			      (double)(now->time_ns - before->time_ns) / NS_PER_S };
}

/* ---- Panes ---- */

static struct pane *begin_pane(struct model *model, size_t place, const char *title)
{
	struct pane *pane = &model->panes[model->pane_count++];

	*pane = (struct pane){ .title = title, .place = &model->places[place] };
	return pane;
}

static int end_pane(struct model *model, struct pane *pane)
{
	if (pane->rows.failed || pane->text.failed)
		return -ENOMEM;
	if (pane_row_count(pane) == 0 && !pane->empty) {
		pane_clear(pane);
		model->pane_count--;
		return 0;
	}
	pane_arrange(pane);
	if (pane->place == model->focused)
		model->focus = pane - model->panes;
	return 0;
}

static int add_views(struct model *model, size_t index)
{
	const struct probe_set *set = probe_sets[index];
	int r = 0;

	for (size_t i = 0; r == 0 && set->views && i < VIEWS_MAX && set->views[i].keys[0].label; i++) {
		struct pane *pane;

		if (model->page == 0 && !set->views[i].overview)
			continue;
		pane = begin_pane(model, index * VIEWS_MAX + i, model->page ? NULL : set->name);
		pane->page = model->page ? 0 : index + 1;
		if (i == 0 && model->page)
			pane->empty = *model->filter ? "nothing matches the filter" : "nothing counted yet";
		r = figures_fill(pane, &(struct figures_query){ &set->views[i], set->metrics,
								model_span(model), model->filter })
			    ?: end_pane(model, pane);
	}
	return r;
}

static int add_losses(struct model *model)
{
	static const struct metric_spec metric = { "sonde_events_lost_total" };
	const char *set = model->page ? probe_sets[model->page - 1]->name : "*";
	const struct top_view view = {
		.keys = { { "set" }, { "reason" } },
		.figures = { { "LOST", FIGURE_FAULTS, 0, { "set", set } } },
		.no_total = true,
	};
	struct pane *pane = begin_pane(model, LOSSES_PLACE, "lost events");

	return figures_fill(pane, &(struct figures_query){ &view, &metric, model_span(model), model->filter,
							   .only_active = true })
		       ?: end_pane(model, pane);
}

static int add_records(struct model *model, bool running)
{
	const struct reading *latest = model_latest(model);
	const struct records_query query = { running ? &latest->running : &latest->kept, running,
					     model->page ? probe_sets[model->page - 1] : NULL, model->filter,
					     latest->wall };
	struct pane *pane =
		begin_pane(model, running ? RUNNING_PLACE : RECORDS_PLACE, running ? "running" : "kept");

	if (!running)
		pane->empty = latest->kept.page.complete_from_wall_ns
				      ? "none among the latest records; `sonde events` searches all"
				      : "nothing is kept, since keep in [events] is 0";
	return records_fill(pane, &query) ?: end_pane(model, pane);
}

int model_make_panes(struct model *model)
{
	int r = 0;

	clear_panes(model);
	model->focus = 0;
	for (size_t i = 0; r == 0 && i < probe_set_count; i++)
		if (model_shows_set(model, i) && model_latest(model)->sets[i].state == SET_RUNNING)
			r = add_views(model, i);
	r = r ?: add_losses(model);
	return r ?: add_records(model, true) ?: add_records(model, false);
}

void model_open_row(struct model *model)
{
	const struct pane *pane = &model->panes[model->focus];
	const struct pane_row *row = pane_row(pane, pane->place->cursor);

	if (row->record) {
		records_put_in_full(row->record, model_latest(model)->kept.page.run, &model->sheet);
		return;
	}
	for (size_t i = 0; i < pane->column_count; i++)
		if (row->cells[i].text)
			buffer_printf(&model->sheet, "%-11s %s\n", pane->columns[i].heading,
				      pane_text(pane, &row->cells[i]));
}
