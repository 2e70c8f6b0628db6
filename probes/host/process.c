#include "probes/host/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROC_PATH_MAX 80

typedef int (*visitor)(pid_t pid, void *context);
typedef bool (*path_test)(const char *path, const void *context);

static int scan_all(visitor visit, void *context)
{
	_cleanup_closedir_ DIR *proc = opendir("/proc");
	int r = 0;

	if (!proc)
		return -errno;
	for (struct dirent *entry; r >= 0 && (entry = readdir(proc));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0)
			r = visit(pid, context);
	}
	return r;
}

static int scan_members(const char *path, visitor visit, void *context)
{
	_cleanup_fclose_ FILE *members = fopen(path, "re");
	char line[16];
	int r = 0;

	if (!members)
		return errno == ENOENT || errno == ENODEV ? 0 : -errno; /* removed meanwhile */
	while (r >= 0 && fgets(line, sizeof(line), members)) {
		pid_t pid = (pid_t)strtol(line, NULL, 10); /* 0 if outside our PID namespace */

		if (pid > 0)
			r = visit(pid, context);
	}
	return r;
}

static int scan_cgroup(const char *cgroup, visitor visit, void *context)
{
	char *roots[] = { (char *)cgroup, NULL };
	FTS *tree = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, NULL);
	int r = 0;

	if (!tree)
		return -errno;
	for (FTSENT *entry; r >= 0 && (entry = fts_read(tree));) {
		if (entry->fts_info == FTS_DNR && entry->fts_errno != ENOENT)
			r = -entry->fts_errno;
		else if (entry->fts_level > 0 && strcmp(entry->fts_name, "cgroup.procs") == 0)
			r = scan_members(entry->fts_path, visit, context);
	}
	fts_close(tree);
	return r;
}

int process_scan(const char *cgroup, visitor visit, void *context)
{
	int r = cgroup && cgroup[0] ? scan_cgroup(cgroup, visit, context) : scan_all(visit, context);

	return r < 0 ? r : 0;
}

static int proc_error(void)
{
	return errno == ENOENT ? -ESRCH : -errno;
}

static int open_proc(pid_t pid, const char *name, int flags)
{
	char path[PROC_PATH_MAX];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	int fd = open(path, flags | O_CLOEXEC);
	return fd < 0 ? proc_error() : fd;
}

static void strip_deleted(char *path)
{
	static const char mark[] = " (deleted)";
	size_t length = strlen(path);

	if (length >= strlen(mark) && strcmp(path + length - strlen(mark), mark) == 0)
		path[length - strlen(mark)] = '\0';
}

int process_exe_path(pid_t pid, char path[PATH_MAX])
{
	char link[PROC_PATH_MAX];

	snprintf(link, sizeof(link), "/proc/%d/exe", pid);
	ssize_t length = readlink(link, path, PATH_MAX - 1);
	if (length < 0)
		return proc_error();
	path[length] = '\0';
	strip_deleted(path);
	return 0;
}

int process_name(pid_t pid, char name[COMM_SIZE])
{
	_cleanup_close_ int fd = open_proc(pid, "comm", O_RDONLY);
	ssize_t size;

	if (fd < 0)
		return fd;
	memset(name, 0, COMM_SIZE);
	size = read(fd, name, COMM_SIZE);
	if (size <= 0)
		return size < 0 ? -errno : -ESRCH;
	name[size - 1] = '\0'; /* was a newline */
	return 0;
}

pid_t process_forked_from(pid_t pid)
{
	_cleanup_close_ int fd = open_proc(pid, "stat", O_RDONLY);
	char line[128] = "", name[COMM_SIZE], other[COMM_SIZE];
	const char *after = fd >= 0 && read(fd, line, sizeof(line) - 1) > 0 ? strrchr(line, ')') : NULL;
	pid_t parent = after ? (pid_t)strtol(after + strlen(") S"), NULL, 10) : 0;

	if (!parent || process_name(pid, name) < 0 || process_name(parent, other) < 0)
		return pid;
	return strcmp(name, other) == 0 ? parent : pid;
}

int process_find_exe(pid_t pid)
{
	return open_proc(pid, "exe", O_PATH);
}

dev_t process_device(pid_t pid)
{
	_cleanup_close_ int reference = process_find_exe(pid);
	struct file_stamp stamp;

	return reference >= 0 && file_stamp_of(reference, &stamp) == 0 ? stamp.device : 0;
}

