/* The shared sys_exit program. It is in the kernel only while some syscall has an owner. Helper thread only.
 */
#pragma once

#include <bpf/libbpf.h>

#include "probes/bpf/syscall_keys.h"

/* Zeroed to start with. */
struct syscalls {
	struct syscalls_bpf *skeleton;
	const void *owners[SYSCALL_KEYS];
};

/* Returns the descriptor of the shared program, or a negative errno: -EBUSY if a key has another owner. */
int syscalls_hook(struct syscalls *syscalls, const struct bpf_object_open_opts *options, const void *owner,
		  int program_fd, const unsigned *keys, size_t count);
void syscalls_release(struct syscalls *syscalls, const void *owner);
