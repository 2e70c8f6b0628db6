#include "daemon/loop.h"

#include <signal.h>

#include "base/clock.h"
#include "daemon/commands.h"
#include "probes/sets/list.h"

#define TIMER_ACCURACY_US 10000

int loop_new(sd_event **loop)
{
	sigset_t signals;
	int r;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	r = sd_event_new(loop);
	if (r >= 0)
		r = sd_event_add_signal(*loop, NULL, SIGTERM, NULL, NULL);
	if (r >= 0)
		r = sd_event_add_signal(*loop, NULL, SIGINT, NULL, NULL);
	return r < 0 ? log_errno(r, "cannot make the event loop") : 0;
}

int loop_run(struct probes **probes, const struct probes_options *options, struct probes_settings *settings)
{
	_cleanup_buffer_ struct buffer error = { 0 };
	int r = probes_check_scope(settings->cgroup, &error);

	if (r < 0) {
		log_error("%s", buffer_string(&error));
		return EXIT_FAILURE;
	}
	r = probes_new(probes, options);
	if (r >= 0)
		r = probes_apply(*probes, settings);
	if (r >= 0)
		r = sd_event_loop(options->loop);
	if (r >= 0)
		return r;
	log_errno(r, "cannot run the probe sets");
	return EXIT_FAILURE;
}

size_t loop_report_failures(const struct probes *probes)
{
	size_t running = 0;

	for (size_t i = 0; i < probe_set_count; i++) {
		struct set_status status;

		probes_status(probes, i, &status);
		if (status.state == SET_FAILED)
			log_error("%s: %s", probe_sets[i]->name, status.failure);
		running += status.state == SET_RUNNING;
	}
	return running;
}

int loop_add_timer(sd_event *loop, sd_event_source **source, uint64_t delay_ns,
		   sd_event_time_handler_t handler, void *user)
{
	return sd_event_add_time(loop, source, CLOCK_MONOTONIC, (monotonic_ns() + delay_ns) / NS_PER_US,
				 TIMER_ACCURACY_US, handler, user);
}

int loop_repeat(sd_event_source *timer, uint64_t delay_ns)
{
	sd_event_source_set_time(timer, (monotonic_ns() + delay_ns) / NS_PER_US);
	return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}
