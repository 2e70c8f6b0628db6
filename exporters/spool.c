#include "exporters/spool.h"

#include <errno.h>
#include <utlist.h>
#include <zlib.h>

#include "base/cleanup.h"

/* Enough for a family at the default cap, whose scrape then pays for no compression. */
#define PLAIN_BYTES_MAX (1 << 20)

struct spooled {
	struct spooled *prev, *next;
	size_t size, stored_size;
	bool compressed;
	char bytes[];
};

static int append(struct spool *spool, const void *bytes, size_t stored_size, size_t size, bool compressed)
{
	struct spooled *piece = malloc(sizeof(*piece) + stored_size);

	if (!piece)
		return -ENOMEM;
	*piece = (struct spooled){ .size = size, .stored_size = stored_size, .compressed = compressed };
	memcpy(piece->bytes, bytes, stored_size);
	DL_APPEND(spool->pieces, piece);
	spool->size += size;
	spool->held_bytes += stored_size;
	return 0;
}

int spool_put(struct spool *spool, const char *data, size_t size)
{
	_cleanup_free_ Bytef *packed = NULL;
	uLongf packed_size = compressBound(size);

	if (spool->size + size <= PLAIN_BYTES_MAX)
		return append(spool, data, size, size, false);
	packed = malloc(packed_size);
	if (!packed || compress2(packed, &packed_size, (const Bytef *)data, size, Z_BEST_SPEED) != Z_OK)
		return -ENOMEM;
	return append(spool, packed, packed_size, size, true);
}

static void drop_oldest(struct spool *spool)
{
	struct spooled *piece = spool->pieces;

	DL_DELETE(spool->pieces, piece);
	spool->size -= piece->size;
	spool->held_bytes -= piece->stored_size;
	free(piece);
}

int spool_take(struct spool *spool, struct buffer *out)
{
	const struct spooled *piece = spool->pieces;
	uLongf size = piece->size;

	if (!buffer_grow(out, size))
		return -ENOMEM;
	if (!piece->compressed)
		memcpy(out->data + out->size, piece->bytes, size);
	else if (uncompress((Bytef *)out->data + out->size, &size, (const Bytef *)piece->bytes,
			    piece->stored_size) != Z_OK)
		return -ENOMEM;
	out->size += size;
	drop_oldest(spool);
	return 0;
}

void spool_clear(struct spool *spool)
{
	while (spool->pieces)
		drop_oldest(spool);
}
