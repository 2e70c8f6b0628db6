#include "daemon/top/figures.h"

#include <errno.h>
#include <fnmatch.h>
#include <math.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/table.h"
#include "base/text.h"
#include "exporters/series_hash.h"

struct amount {
	uint64_t recent, total;
	struct histogram *observed; /* for a quantile */
};

/* The series that agree in the view's keys. */
struct group {
	struct table_entry entry;
	const char *values[VIEW_KEYS_MAX];
	struct amount amounts[VIEW_FIGURES_MAX];
};

/* What an _info metric says that a value of a key stands for. */
struct meaning {
	struct table_entry entry;
	const char *text;
};

struct work {
	const struct figures_query *query;
	const struct top_view *view;
	struct pane *pane;
	size_t key_count, figure_count;
	struct table groups, meanings;
	struct group total;
	struct buffer text;
	bool failed;
};

static void free_amounts(void *user _unused_, void *entry, enum table_exit why _unused_)
{
	for (size_t i = 0; i < VIEW_FIGURES_MAX; i++)
		histogram_free(((struct group *)entry)->amounts[i].observed);
}

static void work_clear(struct work *work)
{
	table_clear(&work->groups);
	table_clear(&work->meanings);
	free_amounts(NULL, &work->total, TABLE_REMOVED);
	buffer_free(&work->text);
}

static bool is_quantile(const struct figure *figure)
{
	return figure->kind == FIGURE_P50 || figure->kind == FIGURE_P99;
}

/* ---- From series to groups ---- */

static struct table_key key_of(struct work *work, const char *const *texts, size_t count)
{
	struct series_hash hash;

	work->text.size = 0;
	for (size_t i = 0; i < count; i++)
		buffer_append(&work->text, texts[i], strlen(texts[i]) + 1);
	hash = series_hash_of(buffer_string(&work->text), work->text.size);
	return TABLE_KEY(hash.low, hash.high);
}

static struct group *group_of(struct work *work, const struct snapshot_family *family,
			      const struct snapshot_series *series)
{
	const char *values[VIEW_KEYS_MAX] = { 0 };
	struct table_key key;
	struct group *group;

	for (size_t i = 0; i < work->key_count; i++)
		values[i] = snapshot_label(family, series, work->view->keys[i].label);
	key = key_of(work, values, work->key_count);
	group = table_find(&work->groups, key) ?: table_add(&work->groups, key, sizeof(*group), 0);
	if (group)
		memcpy(group->values, values, sizeof(values));
	work->failed |= !group;
	return group;
}

static struct histogram *observations(struct work *work, struct amount *amount)
{
	if (!amount->observed)
		amount->observed = histogram_new(0);
	work->failed |= !amount->observed;
	return amount->observed;
}

static bool passes(const struct label_test *test, const struct snapshot_family *family,
		   const struct snapshot_series *series)
{
	return !test->label || (fnmatch(test->pattern, snapshot_label(family, series, test->label),
					FNM_EXTMATCH) == 0) != test->negated;
}

static void gather(struct work *work, size_t column)
{
	const struct figure *figure = &work->view->figures[column];
	const struct span *span = &work->query->span;
	const struct snapshot_family *family =
		snapshot_family(span->now, work->query->metrics[figure->metric].name);

	for (size_t i = 0; family && i < family->count; i++) {
		const struct snapshot_series *now = span->now->series[family->first + i], *before;
		struct group *group =
			now->value && passes(&figure->only, family, now) ? group_of(work, family, now) : NULL;
		struct amount *amount;

		if (!group)
			continue;
		amount = &group->amounts[column];
		before = snapshot_earlier(span->before, now);
		amount->total += figure->kind == FIGURE_TIME ? now->ns : now->value;
		amount->recent +=
			figure->kind == FIGURE_TIME ? now->ns - before->ns : now->value - before->value;
		if (is_quantile(figure) && now->value != before->value && observations(work, amount))
			snapshot_add_observations(amount->observed, now, before);
	}
}

static void learn_meanings(struct work *work, const struct snapshot_family *family, const char *label)
{
	if (fnmatch("*_info", family->name, 0) != 0 || !family->labels[1] ||
	    strcmp(family->labels[0], label) != 0)
		return;
	for (size_t i = 0; i < family->count; i++) {
		const struct snapshot_series *series = work->query->span.now->series[family->first + i];
		const char *pair[] = { label, snapshot_label(family, series, label) };
		const char *text = snapshot_label(family, series, family->labels[1]);
		struct meaning *meaning =
			*text ? table_add(&work->meanings, key_of(work, pair, 2), sizeof(*meaning), 0) : NULL;

		if (meaning)
			meaning->text = text;
	}
}

/* ---- From groups to rows ---- */

static void put_rate(struct buffer *out, double rate)
{
	if (rate >= 999500)
		buffer_printf(out, "%.2fM", rate / 1e6);
	else if (rate >= 9999.5)
		buffer_printf(out, "%.1fk", rate / 1e3);
	else
		buffer_printf(out, "%.*f", rate == 0 || rate >= 99.95 ? 0 : rate >= 9.995 ? 1 : 2, rate);
}

