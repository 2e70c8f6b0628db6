/* Tells the sets when somebody waits to write to a file that sonde has a lease on. */
#include <signal.h>

#include "probes/core/instance.h"
#include "probes/host/file.h"

static int on_signal(sd_event_source *source _unused_, const struct signalfd_siginfo *signal _unused_,
		     void *user)
{
	struct probes *probes = user;

	FOREACH_INSTANCE (instance, probes->sets)
		if (instance->state == SET_RUNNING && instance->probe.set->on_writer)
			instance->probe.set->on_writer(&instance->probe);
	return 0;
}

int leases_watch(struct probes *probes)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, FILE_WRITER_SIGNAL);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return sd_event_add_signal(probes->options.loop, &probes->lease_signal, FILE_WRITER_SIGNAL, on_signal,
				   probes);
}
