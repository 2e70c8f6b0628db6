/* The shared sys_exit program. It is in the kernel only while some syscall is hooked. Any thread. */
#pragma once

#include <bpf/libbpf.h>
#include <pthread.h>

#include "probes/bpf/syscall_keys.h"

/* A tail call does not return, so each further owner of one syscall takes a further copy of the program. */
#define SYSCALL_OWNERS_MAX 4

/* Zeroed to start with, but for the lock. */
struct syscalls {
	pthread_mutex_t lock;
	struct dispatcher {
		struct syscalls_bpf *skeleton;
		const void *owners[SYSCALL_KEYS];
	} * dispatchers[SYSCALL_OWNERS_MAX];
};

/* Returns the descriptor of the one copy that calls the program for all these keys, or a negative errno. */
int syscalls_hook(struct syscalls *syscalls, const struct bpf_object_open_opts *options, const void *owner,
		  int program_fd, const unsigned *keys, size_t count);
void syscalls_release(struct syscalls *syscalls, const void *owner);