static struct pane_cell figure_cell(struct work *work, const struct figure *figure,
				    const struct amount *amount)
{
	const struct span *span = &work->query->span;
	struct buffer *text = &work->text;
	struct pane_cell cell;
	double number = -1;

	if (is_quantile(figure) && amount->observed)
		number = histogram_quantile(amount->observed, figure->kind == FIGURE_P50 ? 0.5 : 0.99) *
			 NS_PER_S;
	else if (!is_quantile(figure) && (!span->before || span->seconds > 0))
		number = (double)amount->recent / (span->before ? span->seconds : 1);

	text->size = 0;
	if (number < 0)
		buffer_putc(text, '-');
	else if (is_quantile(figure) || (figure->kind == FIGURE_TIME && number > 0))
		text_put_duration(text, llround(number));
	else if (figure->kind == FIGURE_BYTES)
		text_put_size(text, llround(number));
	else if (span->before)
		put_rate(text, number);
	else
		buffer_put_uint(text, amount->recent);
	cell = pane_cell(work->pane, buffer_string(text));
	cell.number = number;
	cell.tie = (double)amount->total;
	cell.alarming = figure->kind == FIGURE_FAULTS && amount->recent;
	return cell;
}

static void add_figures(struct work *work, struct pane_row *row, const struct group *group)
{
	row->idle = true;
	for (size_t i = 0; i < work->figure_count; i++) {
		row->cells[work->key_count + i] =
			figure_cell(work, &work->view->figures[i], &group->amounts[i]);
		row->idle &= group->amounts[i].recent == 0;
	}
	if (!row->idle || !work->query->only_active)
		pane_add_row(work->pane, row);
}

static void add_to_total(struct work *work, const struct group *group)
{
	for (size_t i = 0; i < work->figure_count; i++) {
		struct amount *sum = &work->total.amounts[i];

		sum->recent += group->amounts[i].recent;
		sum->total += group->amounts[i].total;
		if (group->amounts[i].observed && observations(work, sum))
			histogram_merge(sum->observed, group->amounts[i].observed);
	}
}

static void add_group(struct work *work, const struct group *group)
{
	struct pane_row row = { .identity = group->entry.key.first };

	for (size_t i = 0; i < work->key_count; i++) {
		const char *pair[] = { work->view->keys[i].label, group->values[i] };
		const struct meaning *meaning = table_find(&work->meanings, key_of(work, pair, 2));
		const char *text = meaning ? meaning->text : group->values[i];

		work->text.size = 0;
		text_put_escaped(&work->text, text, strlen(text));
		row.cells[i] = pane_cell(work->pane, buffer_string(&work->text));
	}
	if (!pane_row_matches(work->pane, &row, work->query->filter))
		return;
	add_figures(work, &row, group);
	add_to_total(work, group);
}

/* Returns whether the rows can be added up. */
static bool hide_overlaps(struct work *work)
{
	struct pane *pane = work->pane;
	bool apart = true;

	for (size_t key = 0; key < work->key_count; key++) {
		bool same = work->view->keys[key].overlaps;

		for (size_t i = 1; same && i < pane_row_count(pane); i++)
			same = strcmp(pane_text(pane, &pane_row(pane, i)->cells[key]),
				      pane_text(pane, &pane_row(pane, 0)->cells[key])) == 0;
		pane->columns[key].hidden = same;
		apart &= same || !work->view->keys[key].overlaps;
	}
	return apart;
}

static void add_columns(struct work *work)
{
	const struct snapshot *snapshot = work->query->span.now;

	for (; work->key_count < VIEW_KEYS_MAX && work->view->keys[work->key_count].label;
	     work->key_count++) {
		const struct view_key *key = &work->view->keys[work->key_count];

		pane_add_column(work->pane, key->heading ?: key->label, "", false);
		for (size_t i = 0; i < snapshot->family_count; i++)
			learn_meanings(work, &snapshot->families[i], key->label);
	}
	for (; work->figure_count < VIEW_FIGURES_MAX && work->view->figures[work->figure_count].heading;
	     work->figure_count++) {
		const struct figure *figure = &work->view->figures[work->figure_count];

		pane_add_column(work->pane, figure->heading,
				work->query->span.before && !is_quantile(figure) ? "/s" : "", true);
		gather(work, work->figure_count);
	}
	work->pane->first_sort = work->key_count;
}

int figures_fill(struct pane *pane, const struct figures_query *query)
{
	_cleanup_(work_clear) struct work work = {
		.query = query,
		.view = query->view,
		.pane = pane,
		.groups = { .max_entries = SIZE_MAX, .on_exit = free_amounts },
		.meanings = { .max_entries = SIZE_MAX },
	};

	add_columns(&work);
	for (const struct group *group = table_oldest(&work.groups); group; group = table_newer(group))
		add_group(&work, group);
	if (hide_overlaps(&work) && !query->view->no_total && pane_row_count(pane) > 1)
		add_figures(&work, &(struct pane_row){ .total = true, .cells = { pane_cell(pane, "(all)") } },
			    &work.total);
	return work.failed || work.text.failed ? -ENOMEM : 0;
}
