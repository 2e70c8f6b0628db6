/* The filters that a user can put on the records of any set. */
#pragma once

#include <regex.h>

#include "probes/probe_set.h"

struct record_filter {
	struct task_filter task;
	const char *unit, *container;		   /* NULL for any */
	const regex_t *pattern, *caseless_pattern; /* both or neither */
};

/* "cron" stands for cron.service. */
bool unit_matches(const char *wanted, const char *unit);
/* An id may be given with fewer digits than sonde's 12, or more. A name must be whole. */
bool container_matches(const char *wanted, const char *id);

bool record_filter_passes(const struct record_filter *filter, const struct probe_set *set,
			  const struct record *record, const struct cgroup_name *name);
