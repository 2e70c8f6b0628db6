#include "daemon/top/keys.h"

#include <curses.h>
#include <errno.h>

#include "base/text.h"

#define ESCAPE '\033'
#define DELETE '\177'
#define CONTROL(letter) ((letter)&0x1f)
#define TO_THE_END (1L << 30)

static const char help[] =
	"Left, Right, 0-9   Another page: the overview, or one set.\n"
	"Tab, Shift-Tab     The next table, or the one before.\n"
	"Up, Down, j, k     The next row. PgUp, PgDn, Home and End go further.\n"
	"Enter              Show the row or record in full. On a set's table in the\n"
	"                   overview, go to that set's page.\n"
	"z                  Give the table the whole screen, or take that back.\n"
	"s, >, <            Sort by the next column, or the one before. It is underlined.\n"
	"r                  Reverse the order.\n"
	"/                  Show only rows that have some text in them, in any case.\n"
	"t                  Switch between the last seconds and the totals of /metrics.\n"
	"p, Space           Pause, or go on. The other keys still work.\n"
	"Esc                Go back: drop the zoom, then the filter, then the page.\n"
	"?, h               This list.\n"
	"q, Ctrl-C          Quit.\n"
	"\n"
	"A number after a table's first heading says how many rows it has. A text that\n"
	"ends in ~ is cut short. TIME/s adds durations up, so 2.00s means that two were\n"
	"under way on average.\n";

/* How many rows a key moves by, or 0. */
static long movement(int key)
{
	switch (key) {
	case KEY_UP:
	case 'k':
		return -1;
	case KEY_DOWN:
	case 'j':
		return 1;
	case KEY_PPAGE:
		return -LINES / 2;
	case KEY_NPAGE:
		return LINES / 2;
	case KEY_HOME:
		return -TO_THE_END;
	case KEY_END:
		return TO_THE_END;
	default:
		return 0;
	}
}

static bool is_enter(int key)
{
	return key == '\r' || key == '\n' || key == KEY_ENTER;
}

static void type_filter(struct model *model, int key)
{
	size_t size = strlen(model->filter);

	if (key == ESCAPE || key == CONTROL('u'))
		size = 0;
	else if (key == KEY_BACKSPACE || key == DELETE || key == '\b')
		size = size ? utf8_prefix(model->filter, size, size - 1) : 0;
	else if (key >= ' ' && key < KEY_MIN && size + 1 < sizeof(model->filter))
		model->filter[size++] = (char)key;
	model->filter[size] = '\0';
	model->typing = key != ESCAPE && !is_enter(key);
}

static void read_sheet(struct model *model, int key)
{
	model->sheet_scroll = MAX((long)model->sheet_scroll + movement(key), 0);
	if (key == ESCAPE || key == KEY_LEFT || key == '?' || is_enter(key)) {
		buffer_free(&model->sheet);
		model->sheet_scroll = 0;
	}
}

static void turn_to(struct model *model, size_t page)
{
	model->page = page % (probe_set_count + 1);
	model->focused = NULL;
	model->zoomed = false;
}

static void go_back(struct model *model)
{
	if (model->zoomed)
		model->zoomed = false;
	else if (*model->filter)
		*model->filter = '\0';
	else
		turn_to(model, 0);
}

static void act_on_pane(struct model *model, struct pane *pane, int key)
{
	model->focused = pane->place;
	if (movement(key)) {
		pane_move_cursor(pane, movement(key));
	} else if (key == '\t' || key == KEY_BTAB) {
		size_t step = key == '\t' ? 1 : model->pane_count - 1;

		model->focused = model->panes[(model->focus + step) % model->pane_count].place;
	} else if (key == 's' || key == '>' || key == '<') {
		pane_move_sort(pane, key == '<' ? -1 : 1);
	} else if (key == 'r') {
		pane->place->reversed = !pane->place->reversed;
		pane->place->cursor = 0;
	} else if (key == 'z') {
		model->zoomed = !model->zoomed;
	} else if (is_enter(key) && pane->page) {
		model->page = pane->page;
	} else if (is_enter(key) && pane_row_count(pane)) {
		model_open_row(model);
	}
}

static void act(struct model *model, int key)
{
	if (key >= '0' && key <= '9' && (size_t)(key - '0') <= probe_set_count)
		turn_to(model, key - '0');
	else if (key == KEY_LEFT || key == KEY_RIGHT)
		turn_to(model, model->page + (key == KEY_RIGHT ? 1 : probe_set_count));
	else if (key == ESCAPE)
		go_back(model);
	else if (key == '/')
		model->typing = true;
	else if (key == 't')
		model->totals = !model->totals;
	else if (key == 'p' || key == ' ')
		model->paused = !model->paused;
	else if (key == '?' || key == 'h')
		buffer_puts(&model->sheet, help);
	else if (model->pane_count)
		act_on_pane(model, &model->panes[model->focus], key);
}

int keys_take(struct model *model)
{
	int key = getch();

	if (key == ERR)
		return 0;
	if (key == CONTROL('l'))
		clearok(curscr, true);
	else if (model->typing)
		type_filter(model, key);
	else if (key == 'q')
		return -ECANCELED;
	else if (model->sheet.size)
		read_sheet(model, key);
	else
		act(model, key);
	return 1;
}
