/* The event loop of a command that runs probes. */
#pragma once

#include "daemon/settings.h"

/* SIGTERM and SIGINT end it with status 0. It logs its failure. */
int loop_new(sd_event **loop);

/*
 * Starts the sets, runs the loop until it is told to exit, and returns the exit status. `*probes` is for the
 * caller to free. It logs its failure.
 */
int loop_run(struct probes **probes, const struct probes_options *options, struct probes_settings *settings);

/* Logs each set that failed to start, with the cause, and returns how many are running. */
size_t loop_report_failures(const struct probes *probes);

/* A timer that fires after `delay_ns`. The loop owns it if `source` is NULL. */
int loop_add_timer(sd_event *loop, sd_event_source **source, uint64_t delay_ns,
		   sd_event_time_handler_t handler, void *user);

/* From a timer's handler: fires it again. */
int loop_repeat(sd_event_source *timer, uint64_t delay_ns);
