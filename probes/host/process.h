/*
 * Finding processes and the files they run, on the host and in containers. PIDs are those of sonde's own
 * PID namespace. All of these can block on another process's file system: call them on the helper thread.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/cleanup.h"
#include "probes/event.h"

/*
 * Calls visit() for each process in a cgroup v2 directory and below it, or for all if `cgroup` is NULL or
 * empty. A negative result from visit() ends the scan and is returned.
 */
int process_scan(const char *cgroup, int (*visit)(pid_t pid, void *context), void *context);

/*
 * These give -ESRCH when the process has gone (or is a kernel thread), and -EACCES without CAP_SYS_PTRACE.
 * Paths are as the process sees them, without " (deleted)": hostile text. Descriptors are read-only.
 */
int process_exe_path(pid_t pid, char path[PATH_MAX]);
int process_open_exe(pid_t pid);
/* The first mapped code whose file name starts with `prefix`, such as "libssl.so"; or -ENOENT. */
int process_open_library(pid_t pid, const char *prefix, char path[PATH_MAX]);
/* The same, for the first whose path wanted() accepts. */
int process_open_code(pid_t pid, bool (*wanted)(const char *path, const void *context), const void *context,
		      char path[PATH_MAX]);
/* The file mapped at an address, and the address's offset in it; or -ENOENT. */
int process_open_mapping(pid_t pid, uint64_t address, char path[PATH_MAX], uint64_t *ret_offset);
/* Its root directory, for file_open_in_root(). */
int process_open_root(pid_t pid);

/* Opens a regular file. No symbolic link leads out of the root, and no device or pipe is ever opened. */
int file_open_in_root(int root_fd, const char *path);

/*
 * A file as uprobes see it. Containers that share an image each see the image's files through their own
 * overlay, with a device number of its own, but a probe binds to the one inode underneath. An id is good
 * for as long as the file is kept open. It has no padding, so it can be a hash key.
 */
struct file_id {
	uint64_t inode; /* its address in the kernel; never show it */
};

/* Holds the small BPF program that looks through overlays. */
struct file_resolver;

int file_resolver_new(struct file_resolver **ret);
struct file_resolver *file_resolver_free(struct file_resolver *resolver);
DEFINE_CLEANUP(struct file_resolver *, file_resolver_free)

int file_resolver_identify(struct file_resolver *resolver, int fd, struct file_id *ret);

/* The process's name, with zeros after its end as BPF programs have it. */
int process_name(pid_t pid, char name[COMM_SIZE]);
