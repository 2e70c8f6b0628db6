/* From an event to its series: the WHO labels, and the short cut that makes a repeat cheap. */
#include "exporters/series_hash.h"
#include "probes/core/instance.h"

#define MEMO_KEY_BYTES_MAX 512
#define NO_VALUE UINT16_MAX

const struct cgroup_name *probe_cgroup_name(struct probe *probe, uint64_t cgroup_id)
{
	static const struct cgroup_name nameless = { "", "", "", "", "", "" };
	const struct slot *slot = instance_of(probe)->owner->names;
	const struct cgroup_name *name =
		slot && slot->current && slot->current->state == SET_RUNNING
			? slot->service->name_cgroup(&slot->current->probe, cgroup_id)
			: NULL;

	return name ? name : &nameless;
}

void probes_visit_names(struct probes *probes, void (*visit)(void *user, const struct cgroup_name *name),
			void *user)
{
	const struct slot *slot = probes->names;

	if (slot && slot->current && slot->current->state == SET_RUNNING)
		slot->service->visit_names(&slot->current->probe, visit, user);
}

void service_forget_series(struct probe *service)
{
	if (service->counting)
		metrics_forget(instance_of(service)->owner->options.metrics);
}

/* Returns false for values that are too long to be worth remembering. */
static bool hash_labels(uint64_t cgroup_id, uint32_t pid, const char *const *values, size_t count,
			struct series_hash *hash)
{
	char key[MEMO_KEY_BYTES_MAX], *end = key;

	end = mempcpy(end, &cgroup_id, sizeof(cgroup_id));
	end = mempcpy(end, &pid, sizeof(pid));
	for (size_t i = 0; i < count; i++) {
		size_t size = values[i] ? strlen(values[i]) : 0;
		uint16_t prefix = values[i] ? size : NO_VALUE;

		if (size + sizeof(prefix) > (size_t)(key + sizeof(key) - end))
			return false;
		end = mempcpy(end, &prefix, sizeof(prefix));
		if (size)
			end = mempcpy(end, values[i], size);
	}
	*hash = series_hash_of(key, end - key);
	return true;
}

static struct series *look_up(struct probe *probe, size_t metric, uint64_t cgroup_id, uint32_t pid,
			      const char *const *values)
{
	const struct instance *instance = instance_of(probe);
	const struct cgroup_name *name = probe_cgroup_name(probe, cgroup_id);
	char digits[UINT_TEXT_SIZE];
	const char *all[METRIC_LABELS_MAX] = {
		name->unit,
		name->container_id,
		name->pod_uid,
		pid			     ? uint_text(digits, pid)
		: instance->owner->pid_label ? ""
					     : NULL,
	};

	for (size_t i = 0; i < instance->labels[metric].values; i++)
		all[instance->labels[metric].first_value + i] = values[i];
	return metric_series(probe->metrics[metric], all);
}

struct series *probe_series(struct probe *probe, size_t metric, const struct task_id *task,
			    const char *const *values)
{
	const struct instance *instance = instance_of(probe);
	bool who = task && instance->labels[metric].first_value;
	uint64_t cgroup_id = who ? task->cgroup_id : 0;
	uint32_t pid = who && instance->owner->pid_label ? task->pid : 0;
	struct series_hash hash;

	if (!hash_labels(cgroup_id, pid, values, instance->labels[metric].values, &hash))
		return look_up(probe, metric, cgroup_id, pid, values);
	return metric_recall(probe->metrics[metric], hash)
		       ?: metric_remember(probe->metrics[metric], hash,
					  look_up(probe, metric, cgroup_id, pid, values));
}

struct series_stem probe_series_stem(struct probe *probe, const struct task_id *task,
				     const char *const *values, size_t count)
{
	struct series_stem stem = {
		.cgroup_id = task->cgroup_id,
		.pid = instance_of(probe)->owner->pid_label ? task->pid : 0,
	};

	stem.hashed = hash_labels(stem.cgroup_id, stem.pid, values, count, &stem.hash);
	return stem;
}

struct series *probe_series_from(struct probe *probe, size_t metric, const struct series_stem *stem,
				 uint64_t rest, const char *const *values)
{
	/* The low half chooses a place in the cache, so every bit of `rest` must reach its low bits. */
	struct series_hash hash = { stem->hash.low + (rest * UINT64_C(0x9e3779b97f4a7c15) >> 32),
				    stem->hash.high + rest };

	if (!stem->hashed)
		return look_up(probe, metric, stem->cgroup_id, stem->pid, values);
	return metric_recall(probe->metrics[metric], hash)
		       ?: metric_remember(probe->metrics[metric], hash,
					  look_up(probe, metric, stem->cgroup_id, stem->pid, values));
}
