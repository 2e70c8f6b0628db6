#pragma once

#include <linux/types.h>

#define CGROUP_PATH_SIZE 1024 /* the kernel's tracepoints give no more */

struct cgroup_event {
	__u64 time_ns; /* 0, so that a name is known before any event that needs it */
	__u64 id;
	char path[CGROUP_PATH_SIZE]; /* terminated; left out if the cgroup was removed */
};
