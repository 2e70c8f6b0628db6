#include "daemon/top/frame.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

#define NUMBER_CELLS 7
#define TEXT_CELLS_MIN 4
/* Narrower tables are stretched to this, so that the figures of all of them line up. */
#define TABLE_CELLS 100
#define PRINTED_CELLS 320
/* A pane's heading and one row. */
#define PANE_LINES_MIN 2

static void put_escaped(struct canvas *canvas, unsigned style, const char *text)
{
	_cleanup_buffer_ struct buffer escaped = { 0 };

	text_put_escaped(&escaped, text, strlen(text));
	canvas_put(canvas, style, 0, buffer_string(&escaped));
}

_printf_(3, 4) static void put_format(struct canvas *canvas, unsigned style, const char *format, ...)
{
	_cleanup_buffer_ struct buffer text = { 0 };
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(&text, format, arguments);
	va_end(arguments);
	put_escaped(canvas, style, buffer_string(&text));
}

/* ---- Above and below the panes ---- */

static void put_title(const struct model *model, struct canvas *canvas)
{
	const struct reading *latest = model_latest(model);
	struct span span = model_span(model);
	char host[256] = "", time[16];
	struct tm parts;

	gethostname(host, sizeof(host) - 1);
	strftime(time, sizeof(time), "%H:%M:%S", localtime_r(&latest->wall, &parts));
	put_format(canvas, STYLE_BOLD, "sonde %s  ", time);
	if (model->paused)
		canvas_put(canvas, STYLE_ALARM, 0, "PAUSED  ");
	if (model->silent_seconds)
		put_format(canvas, STYLE_ALARM, "no answer from the daemon for %us  ", model->silent_seconds);
	if (!span.before)
		canvas_put(canvas, 0, 0, "totals");
	else if (span.seconds > 0)
		put_format(canvas, 0, "last %.1fs", span.seconds);
	else
		canvas_put(canvas, 0, 0, "measuring");
	put_format(canvas, 0, "  %s%s%s", host, *latest->scope ? "  only " : "", latest->scope);
	canvas_end_line(canvas, 0);
}

static void put_tabs(const struct model *model, struct canvas *canvas)
{
	for (size_t page = 0; page <= probe_set_count; page++) {
		enum set_state state = page ? model_latest(model)->sets[page - 1].state : SET_RUNNING;
		unsigned style = state == SET_FAILED ? STYLE_ALARM : state == SET_RUNNING ? 0 : STYLE_DIM;

		put_format(canvas, style | (page == model->page ? STYLE_REVERSE : 0), " %zu %s ", page,
			   page ? probe_sets[page - 1]->name : "overview");
	}
	canvas_end_line(canvas, 0);
}

static void put_troubles(const struct model *model, struct canvas *canvas)
{
	for (size_t i = 0; i < probe_set_count; i++) {
		const struct set_reading *set = &model_latest(model)->sets[i];
		const char *name = probe_sets[i]->name;

		if (!model_shows_set(model, i))
			continue;
		if (set->state == SET_FAILED)
			put_format(canvas, STYLE_ALARM, "%s has failed: %s", name, set->trouble);
		else if (set->state == SET_STARTING)
			put_format(canvas, 0, "%s is starting", name);
		else if (set->state == SET_DISABLED && model->page)
			put_format(canvas, 0, "%s is off; set enabled = yes in [%s] and reload", name, name);
		else if (*set->trouble)
			put_format(canvas, 0, "%s: %s", name, set->trouble);
		else
			continue;
		canvas_end_line(canvas, 0);
	}
}

static void put_footer(const struct model *model, struct canvas *canvas)
{
	canvas->y = canvas->height - 1;
	if (model->sheet.size) {
		canvas_put(canvas, STYLE_DIM, 0, "Up, Down scroll   Esc back   q quit");
	} else if (model->typing) {
		put_format(canvas, STYLE_BOLD, "filter: %s", model->filter);
		canvas_put(canvas, STYLE_REVERSE, 1, "");
		canvas_put(canvas, STYLE_DIM, 0, "   Enter keeps it, Esc drops it");
	} else {
		if (*model->filter)
			put_format(canvas, STYLE_BOLD, "filter: %s  ", model->filter);
		canvas_put(canvas, STYLE_DIM, 0,
			   "? keys  q quit  Tab table  Enter open  s sort  / filter  p pause");
	}
}

