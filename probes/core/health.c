/* What sonde says about each set: whether it is up, what it is attached to, and what it took in and lost. */
#include <bpf/bpf.h>
#include <errno.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "probes/core/instance.h"

#define SAMPLE_EVERY_NS (5 * NS_PER_S)
#define WARN_EVERY_NS (600 * NS_PER_S)

const char *const loss_reason_names[LOSS_REASONS] = {
	[LOSS_RING_FULL] = "ring_full",	  [LOSS_MAP_FULL] = "map_full",	  [LOSS_SKIPPED] = "skipped",
	[LOSS_UNREADABLE] = "unreadable", [LOSS_UNMATCHED] = "unmatched",
};

static const struct metric_spec specs[HEALTH_METRICS] = {
	[HEALTH_UP] = { "sonde_probe_set_up",
			METRIC_GAUGE,
			"1 if an enabled probe set is running, 0 if it is not.",
			{ LABEL("set") },
			.pinned = true },
	[HEALTH_EVENTS] = { "sonde_events_total",
			    METRIC_COUNTER,
			    "Events that a probe set has taken in.",
			    { LABEL("set") },
			    .pinned = true },
	[HEALTH_TARGETS] = { "sonde_probe_set_targets",
			     METRIC_GAUGE,
			     "Hooks, programs and libraries that a probe set is attached to, or could not attach to.",
			     { LABEL("set"), LABEL("state") },
			     .pinned = true },
	[HEALTH_LOST] = { "sonde_events_lost_total",
			  METRIC_COUNTER,
			  "Events that a probe set could not count in full, by the reason.",
			  { LABEL("set"), LABEL("reason") },
			  .pinned = true },
	[HEALTH_BLIND] = { "sonde_probe_set_blind_seconds_total",
			   METRIC_COUNTER,
			   "Time in which a probe set saw nothing, because a reload restarted it.",
			   { LABEL("set") },
			   .pinned = true,
			   .unit_ns = NS_PER_S },
};

int health_init(struct probes *probes)
{
	for (size_t i = 0; probes->options.metrics && i < HEALTH_METRICS; i++) {
		probes->health[i] = metric_new(probes->options.metrics, &specs[i]);
		if (!probes->health[i])
			return -ENOMEM;
	}
	return 0;
}

void probe_count_events(struct probe *probe, uint64_t count)
{
	instance_of(probe)->events += count;
}

void probe_count_lost(struct probe *probe, enum loss_reason reason, uint64_t count)
{
	instance_of(probe)->lost_in_user[reason] += count;
}

static uint64_t read_own_losses(struct instance *instance, __u32 reason)
{
	int cpus = libbpf_num_possible_cpus();
	_cleanup_free_ uint64_t *counts = calloc(MAX(cpus, 1), sizeof(*counts));
	uint64_t total =
		instance->lost_in_user[reason] + (reason == LOSS_MAP_FULL ? instance->unallocated : 0);

	if (!counts || bpf_map_lookup_elem(instance->losses_fd, &reason, counts) < 0)
		return 0;
	for (int cpu = 0; cpu < cpus; cpu++)
		total += counts[cpu];
	return total + (reason == LOSS_SKIPPED ? loader_skipped(instance) : 0);
}

uint64_t probe_lost(struct probe *probe, enum loss_reason reason)
{
	struct instance *instance = instance_of(probe);
	uint64_t total = read_own_losses(instance, reason);

	for (size_t i = 0; i < SERVICES_MAX; i++) {
		struct instance *service = instance->services[i].instance;

		if (service && service->slot->service->shares_losses)
			total += probe_lost(&service->probe, reason) -
				 instance->services[i].lost_before[reason];
		else if (service && service->slot->service->shares_map_full && reason == LOSS_MAP_FULL)
			total += probe_lost(&service->probe, reason);
	}
	return instance->lost[reason] = MAX(instance->lost[reason], total);
}

void health_read_losses(struct instance *instance)
{
	for (size_t reason = 0; instance->state == SET_RUNNING && reason < LOSS_REASONS; reason++)
		probe_lost(&instance->probe, reason);
}

static void export(struct instance *instance, size_t metric, const char *label, uint64_t value)
{
	series_set(metric_series(instance->owner->health[metric],
				 (const char *[]){ instance->probe.set->name, label }),
		   value);
}

