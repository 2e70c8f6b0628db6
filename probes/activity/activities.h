/*
 * An activity is a piece of work that a thread does for someone, such as a statement. Here the sets that know
 * what the work is (sources) meet those that see its effects (observers), and neither knows the other.
 *
 * In the kernel, a source leaves the activity's id with the running thread (thread.bpf.h), and an observer
 * copies it into its own events. Here the id is turned into a description, and the activity's I/O is added
 * up. Events of all sets arrive in time order.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "probes/event.h"

#define ACTIVITY_LABEL_SIZE 17

/* Past these, the oldest is forgotten, and its I/O names no activity. */
#define ACTIVITIES_RECENT_MAX 65536	  /* that late I/O can still find */
#define ACTIVITY_DESCRIPTIONS_MAX 16384	  /* different descriptions among them */
#define ACTIVITY_TEXT_BYTES_MAX (4 << 20) /* of their text */
#define ACTIVITY_TALLIES_MAX 4096	  /* running activities that have caused I/O */

struct activity;

struct activity_source {
	/* Optional. Told of each I/O once its activity is known, be that before or after the activity ends.
	 */
	void (*on_io)(void *user, const struct activity *activity, const char *op, uint64_t bytes);
	void *user;
};

struct activity {
	const struct activity_source *source;
	struct task_id task; /* only its cgroup and PID are sure to be this very activity's */
	/* Each is zero after its end, and is empty if nothing needs it. */
	struct {
		char counted[ACTIVITY_LABEL_SIZE]; /* in the source's metrics */
		char shown[ACTIVITY_LABEL_SIZE];   /* in records */
	} digest;
	const char *text; /* for records, with no literal; NULL if unknown */
	size_t text_size;
};

struct activities *activities_new(void);
void activities_free(struct activities *activities);

/* Forgets all of them, since a source that starts again may use its ids again. */
void activities_clear(struct activities *activities);

/* ---- Sources ---- */

/*
 * Says which activity has this id, which is never 0; it is copied. Records of its I/O can name it from then
 * on. For metrics, any time before activity_finish() will do.
 */
void activity_publish(struct activities *activities, uint64_t id, const struct activity *activity);

/* It has ended. Returns the bytes of I/O that it has caused so far. */
uint64_t activity_finish(struct activities *activities, uint64_t id);

/* The number of I/Os since the last call that were given up on before their activity was known. */
uint64_t activities_take_unmatched(struct activities *activities);

/* ---- Observers ---- */

/* I/O on the physical layer. `op` is static text: "read" or "write". */
void activity_add_io(struct activities *activities, uint64_t id, const char *op, uint64_t bytes);

/* NULL if it is not known. Valid until the next call of a function here. */
const struct activity *activity_find(struct activities *activities, uint64_t id);