/* ---- Panes ---- */

struct layout {
	const struct pane *pane;
	char first_heading[96];
	int widths[PANE_COLUMNS_MAX];
};

static const char *heading_of(const struct layout *layout, size_t column)
{
	return column ? layout->pane->columns[column].heading : layout->first_heading;
}

static int natural_width(const struct layout *layout, size_t column)
{
	const struct pane *pane = layout->pane;
	int width = MAX(canvas_measure(heading_of(layout, column)),
			pane->columns[column].numeric ? NUMBER_CELLS : 1);

	for (size_t i = 0; i < pane_row_count(pane); i++) {
		int cells = canvas_measure(pane_text(pane, &pane_row(pane, i)->cells[column]));

		width = MAX(width, cells);
	}
	return MIN(width, PRINTED_CELLS);
}

/* The first column says most, so it gives way only while it is wider than its heading, and twice as wide as
 * the rest. */
static int *widest_text(struct layout *layout)
{
	int *widest = &layout->widths[0];
	int most = *widest > canvas_measure(layout->first_heading) ? *widest / 2 : TEXT_CELLS_MIN;

	for (size_t i = 1; i < layout->pane->column_count; i++) {
		if (!layout->pane->columns[i].numeric && layout->widths[i] > most) {
			widest = &layout->widths[i];
			most = *widest;
		}
	}
	return widest;
}

/* Numbers are never cut. The last text takes what is spare. */
static void fit_columns(struct layout *layout, int room)
{
	const struct pane *pane = layout->pane;
	int used = -1, *last = NULL;

	for (size_t i = 0; i < pane->column_count; i++) {
		if (pane->columns[i].hidden)
			continue;
		layout->widths[i] = natural_width(layout, i);
		used += layout->widths[i] + 1;
		if (!pane->columns[i].numeric)
			last = &layout->widths[i];
	}
	for (int *widest; used > room && *(widest = widest_text(layout)) > 1; used--)
		--*widest;
	if (last)
		*last += MAX(MIN(room, TABLE_CELLS) - used, 0);
}

static void put_cell(struct canvas *canvas, const struct layout *layout, size_t column, unsigned style,
		     const char *text)
{
	const struct pane_column *about = &layout->pane->columns[column];
	int width = layout->widths[column];

	if (about->hidden)
		return;
	canvas_put(canvas, style & ~STYLE_UNDERLINE, 0, column ? " " : "");
	/* Half a number would be a wrong one. */
	if (about->numeric && canvas->x + width > canvas->width)
		text = "";
	canvas_put(canvas, style, about->numeric ? width : -width, text);
}

static void put_row(struct canvas *canvas, const struct layout *layout, const struct pane_row *row,
		    bool at_cursor)
{
	unsigned style = (at_cursor   ? STYLE_REVERSE
			  : row->idle ? STYLE_DIM
				      : 0) |
			 (row->total ? STYLE_BOLD : 0);

	for (size_t i = 0; i < layout->pane->column_count; i++)
		put_cell(canvas, layout, i, style | (row->cells[i].alarming ? STYLE_ALARM : 0),
			 pane_text(layout->pane, &row->cells[i]));
	canvas_end_line(canvas, style);
}

/* The first heading says how many rows there are, if not all of them are shown. */
static void put_pane(struct canvas *canvas, const struct pane *pane, size_t rows, bool focused)
{
	const struct pane_place *place = pane->place;
	size_t count = pane_row_count(pane), end = MIN(place->scroll + rows, count);
	struct layout layout = { pane };
	char more[32] = "";

	if (count > rows)
		snprintf(more, sizeof(more), " (%zu)", count - pane_row(pane, 0)->total);
	snprintf(layout.first_heading, sizeof(layout.first_heading), "%s%s%s%s", pane->title ?: "",
		 pane->title ? ": " : "", pane->columns[0].heading, more);
	fit_columns(&layout, canvas->width);
	for (size_t i = 0; i < pane->column_count; i++)
		put_cell(canvas, &layout, i, STYLE_HEADING | (i == place->sort ? STYLE_UNDERLINE : 0),
			 heading_of(&layout, i));
	canvas_end_line(canvas, 0);
	for (size_t i = place->scroll; i < end; i++)
		put_row(canvas, &layout, pane_row(pane, i), focused && i == place->cursor);
	if (count == 0) {
		canvas_put(canvas, focused ? STYLE_REVERSE : STYLE_DIM, 0, pane->empty);
		canvas_end_line(canvas, 0);
	}
}

