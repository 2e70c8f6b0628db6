/* Where a frame is drawn: the terminal, through ncurses, or plain lines of text. */
#pragma once

#include "base/buffer.h"

/* Flags. */
enum style {
	STYLE_BOLD = 1,
	STYLE_DIM = 2,
	STYLE_REVERSE = 4,
	STYLE_UNDERLINE = 8,
	STYLE_HEADING = 16,
	STYLE_ALARM = 32,
};

struct canvas {
	struct buffer *text; /* NULL for the terminal */
	int width, height;   /* text has no height */
	int x, y;
};

/* Takes the terminal over. It logs its failure. */
int canvas_open_terminal(void);
void canvas_close_terminal(void);
void canvas_resize_terminal(void);

/* An empty frame of the terminal's size, which shows at canvas_show(). */
struct canvas canvas_of_terminal(void);
void canvas_show(void);

/*
 * These take text that is already escaped. A character that has no width in the user's locale is escaped too,
 * so the terminal and sonde agree on where the cursor is.
 */
int canvas_measure(const char *text);
/* Fills `width` cells as printf would: negative aligns left, and 0 takes what it needs. The rest is cut off.
 */
void canvas_put(struct canvas *canvas, unsigned style, int width, const char *text);
/* The bytes at the start of `text` that fit in `width` cells, up to the end of its line. */
size_t canvas_fit(const char *text, int width);
/* Fills the rest of the line in this style. */
void canvas_end_line(struct canvas *canvas, unsigned style);
