/* All that `sonde top` learns from the daemon at one time, and the daemon's side of that. */
#pragma once

#include "daemon/kept_list.h"
#include "daemon/requests.h"
#include "exporters/snapshot.h"

/* It gets the whole minutes that hold so many of the latest kept records. */
#define READING_RECORDS 500

struct set_reading {
	enum set_state state;
	const char *trouble; /* why it failed or sees nothing, or "" */
};

/* Starts zeroed. */
struct reading {
	uint64_t time_ns; /* monotonic */
	time_t wall;
	struct snapshot snapshot;
	struct kept_list kept, running;
	struct set_reading sets[SETS_MAX];
	const char *scope; /* "" for none */
	struct buffer status;

	int result;
	struct buffer cause; /* of a negative result, with its remedy */
};

/* Any thread. It waits for the daemon, and sets `result`. */
void reading_take(struct reading *reading, const char *socket);
void reading_free(struct reading *reading);

/* "sets": the version, the scope, and each set's state and trouble, each ending in a NUL. */
request_answer answer_sets;
/* "series FAMILY SERIES": the page of a snapshot that follows this place. */
request_answer answer_series;
