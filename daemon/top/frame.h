/* Lays a page of `sonde top` out. */
#pragma once

#include "daemon/top/canvas.h"
#include "daemon/top/model.h"

/* Fills the terminal. It scrolls the panes to keep their cursors in sight. */
void frame_draw(struct model *model, struct canvas *canvas);

/* As text, with up to `rows` rows of each pane. */
void frame_print(const struct model *model, size_t rows, struct buffer *out);
