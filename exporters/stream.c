#include "exporters/stream.h"

#include <errno.h>
#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>

#define GZIP_WINDOW_BITS (15 + 16)
#define GZIP_MEMORY_LEVEL 8
#define GZIP_STATE_BYTES ((size_t)262 * 1024) /* for those two, by zconf.h */
#define GZIP_OUTPUT_BYTES 8192

struct whole {
	struct stream stream;
	struct buffer bytes;
};

static int whole_read(struct stream *stream, struct buffer *out)
{
	const struct buffer *bytes = &((struct whole *)stream)->bytes;

	buffer_append(out, bytes->data, bytes->size);
	return bytes->failed || out->failed ? -ENOMEM : 0;
}

static size_t whole_held_bytes(const struct stream *stream)
{
	return ((const struct whole *)stream)->bytes.capacity;
}

static void whole_free(struct stream *stream)
{
	buffer_free(&((struct whole *)stream)->bytes);
	free(stream);
}

struct stream *stream_of_buffer(struct buffer *buffer)
{
	struct whole *whole = malloc(sizeof(*whole));

	if (!whole) {
		buffer_free(buffer);
		return NULL;
	}
	*whole = (struct whole){ { whole_read, whole_held_bytes, whole_free }, *buffer };
	*buffer = (struct buffer){ 0 };
	return &whole->stream;
}

struct gzip {
	struct stream stream;
	struct stream *plain;
	struct buffer piece;
	z_stream zlib;
};

static int gzip_read(struct stream *stream, struct buffer *out)
{
	struct gzip *gzip = (struct gzip *)stream;
	int more;

	gzip->piece.size = 0;
	more = gzip->plain->read(gzip->plain, &gzip->piece);
	if (more < 0)
		return more;
	gzip->zlib.next_in = (const Bytef *)gzip->piece.data;
	gzip->zlib.avail_in = gzip->piece.size;
	do {
		if (!buffer_grow(out, GZIP_OUTPUT_BYTES))
			return -ENOMEM;
		gzip->zlib.next_out = (Bytef *)out->data + out->size;
		gzip->zlib.avail_out = GZIP_OUTPUT_BYTES;
		deflate(&gzip->zlib, more ? Z_NO_FLUSH : Z_FINISH);
		out->size += GZIP_OUTPUT_BYTES - gzip->zlib.avail_out;
	} while (gzip->zlib.avail_out == 0);
	return more;
}

static size_t gzip_held_bytes(const struct stream *stream)
{
	const struct gzip *gzip = (const struct gzip *)stream;

	return GZIP_STATE_BYTES + gzip->piece.capacity + gzip->plain->held_bytes(gzip->plain);
}

static void gzip_free(struct stream *stream)
{
	struct gzip *gzip = (struct gzip *)stream;

	deflateEnd(&gzip->zlib);
	buffer_free(&gzip->piece);
	stream_free(gzip->plain);
	free(gzip);
}

struct stream *stream_gzip(struct stream *plain)
{
	struct gzip *gzip = malloc(sizeof(*gzip));

	if (!gzip) {
		stream_free(plain);
		return NULL;
	}
	*gzip = (struct gzip){ { gzip_read, gzip_held_bytes, gzip_free }, plain };
	/* The fastest level: a scrape is repetitive enough anyway. */
	if (deflateInit2(&gzip->zlib, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, GZIP_MEMORY_LEVEL,
			 Z_DEFAULT_STRATEGY) == Z_OK)
		return &gzip->stream;
	gzip_free(&gzip->stream);
	return NULL;
}
