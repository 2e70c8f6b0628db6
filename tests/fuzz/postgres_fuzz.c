/* A PostgreSQL connection: a byte of flags, and then calls, each a byte with its direction and size, and its
 * data. */
#include "tests/unit/postgres_rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *end = data + size;

	if (!size)
		return 0;
	rig_start(*data & 1, *data & 2);
	for (data++; data < end;) {
		size_t length = MIN((size_t)(*data & 0x7f), (size_t)(end - data - 1));

		if (length && !(*data & 0x80) && !rig.now_ns)
			framer_may_begin(memcpy((uint8_t[8]){ 0 }, data + 1, MIN(length, 8UL)),
					 MIN(length, 8UL));
		rig_call(*data & 0x80, data + 1, length);
		data += 1 + length;
	}
	rig_close();
	if (rig.decoder->pool.bytes)
		abort();
	rig_stop();
	return 0;
}
