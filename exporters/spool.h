/* A queue of pieces to be sent. All but the first megabyte waits compressed. Zeroed, it is empty. */
#pragma once

#include "base/buffer.h"

struct spool {
	struct spooled *pieces;
	size_t size;	   /* of the pieces as they were given */
	size_t held_bytes; /* as they are kept */
};

/* Both return 0 or -ENOMEM. The second appends the oldest piece, and there must be one. */
int spool_put(struct spool *spool, const char *data, size_t size);
int spool_take(struct spool *spool, struct buffer *out);

void spool_clear(struct spool *spool);
