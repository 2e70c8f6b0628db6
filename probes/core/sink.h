/*
 * A sink takes records: `sonde trace` prints them. A set counts an event and then offers its record, and each
 * sink gets those that it wishes for and that pass its filter. The sets capture a record's details, in the
 * kernel too, only for events that some sink wishes for.
 */
#pragma once

#include "probes/core/filter.h"

#define SINKS_MAX 4
#define KEEPING_WISH                                                                                         \
	{                                                                                                    \
		.failed = true, .slowest = true                                                              \
	}

struct sink {
	struct record_wish wish;	    /* constant */
	const struct record_filter *filter; /* constant; NULL lets all through */
	bool keeps; /* it wishes for nothing while `keep` is 0, and takes uncounted records too */
	bool muted; /* it takes nothing for now */

	/* What it is given is valid only until it returns. */
	void (*take)(struct sink *sink, const struct probe_set *set, const struct record *record,
		     const struct cgroup_name *name);
	/* Optional. After each drain: every event up to this time has been offered. */
	void (*on_drained)(struct sink *sink, uint64_t horizon_ns);
	/* With `wish.slowest`, which one sink may have. After each drain: what the set's events must outlast.
	 */
	uint64_t (*floor)(struct sink *sink, const struct probe_set *set);
};
