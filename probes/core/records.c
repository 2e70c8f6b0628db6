/* From a set's records to the sinks that want them. */
#include "probes/core/instance.h"

static bool is_wished(const struct probe *probe, const struct sink *sink, const struct record *record)
{
	uint64_t duration_ns = sink->keeps && record->open_ended ? 0 : record_duration_ns(record);

	if (sink->keeps ? !probe->keep_ns : record->uncounted)
		return false;
	return (sink->keeps && record->notable) ||
	       RECORD_WISHED(sink->wish, record->failed && !record->routine, duration_ns, probe->floor_ns);
}

/* Returns whether any sink wants it. */
static bool offer(struct probe *probe, const struct record *record, bool give)
{
	const struct cgroup_name *name = probe_cgroup_name(probe, record->task ? record->task->cgroup_id : 0);
	struct sink *const *sinks = instance_of(probe)->owner->options.sinks;
	bool wanted = false;

	for (size_t i = 0; i < SINKS_MAX && sinks[i]; i++) {
		struct sink *sink = sinks[i];

		if (sink->muted || !is_wished(probe, sink, record) ||
		    (sink->filter && !record_filter_passes(sink->filter, probe->set, record, name)))
			continue;
		wanted = true;
		if (give)
			sink->take(sink, probe->set, record, name);
	}
	return wanted;
}

bool probe_record_wanted(struct probe *probe, const struct record *record)
{
	return offer(probe, record, false);
}

void probe_offer(struct probe *probe, const struct record *record)
{
	offer(probe, record, true);
}

void probe_offer_running(struct probe *probe, const struct record *record)
{
	struct sink *sink = instance_of(probe)->owner->listing;

	sink->take(sink, probe->set, record,
		   probe_cgroup_name(probe, record->task ? record->task->cgroup_id : 0));
}

void probes_list_running(struct probes *probes, struct sink *sink)
{
	probes->listing = sink;
	FOREACH_INSTANCE (instance, probes->sets)
		if (instance->state == SET_RUNNING && instance->probe.set->list_running)
			instance->probe.set->list_running(&instance->probe);
	probes->listing = NULL;
}
