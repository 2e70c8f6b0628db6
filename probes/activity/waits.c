#include "probes/activity/waits.h"

#include "base/macros.h"

const struct field wait_fields[] = {
	[WAIT_CPU] = { "cpu" },
	[WAIT_QUEUE] = { "queue" },
	[WAIT_SLEEP] = { "sleep" },
	[WAIT_DISK] = { "disk", .optional = true },
	[WAIT_LOCK] = { "lock", .optional = true },
	[WAIT_CLIENT] = { "client", .optional = true },
	{ 0 },
};

void waits_add_time(struct waits *waits, const struct activity_time *time)
{
	waits->ns[WAIT_CPU] += time->cpu_ns;
	waits->ns[WAIT_QUEUE] += time->queue_ns;
}

void waits_add_note(struct waits *waits, const struct activity_note *note)
{
	waits_add_time(waits, &note->time);
	waits->ns[WAIT_DISK] += note->disk_ns;
	waits->ns[WAIT_CLIENT] += note->client_ns;
	waits->blocked_ns = note->blocked_ns ?: waits->blocked_ns;
}

void waits_settle(struct waits *waits, uint64_t duration_ns)
{
	/* The time on a CPU can be a tick out. */
	static const enum wait_state order[] = { WAIT_LOCK, WAIT_DISK, WAIT_CLIENT, WAIT_QUEUE, WAIT_CPU };

	for (size_t i = 0; i < ELEMENTSOF(order); i++) {
		waits->ns[order[i]] = MIN(waits->ns[order[i]], duration_ns);
		duration_ns -= waits->ns[order[i]];
	}
	waits->ns[WAIT_SLEEP] = duration_ns;
}

struct value waits_value(const struct waits *waits, bool detailed, struct value members[static WAIT_STATES])
{
	for (size_t i = 0; i < WAIT_STATES; i++)
		members[i] = detailed || i < WAIT_BASIC_STATES ? DURATION_VALUE(waits->ns[i]) : NULL_VALUE;
	return OBJECT_VALUE(members);
}

void waits_draw(struct buffer *out, const struct value *waits)
{
	struct time_part parts[WAIT_STATES];

	if (waits->type != VALUE_OBJECT)
		return;
	for (size_t i = 0; i < WAIT_STATES; i++)
		parts[i] = (struct time_part){ wait_fields[i].name, waits->items[i].type == VALUE_DURATION
									    ? waits->items[i].number
									    : 0 };
	record_draw_bar(out, parts, WAIT_STATES);
}
