/* Cgroup paths, which a container may choose. A container's id comes from the path, and leaves no unit. */
#include <stdint.h>
#include <string.h>

#include "base/cleanup.h"
#include "probes/names/cgroup_name.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	_cleanup_free_ char *path = strndup((const char *)data, size);
	struct cgroup_name_text name;

	cgroup_name_parse(path, &name);
	if (!strstr(path, name.container_id) || (*name.container_id && *name.unit) || strchr(name.unit, '/'))
		abort();
	return 0;
}
