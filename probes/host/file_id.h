/* Which file a uprobe would bind to. */
#pragma once

#include <stdint.h>

/*
 * Containers that share an image each see the image's files through their own overlay, with a device number
 * of its own, but a probe binds to the one inode underneath. An id is good for as long as the file is
 * referenced.
 */
struct file_id {
	uint64_t inode; /* its address in the kernel; never show it */
};

/* Holds the small BPF program that looks through overlays. Any thread may use it, and it counts its holders.
 */
struct file_resolver;

int file_resolver_new(struct file_resolver **ret);
struct file_resolver *file_resolver_hold(struct file_resolver *resolver);
void file_resolver_release(struct file_resolver *resolver);

/* `fd` is open for reading. */
int file_resolver_identify(struct file_resolver *resolver, int fd, struct file_id *ret);
