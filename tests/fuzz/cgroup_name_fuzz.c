/* Cgroup paths, which a container may choose. A container's id is one part of the path at most, and leaves no
 * unit. */
#include <stdint.h>
#include <string.h>

#include "base/cleanup.h"
#include "probes/names/cgroup_name.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	_cleanup_free_ char *path = strndup((const char *)data, size);
	struct cgroup_name_text name;

	cgroup_name_parse(path, &name);
	if (strchr(name.container_id, '/') || strlen(name.container_id) > size ||
	    (*name.container_id && *name.unit) || strchr(name.unit, '/'))
		abort();
	return 0;
}
