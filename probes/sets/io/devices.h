/* Block devices as sysfs describes them. `directory` is IO_SYSFS_DEVICES, but for tests. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "config/setting.h"
#include "probes/sets/io/io_event.h"

#define IO_SYSFS_DEVICES "/sys/class/block"

/*
 * Fills in a watch for a name, or for the path of a device node. -ENODEV if there is no such device; the
 * watch then waits for a disk of that name. -ENOTBLK for a path that is something else.
 */
int io_device_resolve(const char *directory, const char *name, struct io_watch *watch);

/* Whether `label` is that of one of these names or paths, or there are none. */
bool io_device_is_among(const char *directory, const char *label, const struct string_list *names);

/* In the kernel's own encoding, which is not that of stat(). */
struct io_device_numbers {
	uint32_t numbers[IO_FILESYSTEMS_MAX];
	size_t count;
	bool truncated;
};

/* Adds the device and all that can hold a filesystem on it: its partitions, and whatever is stacked on those.
 */
void io_device_add_family(const char *directory, const char *name, struct io_device_numbers *family);