void health_export(struct instance *instance)
{
	size_t attached = 0;

	if (!instance->owner->options.metrics)
		return;
	for (size_t i = 0; i < instance->target_count; i++)
		attached += instance->targets[i].attached;
	export(instance, HEALTH_UP, NULL, instance->state == SET_RUNNING);
	export(instance, HEALTH_EVENTS, NULL, instance->events);
	export(instance, HEALTH_TARGETS, "attached", attached);
	export(instance, HEALTH_TARGETS, "failed", instance->target_count - attached);
	for (size_t reason = 0; reason < LOSS_REASONS; reason++)
		export(instance, HEALTH_LOST, loss_reason_names[reason], instance->lost[reason]);
}

void health_export_blindness(struct probes *probes, const struct slot *slot)
{
	const struct probe_set *set = set_of(slot);
	uint64_t ongoing_ns = slot->blind_since_ns ? monotonic_ns() - slot->blind_since_ns : 0;

	if (set && probes->options.metrics)
		series_set(metric_series(probes->health[HEALTH_BLIND], &set->name),
			   slot->blind_ns + ongoing_ns);
}

void health_forget(struct instance *instance)
{
	/* The count of a set's blind time outlives a restart. */
	for (size_t i = 0; i < HEALTH_METRICS; i++)
		if (instance->owner->health[i] && !(i == HEALTH_BLIND && instance->slot->blind_since_ns))
			metric_drop(instance->owner->health[i], "set", instance->probe.set->name);
}

/* Only a full ring or map is worth a line in the log, since only those have a remedy. */
static void warn_of_losses(struct instance *instance, uint64_t now_ns)
{
	uint64_t ring = instance->lost[LOSS_RING_FULL], map = instance->lost[LOSS_MAP_FULL];

	if (instance->probe.interactive || ring + map == instance->sample.warned_lost ||
	    (instance->sample.warned_ns && now_ns - instance->sample.warned_ns < WARN_EVERY_NS))
		return;
	probe_log(
		&instance->probe, LOG_WARNING,
		"%ju events have been lost to a full ring and %ju to a full table; raise ring_size or the size of the set's tables",
		(uintmax_t)ring, (uintmax_t)map);
	instance->sample.warned_ns = now_ns;
	instance->sample.warned_lost = ring + map;
}

void health_sample(struct instance *instance, uint64_t now_ns)
{
	double seconds = (double)(now_ns - instance->sample.time_ns) / NS_PER_S;
	uint64_t lost = 0;

	if (now_ns - instance->sample.time_ns < SAMPLE_EVERY_NS)
		return;
	health_read_losses(instance);
	for (size_t reason = 0; reason < LOSS_REASONS; reason++)
		lost += instance->lost[reason];
	instance->sample.event_rate = (double)(instance->events - instance->sample.events) / seconds;
	instance->sample.loss_rate = (double)(lost - instance->sample.lost) / seconds;
	instance->sample.time_ns = now_ns;
	instance->sample.events = instance->events;
	instance->sample.lost = lost;
	warn_of_losses(instance, now_ns);
}

void probe_remove_target(struct probe *probe, const char *name)
{
	struct instance *instance = instance_of(probe);

	for (size_t i = 0; i < instance->target_count; i++) {
		struct target *target = &instance->targets[i];

		if (strcmp(target->name, name) != 0)
			continue;
		free(target->name);
		free(target->text);
		memmove(target, target + 1, (--instance->target_count - i) * sizeof(*target));
		return;
	}
}

void probe_set_target(struct probe *probe, const char *name, bool attached, const char *format, ...)
{
	struct instance *instance = instance_of(probe);
	_cleanup_free_ char *copy = strdup(name), *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	probe_remove_target(probe, name);
	if (copy && text && instance->target_count < PROBE_TARGETS_MAX)
		instance->targets[instance->target_count++] =
			(struct target){ TAKE_PTR(copy), TAKE_PTR(text), attached };
	else
		probe_count_lost(probe, LOSS_MAP_FULL, 1);
}

void probes_status(const struct probes *probes, size_t set, struct set_status *status)
{
	const struct instance *instance = probes->sets[set].current;

	if (!instance) {
		*status =
			(struct set_status){ .state = probes->sets[set].wanted ? SET_STARTING : SET_DISABLED,
					     .failure = "" };
		return;
	}
	*status = (struct set_status){
		.state = instance->state,
		.failure = instance->state == SET_FAILED ? instance->failure : "",
		.hooks = instance->hooks,
		.targets = instance->targets,
		.target_count = instance->target_count,
		.metrics = instance->probe.metrics,
		.events = instance->events,
		.event_rate = instance->sample.event_rate,
		.loss_rate = instance->sample.loss_rate,
	};
	memcpy(status->lost, instance->lost, sizeof(status->lost));
}
