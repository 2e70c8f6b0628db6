/* The sink of `sonde trace`: formats records, and puts them in time order. */
#pragma once

#include "daemon/rows.h"
#include "probes/core/set_settings.h"
#include "probes/core/sink.h"
#include "probes/sets/list.h"

/* Text that may wait for a slow reader. Records beyond it are dropped and counted. */
#define TRACE_BACKLOG_BYTES_MAX (16 << 20)

struct trace_options {
	struct record_filter filter;
	bool json, wide, time_column, histogram;
	bool chosen[SETS_MAX];
};

struct tracer {
	struct sink sink; /* first, so that either leads to the other; muted until tracer_start() */
	const struct trace_options *options;
	bool rows;
	struct row_style style;
	struct buffer out; /* lines that are ready; the caller takes them from the front */
	uint64_t dropped;
	/* Asks the caller to take what it can of `out` at once, in the middle of a drain. */
	void (*on_full)(void *user);
	void *user;

	struct buffer held_text, held_lines, line;
	struct histogram *histograms[SETS_MAX];
	int64_t clock_offset_ns;
	bool clock_followed; /* since the last drain */
};

void tracer_init(struct tracer *tracer, const struct trace_options *options);
void tracer_free(struct tracer *tracer);

/* Starts taking records. If they will be table rows, this makes the header. */
void tracer_start(struct tracer *tracer, bool rows);

/* Moves to `out` the lines that no earlier one can still overtake, all events up to `horizon_ns` being in. */
void tracer_release(struct tracer *tracer, uint64_t horizon_ns);

void tracer_draw_histograms(const struct tracer *tracer, struct buffer *out);
