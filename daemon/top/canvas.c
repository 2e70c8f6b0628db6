#include "daemon/top/canvas.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#include "base/log.h"
#include "base/text.h"

#define ESCAPE_CELLS 4 /* \xff */
#define ESCAPE_KEY_MS 50

enum {
	PAIR_HEADING = 1,
	PAIR_ALARM,
};

/* ---- The terminal ---- */

int canvas_open_terminal(void)
{
	const char *no_color = getenv("NO_COLOR");

	if (!newterm(NULL, stdout, stdin)) {
		log_error(
			"the terminal type \"%s\" is not known here; try `TERM=xterm sonde top`, or `sonde top | cat`",
			getenv("TERM") ?: "");
		return -ENOENT;
	}
	cbreak();
	noecho();
	nonl();
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(ESCAPE_KEY_MS);
	curs_set(0);
	if ((!no_color || !*no_color) && has_colors() && start_color() == OK && use_default_colors() == OK) {
		init_pair(PAIR_HEADING, COLOR_CYAN, -1);
		init_pair(PAIR_ALARM, COLOR_RED, -1);
	}
	return 0;
}

void canvas_close_terminal(void)
{
	endwin();
	delscreen(set_term(NULL));
}

void canvas_resize_terminal(void)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
		resizeterm(size.ws_row, size.ws_col);
	clearok(curscr, true);
}

struct canvas canvas_of_terminal(void)
{
	erase();
	return (struct canvas){ .width = COLS, .height = LINES };
}

void canvas_show(void)
{
	refresh();
}

static void set_style(unsigned style)
{
	int pair = style & STYLE_ALARM ? PAIR_ALARM : style & STYLE_HEADING ? PAIR_HEADING : 0;

	attr_set((style & (STYLE_BOLD | STYLE_ALARM | STYLE_HEADING) ? A_BOLD : 0) |
			 (style & STYLE_DIM ? A_DIM : 0) | (style & STYLE_REVERSE ? A_REVERSE : 0) |
			 (style & STYLE_UNDERLINE ? A_UNDERLINE : 0),
		 COLOR_PAIRS > pair ? pair : 0, NULL);
}

/* ---- Text ---- */

struct glyph {
	uint32_t character; /* 0 if its bytes are shown as escapes */
	size_t bytes;
	int cells;
};

static struct glyph glyph_at(const char *text)
{
	uint32_t character = 0;
	size_t bytes = MAX(utf8_decode(text, strnlen(text, 4), &character), 1);
	int cells = wcwidth((wchar_t)character);

	return cells > 0 ? (struct glyph){ character, bytes, cells }
			 : (struct glyph){ 0, bytes, ESCAPE_CELLS * (int)bytes };
}

int canvas_measure(const char *text)
{
	int cells = 0;

	for (struct glyph glyph; *text; text += glyph.bytes) {
		glyph = glyph_at(text);
		cells += glyph.cells;
	}
	return cells;
}

size_t canvas_fit(const char *text, int width)
{
	size_t size = 0;

	for (struct glyph glyph; text[size] && text[size] != '\n'; size += glyph.bytes) {
		glyph = glyph_at(text + size);
		width -= glyph.cells;
		if (width < 0)
			break;
	}
	return size;
}

static void put_glyph(struct canvas *canvas, const char *bytes, struct glyph glyph)
{
	wchar_t character = (wchar_t)glyph.character;

	if (canvas->text)
		buffer_append(canvas->text, bytes, glyph.bytes);
	else
		mvaddnwstr(canvas->y, canvas->x, &character, 1);
	canvas->x += glyph.cells;
}

static void put_ascii(struct canvas *canvas, char c, int count)
{
	while (count-- > 0)
		put_glyph(canvas, &c, (struct glyph){ c, 1, 1 });
}

static void put_text(struct canvas *canvas, const char *text, size_t size)
{
	for (const char *end = text + size; text < end;) {
		struct glyph glyph = glyph_at(text);
		char escape[ESCAPE_CELLS + 1];

		if (glyph.character)
			put_glyph(canvas, text, glyph);
		for (size_t i = 0; !glyph.character && i < glyph.bytes; i++) {
			snprintf(escape, sizeof(escape), "\\x%02x", (unsigned char)text[i]);
			for (size_t at = 0; at < ESCAPE_CELLS; at++)
				put_ascii(canvas, escape[at], 1);
		}
		text += glyph.bytes;
	}
}

void canvas_put(struct canvas *canvas, unsigned style, int width, const char *text)
{
	int needed = canvas_measure(text), room = MIN(abs(width) ?: needed, canvas->width - canvas->x);
	int end = canvas->x + room;

	if (room <= 0)
		return;
	if (!canvas->text)
		set_style(style);
	put_ascii(canvas, ' ', width > 0 ? room - needed : 0);
	put_text(canvas, text, canvas_fit(text, needed > room ? room - 1 : room));
	put_ascii(canvas, '~', needed > room);
	put_ascii(canvas, ' ', end - canvas->x);
}

void canvas_end_line(struct canvas *canvas, unsigned style)
{
	struct buffer *text = canvas->text;

	if (text) {
		while (text->size && text->data[text->size - 1] == ' ')
			text->size--;
		buffer_putc(text, '\n');
	} else {
		canvas_put(canvas, style, canvas->width, "");
	}
	canvas->x = 0;
	canvas->y++;
}
