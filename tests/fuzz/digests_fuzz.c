/* The table's verdicts must agree with a plain list of the members that they imply. */
#include <stdbool.h>
#include <stdlib.h>

#include "probes/sql/digests.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t capacity = size ? data[0] % 16 : 0, count = 0;
	struct digest_table *table = digest_table_new(capacity);
	bool member[256] = { false };

	for (size_t i = 1; table && i + 3 <= size; i += 3) {
		/* Few buckets and few candidate slots, so that both collide. */
		uint64_t digest = (uint64_t)(data[i] % 8) << 32 | data[i], evicted = 0;
		enum digest_verdict verdict =
			digest_table_note(table, digest, UINT64_MAX >> (data[i + 1] % 64),
					  UINT64_MAX >> (data[i + 2] % 64), &evicted);

		if ((verdict == DIGEST_MEMBER) != member[data[i]])
			abort();
		count += verdict == DIGEST_ADMITTED;
		if (verdict == DIGEST_REPLACED && !member[evicted & 0xff])
			abort();
		if (verdict == DIGEST_REPLACED)
			member[evicted & 0xff] = false;
		if (count > capacity || (verdict >= DIGEST_REPLACED && count < capacity))
			abort();
		member[data[i]] = verdict != DIGEST_OVERFLOW;
	}
	digest_table_free(table);
	return 0;
}
