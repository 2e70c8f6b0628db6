/* Takes the sets' events in, on a timer and on demand, and gives the sets their ticks. */
#include <sys/stat.h>

#include "base/clock.h"
#include "probes/core/instance.h"

/* A scrape drains too, and so does a ring that fills, so the daemon's timer can be slow. */
#define DAEMON_DRAIN_US 250000
#define TRACE_DRAIN_US 50000
#define COLLECT_TRIES_MAX 50
#define TIMER_ACCURACY_US 5000
#define TICK_NS (NS_PER_S - 20 * NS_PER_MS)

static void move_floors(struct probes *probes, struct sink *sink)
{
	FOREACH_INSTANCE (instance, probes->sets)
		if (instance->state == SET_RUNNING && instance->probe.wish.slowest)
			loader_set_floor(instance, sink->floor(sink, instance->probe.set));
}

static bool drain(struct probes *probes, size_t budget)
{
	struct sink **sinks = probes->options.sinks;
	uint64_t horizon_ns;
	bool complete = rings_drain(probes->draining, budget, &horizon_ns);

	if (!complete)
		sd_event_source_set_enabled(probes->catch_up, SD_EVENT_ONESHOT);
	for (size_t i = 0; i < SINKS_MAX && sinks[i]; i++) {
		if (sinks[i]->on_drained)
			sinks[i]->on_drained(sinks[i], horizon_ns);
		if (sinks[i]->floor)
			move_floors(probes, sinks[i]);
	}
	if (probes->options.on_drained)
		probes->options.on_drained(probes->options.user);
	return complete;
}

int drain_on_wake(sd_event_source *source _unused_, int fd _unused_, uint32_t events _unused_, void *user)
{
	drain(user, DRAIN_BUDGET);
	return 0;
}

/* A timer that is always due, rather than a deferred source, so that the loop polls between two budgets. */
static int on_catch_up(sd_event_source *source _unused_, uint64_t usec _unused_, void *user)
{
	drain(user, DRAIN_BUDGET);
	return 0;
}

static bool renew_scope(struct instance *instance, uint64_t id)
{
	const struct probe_service *service = instance->slot->service;

	if (instance->state != SET_RUNNING || instance->scope_id == id || loader_set_scope(instance) < 0)
		return false;
	if (service && service->on_new_scope)
		service->on_new_scope(&instance->probe);
	return true;
}

/* A unit's cgroup is removed and made anew at each restart. The kernel's map would keep the old one. */
static void follow_scope(struct probes *probes)
{
	struct stat status;
	bool renewed = false;

	if (!probes->scope || probes->applying || stat(probes->scope, &status) < 0)
		return;
	FOREACH_INSTANCE (service, probes->services)
		renewed |= renew_scope(service, status.st_ino);
	FOREACH_INSTANCE (instance, probes->sets)
		renewed |= renew_scope(instance, status.st_ino);
	if (renewed && !probes->options.interactive)
		log_info("the cgroup %s was made anew, and is watched again", probes->scope);
}

static void tick(struct instance *instance, uint64_t now_ns)
{
	if (instance->state == SET_RUNNING && instance->probe.set->tick)
		instance->probe.set->tick(&instance->probe, now_ns);
}

static int on_timer(sd_event_source *source, uint64_t usec _unused_, void *user)
{
	struct probes *probes = user;
	uint64_t now_ns;

	drain(probes, DRAIN_BUDGET);
	now_ns = monotonic_ns();
	sd_event_source_set_time(source,
				 now_ns / NS_PER_US +
					 (probes->options.interactive ? TRACE_DRAIN_US : DAEMON_DRAIN_US));
	if (now_ns - probes->ticked_ns < TICK_NS)
		return 0;
	probes->ticked_ns = now_ns;
	follow_scope(probes);
	FOREACH_INSTANCE (service, probes->services)
		tick(service, now_ns);
	FOREACH_INSTANCE (instance, probes->sets) {
		tick(instance, now_ns);
		if (instance->state == SET_RUNNING)
			health_sample(instance, now_ns);
	}
	return 0;
}

void probes_collect(struct probes *probes)
{
	/* With no budget, a drain stops short only behind an event whose program has lost its CPU. */
	for (int tries = 1; !drain(probes, SIZE_MAX) && tries < COLLECT_TRIES_MAX; tries++)
		;
	FOREACH_INSTANCE (instance, probes->sets) {
		if (instance->state == SET_RUNNING && instance->probe.set->collect)
			instance->probe.set->collect(&instance->probe);
		health_read_losses(instance);
		health_export(instance);
	}
	FOREACH_SLOT (slot, probes->sets)
		health_export_blindness(probes, slot);
}

int drain_start(struct probes *probes)
{
	sd_event *loop = probes->options.loop;
	int r = sd_event_add_time(loop, &probes->timer, CLOCK_MONOTONIC, 0, TIMER_ACCURACY_US, on_timer,
				  probes);

	if (r >= 0)
		r = sd_event_source_set_enabled(probes->timer, SD_EVENT_ON);
	if (r >= 0)
		r = sd_event_add_time(loop, &probes->catch_up, CLOCK_MONOTONIC, 0, 1, on_catch_up, probes);
	return r;
}
