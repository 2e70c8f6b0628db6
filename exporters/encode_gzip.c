#include <errno.h>
#define ZLIB_CONST
#include <zlib.h>

#include "exporters/encode.h"

#define GZIP_WINDOW_BITS (15 + 16)
#define CHUNK_BYTES 65536

int encode_gzip(const struct buffer *in, struct buffer *out)
{
	z_stream stream = { .next_in = (const Bytef *)in->data, .avail_in = in->size };
	/* The fastest level: the loop waits for this, and a scrape is repetitive enough anyway. */
	int status = deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, 8, Z_DEFAULT_STRATEGY);

	while (status == Z_OK && buffer_grow(out, CHUNK_BYTES)) {
		stream.next_out = (Bytef *)out->data + out->size;
		stream.avail_out = CHUNK_BYTES;
		status = deflate(&stream, Z_FINISH);
		out->size += CHUNK_BYTES - stream.avail_out;
	}
	deflateEnd(&stream);
	return status == Z_STREAM_END ? 0 : -ENOMEM;
}
