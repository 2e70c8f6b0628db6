#include "probes/host/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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

/* Takes an O_PATH descriptor or an error. Opening a device or a pipe could hang, or act on hardware. */
static int reopen_regular(int path_fd)
{
	_cleanup_close_ int owned = path_fd;
	char path[PROC_PATH_MAX];
	struct stat st;

	if (owned < 0)
		return owned;
	if (fstat(owned, &st) < 0)
		return -errno;
	if (!S_ISREG(st.st_mode) || st.st_size == 0) /* as in /proc, where a read can have effects */
		return -ENOENT;

	/* Without O_NONBLOCK, the file's owner could hold us up with a lease. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", owned);
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return fd < 0 ? -errno : fd;
}

#define WALK_DEPTH_MAX 32
#define WALK_LINKS_MAX 16

/* What openat2()'s RESOLVE_IN_ROOT does; systemd's RestrictSUIDSGID refuses that call. */
struct walk {
	int root;
	int below[WALK_DEPTH_MAX]; /* so that ".." never asks the file system, which could lead outside */
	size_t depth;
	unsigned links;
	char path[PATH_MAX];
	char *rest;
};

static void walk_up_to(struct walk *walk, size_t depth)
{
	while (walk->depth > depth)
		close(walk->below[--walk->depth]);
}

static int walk_follow(struct walk *walk, int link_fd)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(link_fd, "", target, sizeof(target) - 1);

	if (length <= 0 || ++walk->links > WALK_LINKS_MAX)
		return -ELOOP;

	size_t room = sizeof(target) - length;
	if ((size_t)snprintf(target + length, room, "/%s", walk->rest ? walk->rest : "") >= room)
		return -ENAMETOOLONG;
	if (target[0] == '/')
		walk_up_to(walk, 0);
	walk->rest = memcpy(walk->path, target, sizeof(target));
	return 0;
}

static int walk_step(struct walk *walk, const char *name)
{
	if (strcmp(name, "..") == 0 && walk->depth > 0)
		walk_up_to(walk, walk->depth - 1);
	if (!name[0] || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
		return 0;

	int directory = walk->depth > 0 ? walk->below[walk->depth - 1] : walk->root;
	_cleanup_close_ int fd = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return -errno;
	if (S_ISLNK(st.st_mode))
		return walk_follow(walk, fd);
	if (walk->depth == WALK_DEPTH_MAX)
		return -ENAMETOOLONG;
	walk->below[walk->depth++] = TAKE_FD(fd);
	return 0;
}

int file_open_in_root(int root_fd, const char *path)
{
	struct walk walk = { .root = root_fd, .rest = walk.path };
	int r = snprintf(walk.path, sizeof(walk.path), "%s", path) < PATH_MAX ? 0 : -ENAMETOOLONG;

	while (r == 0 && walk.rest)
		r = walk_step(&walk, strsep(&walk.rest, "/"));
	if (r == 0)
		r = walk.depth > 0 ? reopen_regular(walk.below[--walk.depth]) : -ENOENT;
	walk_up_to(&walk, 0);
	return r;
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

int process_open_exe(pid_t pid)
{
	return reopen_regular(open_proc(pid, "exe", O_PATH));
}

int process_open_root(pid_t pid)
{
	return open_proc(pid, "root", O_PATH | O_DIRECTORY);
}

struct mapping {
	uint64_t start, end, offset;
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
	ret->path = strchr(p, '/');
	if (!ret->path)
		return false;
	ret->path[strcspn(ret->path, "\n")] = '\0';
	strip_deleted(ret->path);
	return true;
}

/* map_files gives the very file, even once deleted, but needs CAP_CHECKPOINT_RESTORE or CAP_SYS_ADMIN. */
static int open_mapped(pid_t pid, const struct mapping *mapping)
{
	char name[PROC_PATH_MAX - 20];

	snprintf(name, sizeof(name), "map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
	int fd = reopen_regular(open_proc(pid, name, O_PATH));
	if (fd != -EPERM)
		return fd;

	_cleanup_close_ int root = process_open_root(pid);
	return root < 0 ? root : file_open_in_root(root, mapping->path);
}

/* By path if `wanted` is set, otherwise by address. */
static int open_first_mapping(pid_t pid, path_test wanted, const void *context, uint64_t address,
			      char path[PATH_MAX], uint64_t *ret_offset)
{
	_cleanup_free_ char *line = NULL;
	char maps_path[PROC_PATH_MAX];
	size_t capacity = 0;

	snprintf(maps_path, sizeof(maps_path), "/proc/%d/maps", pid);
	_cleanup_fclose_ FILE *maps = fopen(maps_path, "re");
	if (!maps)
		return proc_error();

	while (getline(&line, &capacity, maps) > 0) {
		struct mapping m;

		if (!parse_mapping(line, &m))
			continue;
		if (wanted ? !m.code || !wanted(m.path, context) : address < m.start || address >= m.end)
			continue;
		snprintf(path, PATH_MAX, "%s", m.path);
		*ret_offset = address - m.start + m.offset;
		return open_mapped(pid, &m);
	}
	return -ENOENT;
}

int process_open_code(pid_t pid, path_test wanted, const void *context, char path[PATH_MAX])
{
	uint64_t unused;

	return open_first_mapping(pid, wanted, context, 0, path, &unused);
}

static bool name_starts_with(const char *path, const void *prefix)
{
	return strncmp(strrchr(path, '/') + 1, prefix, strlen(prefix)) == 0;
}

int process_open_library(pid_t pid, const char *prefix, char path[PATH_MAX])
{
	return process_open_code(pid, name_starts_with, prefix, path);
}

int process_open_mapping(pid_t pid, uint64_t address, char path[PATH_MAX], uint64_t *ret_offset)
{
	return open_first_mapping(pid, NULL, NULL, address, path, ret_offset);
}