int process_open_root(pid_t pid)
{
	return open_proc(pid, "root", O_PATH | O_DIRECTORY);
}

struct mapping {
	uint64_t start, end, offset, inode;
	bool code;
	char *path;
};

/* "START-END rwxp OFFSET DEVICE INODE PATH"; false for memory that has no file. */
static bool parse_mapping(char *line, struct mapping *ret)
{
	char *p;

	ret->start = strtoull(line, &p, 16);
	if (*p != '-')
		return false;
	ret->end = strtoull(p + 1, &p, 16);
	if (strlen(p) < strlen(" rwxp "))
		return false;
	ret->code = p[3] == 'x';
	ret->offset = strtoull(p + strlen(" rwxp "), &p, 16);
	p += strcspn(p, ":");
	ret->inode = strtoull(p + strcspn(p, " "), &p, 10);
	ret->path = strchr(p, '/');
	if (!ret->path)
		return false;
	ret->path[strcspn(ret->path, "\n")] = '\0';
	strip_deleted(ret->path);
	return true;
}

/* map_files gives the very file, even once deleted, but needs CAP_CHECKPOINT_RESTORE or CAP_SYS_ADMIN. */
static int find_mapped(pid_t pid, const struct mapping *mapping)
{
	char name[PROC_PATH_MAX - 20];

	snprintf(name, sizeof(name), "map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
	int fd = open_proc(pid, name, O_PATH);
	if (fd != -EPERM)
		return fd;

	_cleanup_close_ int root = process_open_root(pid);
	return root < 0 ? root : file_find_in_root(root, mapping->path);
}

/* Calls visit() for each mapping of a file until that gives something other than -ENOENT. */
static int scan_mappings(pid_t pid, int (*visit)(const struct mapping *mapping, void *context), void *context)
{
	_cleanup_free_ char *line = NULL;
	char maps_path[PROC_PATH_MAX];
	struct mapping mapping;
	size_t capacity = 0;
	int r = -ENOENT;

	snprintf(maps_path, sizeof(maps_path), "/proc/%d/maps", pid);
	_cleanup_fclose_ FILE *maps = fopen(maps_path, "re");
	if (!maps)
		return proc_error();
	while (r == -ENOENT && getline(&line, &capacity, maps) > 0)
		if (parse_mapping(line, &mapping))
			r = visit(&mapping, context);
	return r;
}

static int has_inode(const struct mapping *mapping, void *inode)
{
	return mapping->inode == *(uint64_t *)inode ? 0 : -ENOENT;
}

bool process_maps_inode(pid_t pid, uint64_t inode)
{
	return scan_mappings(pid, has_inode, &inode) == 0;
}

bool process_lives(int pidfd)
{
	return poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) <= 0;
}

/* By path if `wanted` is set, otherwise by address. */
struct mapping_query {
	pid_t pid;
	path_test wanted;
	const void *context;
	uint64_t address;
	char *path;
	uint64_t *offset;
};

static int take_if_wanted(const struct mapping *m, void *context)
{
	const struct mapping_query *query = context;

	if (query->wanted ? !m->code || !query->wanted(m->path, query->context)
			  : query->address < m->start || query->address >= m->end)
		return -ENOENT;
	snprintf(query->path, PATH_MAX, "%s", m->path);
	*query->offset = query->address - m->start + m->offset;
	return find_mapped(query->pid, m);
}

int process_find_code(pid_t pid, path_test wanted, const void *context, char path[PATH_MAX])
{
	uint64_t unused;

	return scan_mappings(pid, take_if_wanted,
			     &(struct mapping_query){ pid, wanted, context, 0, path, &unused });
}

static bool name_starts_with(const char *path, const void *prefix)
{
	return strncmp(strrchr(path, '/') + 1, prefix, strlen(prefix)) == 0;
}

int process_find_library(pid_t pid, const char *prefix, char path[PATH_MAX])
{
	return process_find_code(pid, name_starts_with, prefix, path);
}

int process_find_mapping(pid_t pid, uint64_t address, char path[PATH_MAX], uint64_t *ret_offset)
{
	return scan_mappings(pid, take_if_wanted,
			     &(struct mapping_query){ pid, NULL, NULL, address, path, ret_offset });
}
