#include "probes/core/filter.h"

#include "base/cleanup.h"

#define ID_DIGITS 12

static bool task_matches(const struct task_filter *filter, const struct task_id *task)
{
	if (!task)
		return !filter->pid && !filter->tid && filter->uid == NO_UID && !filter->name_size;
	return (!filter->pid || task->pid == filter->pid) && (!filter->tid || task->tid == filter->tid) &&
	       (filter->uid == NO_UID || task->uid == filter->uid) &&
	       (memmem(task->comm, strnlen(task->comm, COMM_SIZE), filter->name, filter->name_size) ||
		memmem(task->thread, strnlen(task->thread, COMM_SIZE), filter->name, filter->name_size));
}

bool unit_matches(const char *wanted, const char *unit)
{
	size_t length = strlen(wanted);

	return !length || (strncmp(unit, wanted, length) == 0 &&
			   (!unit[length] || strcmp(unit + length, ".service") == 0));
}

bool container_is_called(const char *wanted, const struct cgroup_name *name)
{
	return *wanted && (strcmp(name->container, wanted) == 0 || strcmp(name->pod, wanted) == 0);
}

bool container_matches(const char *wanted, const struct cgroup_name *name)
{
	const char *id = name->container_id;
	size_t length = strlen(wanted);

	if (container_is_called(wanted, name))
		return true;
	if (strlen(id) == ID_DIGITS && strspn(id, "0123456789abcdef") == ID_DIGITS)
		return strncasecmp(id, wanted, MIN(length, ID_DIGITS)) == 0;
	return *id && (!length || strcmp(id, wanted) == 0);
}

static bool cgroup_matches(const struct record_filter *filter, const struct cgroup_name *name)
{
	if (filter->unit && !unit_matches(filter->unit, name->unit))
		return false;
	if (filter->container && filter->container_is_name)
		return container_is_called(filter->container, name);
	return !filter->container || container_matches(filter->container, name);
}

static bool subject_matches(const regex_t *pattern, const struct value *subject)
{
	_cleanup_free_ char *text =
		subject->type == VALUE_TEXT ? strndup(subject->text, subject->size) : NULL;

	return text && regexec(pattern, text, 0, NULL, 0) == 0;
}

bool record_filter_passes(const struct record_filter *filter, const struct probe_set *set,
			  const struct record *record, const struct cgroup_name *name)
{
	const regex_t *pattern = set->caseless ? filter->caseless_pattern : filter->pattern;

	if ((filter->task.failures_only && !record->failed) ||
	    record_duration_ns(record) < filter->task.slower_ns)
		return false;
	if (!task_matches(&filter->task, record->task) || !cgroup_matches(filter, name))
		return false;
	return !pattern || subject_matches(pattern, &record->subject) ||
	       subject_matches(pattern, &record->other_subject);
}
