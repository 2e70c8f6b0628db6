/* The records of `sonde trace`: filtered, formatted, and put in time order. */
#pragma once

#include <regex.h>

#include "probes/core/sets.h"

/* Text that may wait for a slow reader. Records beyond it are dropped and counted. */
#define TRACE_BACKLOG_BYTES_MAX (16 << 20)

struct trace_options {
	struct task_filter filter;
	const char *unit, *container; /* NULL for any */
	const regex_t *pattern, *caseless_pattern;
	bool json, time_column, histogram;
	bool chosen[SET_COUNT];
};

/* Starts zeroed, but for `options`. */
struct tracer {
	const struct trace_options *options;
	bool started;	   /* records from before are not wanted */
	struct buffer out; /* lines that are ready; the caller takes them from the front */
	uint64_t dropped;

	struct buffer held_text, held_lines, line, subject;
	struct histogram *histograms[SET_COUNT];
	int64_t clock_offset_ns;
	time_t formatted_second;
	char second_text[32];
};

void tracer_free(struct tracer *tracer);

/* Starts taking records. If they will be table rows, this makes the header. */
void tracer_start(struct tracer *tracer, bool rows);

/* Before each drain: notices if the time of day has been set. */
void tracer_follow_clock(struct tracer *tracer);

/* Moves to `out` the lines that no earlier one can still overtake, all events up to `horizon_ns` being in. */
void tracer_release(struct tracer *tracer, uint64_t horizon_ns);

void tracer_draw_histograms(const struct tracer *tracer, struct buffer *out);
