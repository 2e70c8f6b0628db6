/* The systemd unit, container and pod that a cgroup's path stands for. */
#pragma once

#include <sys/types.h>

#define CONTAINER_ID_DIGITS 64
#define CONTAINER_SHORT_DIGITS 12

struct cgroup_name_text {
	char unit[256];
	char container_id[256];		       /* or its name, where the runtime gives it no id */
	char full_id[CONTAINER_ID_DIGITS + 1]; /* "" where there is no id */
	char pod_uid[37];
	uid_t user; /* whose slice it is in, as a rootless container is; 0 for none */
};

/* Where units or containers nest, the innermost wins. What runs inside a container has no unit. */
void cgroup_name_parse(const char *path, struct cgroup_name_text *name);
