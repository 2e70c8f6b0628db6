/*
 * Finding processes and the files they run, on the host and in containers. PIDs are those of sonde's own PID
 * namespace. These read /proc and ask nothing of other file systems, unless they say so.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/cleanup.h"
#include "probes/event.h"
#include "probes/host/file.h"

/*
 * Calls visit() for each process in a cgroup v2 directory and below it, or for all if `cgroup` is NULL or
 * empty. A negative result from visit() ends the scan and is returned.
 */
int process_scan(const char *cgroup, int (*visit)(pid_t pid, void *context), void *context);

/* The process's name, with zeros after its end as BPF programs have it. */
int process_name(pid_t pid, char name[COMM_SIZE]);

/* Its parent, if that has the same name, as a server has that forks for each connection; or else `pid`. */
pid_t process_forked_from(pid_t pid);

/* Whether it has mapped a file with this inode number, on whatever device. */
bool process_maps_inode(pid_t pid, uint64_t inode);

/* False if the process of a pidfd_open() descriptor has ended. */
bool process_lives(int pidfd);

/* The device that holds its program, as a file job wants it; 0 if that is not known. */
dev_t process_device(pid_t pid);

/*
 * These give -ESRCH when the process has gone (or is a kernel thread), and -EACCES without CAP_SYS_PTRACE.
 * Paths are as the process sees them, without " (deleted)": hostile text. Descriptors are references: see
 * file.h.
 */
int process_exe_path(pid_t pid, char path[PATH_MAX]);
int process_find_exe(pid_t pid);
/* Its root directory, for file_open_in_root(). */
int process_open_root(pid_t pid);

/* Without CAP_SYS_ADMIN these three have to look the file up by its path, which can block. */
/* The first mapped code whose file name starts with `prefix`, such as "libssl.so"; or -ENOENT. */
int process_find_library(pid_t pid, const char *prefix, char path[PATH_MAX]);
/* The same, for the first whose path wanted() accepts. */
int process_find_code(pid_t pid, bool (*wanted)(const char *path, const void *context), const void *context,
		      char path[PATH_MAX]);
/* The file mapped at an address, and the address's offset in it; or -ENOENT. */
int process_find_mapping(pid_t pid, uint64_t address, char path[PATH_MAX], uint64_t *ret_offset);
