/*
 * Any bytes, cut any way, through the framer and the decoder. The first byte chooses the side. Then each
 * call is a byte of flags, a byte of length, and the data, which may also go straight to the decoder as an
 * event.
 */
#include "tests/unit/mysql_rig.h"

#define FROM_CLIENT 0x01
#define AFTER_GAP 0x02
#define IN_TWO_VECTORS 0x04
#define AS_EVENT 0x80
#define TEXT_LIMIT 100

static void feed_event(const uint8_t *data, size_t size)
{
	void *aligned = memcpy(malloc(size ?: 1), data, size);

	decoder_feed(rig.decoder, aligned, size);
	free(aligned);
}

static void check_outcomes(size_t from)
{
	for (size_t i = from; i < rig.count; i++) {
		const struct mysql_command *command = &rig.outcomes[i].command;

		if (command->end_ns < command->start_ns || command->text_length > TEXT_LIMIT ||
		    command->message_length > MYSQL_MESSAGE_MAX)
			abort();
	}
	if (rig.framer.conversation.waiting > MYSQL_PIPELINE_MAX)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size)
		return 0;
	rig_start(data[0] & 1, TEXT_LIMIT);
	for (size_t at = 1; at + 2 < size;) {
		uint8_t flags = data[at];
		size_t length = MIN(data[at + 1], size - at - 2), before = rig.count;
		size_t first = flags & IN_TWO_VECTORS ? length / 2 : length;
		uint8_t *bytes = (uint8_t *)data + at + 2;
		struct iovec vectors[] = { { bytes, first }, { bytes + first, length - first } };

		at += 2 + length;
		if (flags & AS_EVENT) {
			feed_event(bytes, length);
			continue;
		}
		rig.now_ns++;
		rig.framer.gap = flags & AFTER_GAP;
		rig_call(flags & FROM_CLIENT, vectors, flags & IN_TWO_VECTORS ? 2 : 1);
		check_outcomes(before);
	}
	rig_stop();
	return 0;
}
