#include "probes/host/map_walk.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>

#include "base/cleanup.h"

int map_walk(int map, size_t key_size, size_t value_size,
	     void (*take)(void *user, const struct map_batch *batch), void *user)
{
	_cleanup_free_ void *keys = malloc(MAP_BATCH_MAX * key_size);
	_cleanup_free_ void *values = malloc(MAP_BATCH_MAX * value_size);
	__u32 position, *from = NULL;

	if (!keys || !values)
		return -ENOMEM;
	for (int r = 0; r == 0; from = &position) {
		__u32 count = MAP_BATCH_MAX;

		r = bpf_map_lookup_batch(map, from, &position, keys, values, &count, NULL);
		if (r < 0 && r != -ENOENT) /* which means "that was all" */
			return r;
		take(user, &(struct map_batch){ keys, values, count });
	}
	return 0;
}

int map_zero(const struct bpf_map *array)
{
	__u32 count = bpf_map__max_entries(array);
	_cleanup_free_ __u32 *keys = calloc(count, sizeof(*keys));
	_cleanup_free_ void *zeros = calloc(count, bpf_map__value_size(array));

	if (!keys || !zeros)
		return -ENOMEM;
	for (__u32 i = 0; i < count; i++)
		keys[i] = i;
	return bpf_map_update_batch(bpf_map__fd(array), keys, zeros, &count, NULL);
}
