/*
 * Names for cgroup ids: from a scan at start, then from the kernel as cgroups come and go. It has the form of
 * a probe set, though it is in no list, and it runs as long as any other.
 */
#pragma once

#include "probes/probe_set.h"

#define CGROUPS_MAX 65536
/* Writeback can name a cgroup long after it is gone. */
#define CGROUPS_REMOVED_MAX 4096
#define CGROUPS_REMOVED_SECONDS 900

extern const struct probe_set cgroups_set;

/* NULL if the id is not known. */
const struct cgroup_name *cgroups_find(struct probe *probe, uint64_t id);

/* Scans again, after events were lost or the scope's directory was made anew. */
void cgroups_rescan(struct probe *probe);
