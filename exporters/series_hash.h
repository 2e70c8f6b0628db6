/* The key for metric_recall(). Inline, since it is on every event's path and most sizes are constants. */
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "exporters/metrics.h"

static inline struct series_hash series_hash_of(const void *bytes, size_t size)
{
	XXH128_hash_t hash = XXH3_128bits(bytes, size);

	return (struct series_hash){ hash.low64, hash.high64 };
}
