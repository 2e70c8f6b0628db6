#include "probes/host/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/clock.h"

static int stamp(int directory, const char *path, int flags, struct file_stamp *ret)
{
	struct statx status;

	if (statx(directory, path, flags, STATX_BASIC_STATS, &status) < 0)
		return -errno;
	/* A file in /proc has no size, and reading one can have effects. */
	if (!S_ISREG(status.stx_mode) || status.stx_size == 0)
		return -ENOENT;
	*ret = (struct file_stamp){
		.device = makedev(status.stx_dev_major, status.stx_dev_minor),
		.inode = status.stx_ino,
		.size = status.stx_size,
		.modified_ns = status.stx_mtime.tv_sec * NS_PER_S + status.stx_mtime.tv_nsec,
	};
	return 0;
}

int file_stamp_of(int reference, struct file_stamp *ret)
{
	return stamp(reference, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, ret);
}

int file_stamp_at(const char *path, struct file_stamp *ret)
{
	return stamp(AT_FDCWD, path, 0, ret);
}

int file_reopen(int reference)
{
	struct file_stamp unused;
	char path[32];
	int r = reference < 0 ? reference : file_stamp_of(reference, &unused);

	if (r < 0)
		return r;
	/* Without O_NONBLOCK, the file's owner could hold us up with a lease. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", reference);
	r = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return r < 0 ? -errno : r;
}

/* A lease lasts as long as its open file, and a file that waits in a socket stays open with no descriptor. */
int file_hold_off_writers(int fd)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(fd))];
	} control = { .header = { .cmsg_len = CMSG_LEN(sizeof(fd)),
				  .cmsg_level = SOL_SOCKET,
				  .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof(control) };
	int pair[2];

	/* Left to itself, the kernel would name this thread as the process to signal. */
	if (fcntl(fd, F_SETOWN, getpid()) < 0 || fcntl(fd, F_SETSIG, FILE_WRITER_SIGNAL) < 0 ||
	    fcntl(fd, F_SETLEASE, F_RDLCK) < 0 || socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) < 0)
		return errno == EAGAIN ? -ETXTBSY : -errno;

	_cleanup_close_ int sender = pair[0], keeper = pair[1];
	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	return sendmsg(sender, &message, 0) < 0 ? -errno : TAKE_FD(keeper);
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

int file_find_in_root(int root_fd, const char *path)
{
	struct walk walk = { .root = root_fd, .rest = walk.path };
	int r = snprintf(walk.path, sizeof(walk.path), "%s", path) < PATH_MAX ? 0 : -ENAMETOOLONG;

	while (r == 0 && walk.rest)
		r = walk_step(&walk, strsep(&walk.rest, "/"));
	if (r == 0)
		r = walk.depth > 0 ? walk.below[--walk.depth] : -ENOENT;
	walk_up_to(&walk, 0);
	return r;
}

int file_open_in_root(int root_fd, const char *path)
{
	_cleanup_close_ int reference = file_find_in_root(root_fd, path);

	return file_reopen(reference);
}
