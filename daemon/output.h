/* Writes to stdout without waiting for its reader, so that a slow one holds up neither rings nor signals. */
#pragma once

#include "base/buffer.h"

/*
 * Writes from the front of `text`, and removes what was written. Returns 0, -EAGAIN if the reader is behind
 * (never with `wait`), -EPIPE if it has gone, even when there is nothing to write, or another negative errno.
 */
int output_write(struct buffer *text, bool wait);
