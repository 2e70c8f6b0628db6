/*
 * Other programs' files, whose file system may hang at any moment. On FUSE even close() waits for the server,
 * and no signal ends that wait, so a descriptor that sonde kept open could stop it from ever exiting. What it
 * keeps is a reference: an O_PATH descriptor, which is enough to attach a uprobe and costs nothing to close.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

/* Tells one file, as seen through one mount, and one version of its contents from all others. */
struct file_stamp {
	uint64_t device, inode, size, modified_ns;
};

/* From what the kernel has cached, so it never blocks. -ENOENT if it is not a regular file with contents. */
int file_stamp_of(int reference, struct file_stamp *ret);

static inline bool file_stamp_equal(const struct file_stamp *a, const struct file_stamp *b)
{
	return a->device == b->device && a->inode == b->inode && a->size == b->size &&
	       a->modified_ns == b->modified_ns;
}

/* ---- These can block: call them from a file job ---- */

/* The same for a path. */
int file_stamp_at(const char *path, struct file_stamp *ret);

/* Opens a referenced file for reading, or passes an error on. A device or a pipe is never opened: that could
 * act on hardware. */
int file_reopen(int reference);

/* Gives a reference to a path. No symbolic link leads out of the root. */
int file_find_in_root(int root_fd, const char *path);
/* Both of those. */
int file_open_in_root(int root_fd, const char *path);

/*
 * Makes whoever opens the file for writing wait, for up to fs.lease-break-time, until the descriptor that
 * this returns is closed. Closing that one never blocks, and `fd` may be closed before it. -ETXTBSY: somebody
 * has the file open for writing, or is waiting to.
 */
int file_hold_off_writers(int fd);

/* Comes when a writer begins to wait, and does not say for which file. Unless it is handled it does nothing.
 */
#define FILE_WRITER_SIGNAL SIGURG
