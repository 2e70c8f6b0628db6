/* The table of `sonde trace io --top`: bytes by process and file, the busiest first. */
#pragma once

#include "base/buffer.h"
#include "probes/event.h"

#define IO_TOP_ROWS_MAX 8192
#define IO_TOP_ROWS_SHOWN 30

struct io_top;

struct io_top *io_top_new(uint64_t now_ns);
void io_top_free(struct io_top *top);

/* `task` is NULL when unknown. `what` is the file, or for I/O that has none, a word in brackets. */
void io_top_add(struct io_top *top, const struct task_id *task, const char *what, bool written,
		uint64_t bytes);

/* Shows rates since the last call, and totals. Rows that do not fit are summed in the last. */
void io_top_draw(struct io_top *top, uint64_t now_ns, struct buffer *out);
