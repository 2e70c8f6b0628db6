/* The service that names cgroups: from a scan at start, then from the kernel as they come and go. */
#pragma once

#include "probes/core/service.h"

/* Writeback can name a cgroup long after it is gone. */
#define CGROUPS_REMOVED_MAX 4096
#define CGROUPS_REMOVED_SECONDS 900

extern const struct probe_service names_service;