static void follow_cursor(struct pane *pane, size_t rows, bool focused)
{
	struct pane_place *place = pane->place;

	if (!focused)
		place->cursor = 0;
	place->scroll = MIN(place->scroll, MAX(pane_row_count(pane), rows) - rows);
	place->scroll = MIN(MAX(place->scroll + rows, place->cursor + 1) - rows, place->cursor);
}

/* Each gets a line in turn, until it has all that it needs. Returns the lines that are left. */
static size_t share_lines(const struct pane *panes, size_t count, size_t lines, size_t *rows)
{
	for (size_t i = 0; i < count; i++)
		rows[i] = 1;
	lines -= count * PANE_LINES_MIN;
	for (size_t before = 0; lines != before;) {
		before = lines;
		for (size_t i = 0; i < count && lines; i++) {
			if (rows[i] < pane_row_count(&panes[i])) {
				rows[i]++;
				lines--;
			}
		}
	}
	return lines;
}

static void put_panes(struct model *model, struct canvas *canvas)
{
	size_t lines = MAX(canvas->height - 1 - canvas->y, 0), rows[PANES_MAX];
	size_t count = MIN(MIN(model->pane_count, lines / PANE_LINES_MIN), model->zoomed ? 1 : PANES_MAX);
	size_t first = MAX(model->focus + 1, count) - count;
	bool gaps;

	if (count == 0)
		return;
	/* A line between panes is worth having once each has a few rows. */
	gaps = share_lines(model->panes + first, count, lines, rows) >= count - 1 || lines >= 8 * count;
	if (gaps)
		share_lines(model->panes + first, count, lines - (count - 1), rows);
	for (size_t i = 0; i < count; i++) {
		follow_cursor(&model->panes[first + i], rows[i], first + i == model->focus);
		put_pane(canvas, &model->panes[first + i], rows[i], first + i == model->focus);
		canvas->y += gaps;
	}
}

/* ---- The sheet ---- */

/* Wraps its lines, and draws those that are in sight if `drawing`. Returns how many there are. */
static size_t wrap_sheet(struct model *model, struct canvas *canvas, bool drawing)
{
	size_t count = 0;

	for (const char *text = buffer_string(&model->sheet); *text; count++) {
		size_t size = canvas_fit(text, canvas->width);

		if (drawing && count >= model->sheet_scroll && canvas->y < canvas->height - 1) {
			_cleanup_buffer_ struct buffer line = { 0 };

			buffer_append(&line, text, size);
			canvas_put(canvas, 0, 0, buffer_string(&line));
			canvas_end_line(canvas, 0);
		}
		text += size + (size == 0 || text[size] == '\n');
	}
	return count;
}

static void put_sheet(struct model *model, struct canvas *canvas)
{
	size_t lines = MAX(canvas->height - 1 - canvas->y, 1), count = wrap_sheet(model, canvas, false);

	model->sheet_scroll = MIN(model->sheet_scroll, MAX(count, lines) - lines);
	wrap_sheet(model, canvas, true);
}

void frame_draw(struct model *model, struct canvas *canvas)
{
	put_title(model, canvas);
	put_tabs(model, canvas);
	if (model->sheet.size) {
		put_sheet(model, canvas);
	} else {
		put_troubles(model, canvas);
		put_panes(model, canvas);
	}
	put_footer(model, canvas);
}

void frame_print(const struct model *model, size_t rows, struct buffer *out)
{
	struct canvas canvas = { out, PRINTED_CELLS };

	put_title(model, &canvas);
	put_troubles(model, &canvas);
	for (const struct pane *pane = model->panes; pane < model->panes + model->pane_count; pane++) {
		canvas_end_line(&canvas, 0);
		put_pane(&canvas, pane, rows + (pane->rows.size && pane_row(pane, 0)->total), false);
	}
}
