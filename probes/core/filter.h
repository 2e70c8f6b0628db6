/* The filters that a user can put on the records of any set. */
#pragma once

#include <regex.h>

#include "probes/probe_set.h"

struct record_filter {
	struct task_filter task;
	const char *unit, *container; /* NULL for any */
	bool container_is_name; /* some container or pod is called just that, so it is not the start of an id
				 */
	const regex_t *pattern, *caseless_pattern; /* both or neither */
};

/* "cron" stands for cron.service. */
bool unit_matches(const char *wanted, const char *unit);
/* Whether this is the whole name of the container, or of its pod. */
bool container_is_called(const char *wanted, const struct cgroup_name *name);
/* The same, or its id, which may be given with fewer digits than sonde's 12, or more. */
bool container_matches(const char *wanted, const struct cgroup_name *name);

bool record_filter_passes(const struct record_filter *filter, const struct probe_set *set,
			  const struct record *record, const struct cgroup_name *name);
