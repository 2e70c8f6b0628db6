/* The systemd unit, container and pod that a cgroup's path stands for. */
#pragma once

struct cgroup_name_text {
	char unit[256];
	char container_id[256]; /* or its name, where the runtime gives it no id */
	char pod_uid[37];
};

/* Where units or containers nest, the innermost wins. What runs inside a container has no unit. */
void cgroup_name_parse(const char *path, struct cgroup_name_text *name);
