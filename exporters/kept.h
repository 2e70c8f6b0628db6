/*
 * The store of kept records. It samples by the minute: of each kind of event it keeps the first and the
 * slowest, and counts the rest as `similar`. A record is opaque bytes here. docs/events.md has the rules.
 *
 * Times are monotonic unless they are called `wall`. The store reads no clock.
 */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"

#define MINUTE_NS (60 * NS_PER_S)
#define KEPT_SOURCES_MAX 16
#define KEPT_SLOWEST 3 /* of each source in each minute, whatever their duration */
/* For one process name and outcome in a minute: so many kinds, then loose ones, and then one overflow kind.
 */
#define KEPT_KINDS_MAX 64
#define KEPT_LOOSE_KINDS_MAX 16
#define KEPT_MINUTE_RECORDS_MAX 1024

enum kept_reason {
	KEPT_FAILED,
	KEPT_SLOW,
	KEPT_SLOW_SPAN, /* no event, but something that spans them; never among the slowest */
	KEPT_FAST,	/* only for being among the slowest, so it is counted nowhere */
};

/* Room is shared out at each level of this tree in turn. */
enum kept_level {
	KEPT_GROUP, /* the source and the reason */
	KEPT_UNIT,
	KEPT_PROCESS,
	KEPT_OUTCOME,
	KEPT_KIND,
	KEPT_LEVELS
};

struct kept {
	uint64_t id; /* they rise, and are close to the wall time in microseconds */
	uint64_t wall_ns, duration_ns;
	uint64_t similar; /* events that were left out, and are counted here */
	uint32_t branch[KEPT_LEVELS];
	uint32_t size;
	uint8_t source, reason;
	bool mixed; /* some of `similar` were of another kind */
	bool shown; /* somebody has its id, so a slower one does not replace it */
	char data[];
};

struct kept_event {
	unsigned source;
	enum kept_reason reason;
	uint64_t time_ns;
	uint64_t duration_ns;	      /* 0 if it has none */
	uint32_t branch[KEPT_LEVELS]; /* hashes, from KEPT_UNIT on */
	/* Called only past KEPT_KINDS_MAX: a hash that more events share, such as that of a path's directory.
	 */
	uint32_t (*loose_kind)(const struct kept_event *event);
	/* Called only if the event gets a record. */
	void (*pack)(const struct kept_event *event, struct buffer *out);
};

/* For each source, made = held + expired + lost. All but `records` count events. */
struct kept_counts {
	uint64_t records, held, made, expired, lost;
};

struct kept_usage {
	struct kept_counts sources[KEPT_SOURCES_MAX];
	size_t bytes;
	uint64_t last_id;
	uint64_t complete_from_ns; /* nothing since has expired or been lost */
};

struct kept_store;

/* `on_minute` is optional. It gets each minute as it ends, with the records most worth having first. */
typedef void kept_minute_handler(void *user, struct kept *const *records, size_t count);

struct kept_store *kept_store_new(kept_minute_handler *on_minute, void *user);
/* This ends the minute at hand. */
void kept_store_free(struct kept_store *store);
void kept_store_set_limits(struct kept_store *store, uint64_t keep_ns, size_t memory, uint64_t now_ns);

/* Every event up to `now_ns` has been added. The wall time is that plus `wall_offset_ns`. */
void kept_store_advance(struct kept_store *store, uint64_t now_ns, int64_t wall_offset_ns);

/* Returns the id of its record, or 0 if it got none. */
uint64_t kept_store_add(struct kept_store *store, const struct kept_event *event);

/* An event that happens about now must take longer than this to be among its source's slowest. */
uint64_t kept_store_floor(const struct kept_store *store, unsigned source, uint64_t now_ns);

const struct kept_usage *kept_store_usage(const struct kept_store *store);

/* Records that these two give are marked as shown, and are good until the store next changes. */
const struct kept *kept_store_find(struct kept_store *store, uint64_t id);

struct kept_query {
	uint64_t after_id;
	uint64_t since_wall_ns, until_wall_ns; /* the end is left out; 0 for none */
	size_t latest;			       /* if not 0: only as many minutes as hold so many records */
};

/*
 * Visits whole minutes, each in time order, until about `bytes` of records have been looked at. Returns the
 * `after_id` from which to go on, or 0 at the end.
 */
uint64_t kept_store_list(struct kept_store *store, const struct kept_query *query, size_t bytes,
			 void (*visit)(void *user, const struct kept *record), void *user);
