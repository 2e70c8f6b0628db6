/* Bytes that are made a piece at a time, so that neither memory nor a turn of the loop follows their size. */
#pragma once

#include "base/buffer.h"

/* About this much is encoded in one step. */
#define STREAM_PIECE_BYTES ((size_t)64 * 1024)

/* The first member of each kind of stream. */
struct stream {
	/* Does one step, which may append nothing. Returns 1 if more follows, 0 or -ENOMEM. */
	int (*read)(struct stream *stream, struct buffer *out);
	/* The memory that it holds between steps. */
	size_t (*held_bytes)(const struct stream *stream);
	void (*free)(struct stream *stream);
};

static inline void stream_free(struct stream *stream)
{
	if (stream)
		stream->free(stream);
}

/* Each of these takes its argument, also when it returns NULL for want of memory. */
struct stream *stream_of_buffer(struct buffer *buffer);
struct stream *stream_gzip(struct stream *plain);
