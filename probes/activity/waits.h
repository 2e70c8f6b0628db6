/* Where an activity's time went, from the notes that the kernel side sends. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "exporters/record.h"
#include "probes/activity/note.h"

enum wait_state {
	WAIT_CPU,
	WAIT_QUEUE,
	WAIT_SLEEP, /* whatever is in no other state */
	WAIT_BASIC_STATES,
	WAIT_DISK = WAIT_BASIC_STATES,
	WAIT_LOCK,
	WAIT_CLIENT,
	WAIT_STATES,
};

/* The members of a record's `waits`, which are also the values of the `state` label. */
extern const struct field wait_fields[WAIT_STATES + 1];

struct waits {
	uint64_t ns[WAIT_STATES];
	uint64_t blocked_ns; /* its last long wait that no other activity ended */
};

/* For a note with no `waker`. Only the source can tell whether one that has is a lock. */
void waits_add_note(struct waits *waits, const struct activity_note *note);
void waits_add_time(struct waits *waits, const struct activity_time *time);

/* Makes the states add up to the duration. If they overlap, the surest keep their time. */
void waits_settle(struct waits *waits, uint64_t duration_ns);

/* The value points into `members`. */
struct value waits_value(const struct waits *waits, bool detailed, struct value members[static WAIT_STATES]);

/* Draws such a value, if it is not null. */
void waits_draw(struct buffer *out, const struct value *waits);
