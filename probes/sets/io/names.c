#include "probes/sets/io/names.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/errno_name.h"
#include "base/macros.h"
#include "probes/bpf/syscall_keys.h"

const char *io_op_name(enum io_op op)
{
	static const char *const names[IO_OPS] = {
		[IO_READ] = "read",	  [IO_WRITE] = "write", [IO_FLUSH] = "flush",
		[IO_DISCARD] = "discard", [IO_OTHER] = "other",
	};

	return names[op < IO_OPS ? op : IO_OTHER];
}

const char *io_cause_name(enum io_cause cause)
{
	static const char *const names[IO_CAUSES] = {
		[IO_UNKNOWN] = "unknown", [IO_FOREGROUND] = "foreground", [IO_WRITEBACK] = "writeback",
		[IO_JOURNAL] = "journal", [IO_METADATA] = "metadata",	  [IO_SWAP] = "swap",
	};

	return names[cause < IO_CAUSES ? cause : IO_UNKNOWN];
}

const char *io_status_name(int status)
{
	/* The errno that the kernel gives for each blk_status_t. Those for zones, 14 and 15, have moved. */
	static const int errors[] = {
		[1] = EOPNOTSUPP, [2] = ETIMEDOUT, [3] = ENOSPC,   [4] = ENOLINK,
		[5] = EREMOTEIO,  [6] = EBADE,	   [7] = ENODATA,  [8] = EILSEQ,
		[9] = ENOMEM,	  [10] = EIO,	   [11] = EREMCHG, [12] = EAGAIN,
		[13] = EBUSY,	  [16] = ENODEV,   [17] = ETIME,   [19] = EINVAL,
	};

	if (status == 0)
		return NULL;
	if (status < 0)
		return errno_name(status);
	return errno_name(status < (int)ELEMENTSOF(errors) && errors[status] ? errors[status] : EIO);
}

bool io_device_is_stacked(const char *device)
{
	static const char *const prefixes[] = { "dm-", "md", "bcache", "drbd" };

	for (size_t i = 0; i < ELEMENTSOF(prefixes); i++)
		if (device[0] == prefixes[i][0] && strncmp(device, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	return false;
}

const char *io_layer_name(const char *device)
{
	return io_device_is_stacked(device) ? "stacked" : "physical";
}

/* The calls that touch files or memory. Any other can fault a page in, and then shows as its number. */
/* clang-format off */
#define CALL(name) [SYS_##name] = #name
#define CALL32(name, x86, arm) [SYSCALL32_KEY(x86, arm)] = #name
static const char *const syscalls[SYSCALL_KEYS] = {
	CALL(read), CALL(write), CALL(readv), CALL(writev), CALL(pread64), CALL(pwrite64), CALL(preadv),
	CALL(pwritev), CALL(preadv2), CALL(pwritev2), CALL(sendfile), CALL(splice), CALL(tee),
	CALL(vmsplice), CALL(copy_file_range), CALL(readahead), CALL(fadvise64), CALL(lseek), CALL(fsync),
	CALL(fdatasync), CALL(sync), CALL(syncfs), CALL(sync_file_range), CALL(msync), CALL(fallocate),
	CALL(truncate), CALL(ftruncate), CALL(ioctl), CALL(fcntl), CALL(flock), CALL(io_setup),
	CALL(io_submit), CALL(io_getevents), CALL(io_pgetevents), CALL(io_destroy), CALL(io_uring_enter),
	CALL(io_uring_register), CALL(openat), CALL(openat2), CALL(open_by_handle_at),
	CALL(name_to_handle_at), CALL(close), CALL(close_range), CALL(dup3), CALL(getdents64),
	CALL(getcwd), CALL(chdir), CALL(fchdir), CALL(chroot), CALL(fstat), CALL(newfstatat), CALL(statx),
	CALL(statfs), CALL(fstatfs), CALL(faccessat), CALL(faccessat2), CALL(readlinkat), CALL(mkdirat),
	CALL(mknodat), CALL(unlinkat), CALL(renameat), CALL(renameat2), CALL(linkat), CALL(symlinkat),
	CALL(fchmod), CALL(fchmodat), CALL(fchown), CALL(fchownat), CALL(utimensat), CALL(setxattr),
	CALL(lsetxattr), CALL(fsetxattr), CALL(getxattr), CALL(lgetxattr), CALL(fgetxattr),
	CALL(listxattr), CALL(llistxattr), CALL(flistxattr), CALL(removexattr), CALL(lremovexattr),
	CALL(fremovexattr), CALL(mmap), CALL(munmap), CALL(mremap), CALL(mprotect), CALL(madvise),
	CALL(process_madvise), CALL(mlock), CALL(mlock2), CALL(mlockall), CALL(brk), CALL(swapon),
	CALL(swapoff), CALL(execve), CALL(execveat), CALL(clone), CALL(clone3), CALL(exit),
	CALL(exit_group), CALL(futex), CALL(wait4), CALL(rt_sigreturn), CALL(finit_module), CALL(mount),
	CALL(umount2), CALL(fsconfig), CALL(fsmount), CALL(quotactl), CALL(inotify_add_watch), CALL(bind),
	CALL(connect), CALL(recvfrom), CALL(recvmsg), CALL(recvmmsg), CALL(sendto), CALL(sendmsg),
	CALL(sendmmsg), CALL(getrandom),
#ifdef SYS_open
	CALL(open), CALL(creat), CALL(stat), CALL(lstat), CALL(access), CALL(readlink), CALL(getdents),
	CALL(mkdir), CALL(rmdir), CALL(mknod), CALL(unlink), CALL(rename), CALL(link), CALL(symlink),
	CALL(chmod), CALL(chown), CALL(lchown), CALL(utime), CALL(utimes), CALL(dup2), CALL(fork),
	CALL(vfork),
#endif
	CALL32(read, 3, 3), CALL32(write, 4, 4), CALL32(open, 5, 5), CALL32(close, 6, 6),
	CALL32(unlink, 10, 10), CALL32(execve, 11, 11), CALL32(sync, 36, 36), CALL32(rename, 38, 38),
	CALL32(mkdir, 39, 39), CALL32(fsync, 118, 118), CALL32(msync, 144, 144), CALL32(readv, 145, 145),
	CALL32(writev, 146, 146), CALL32(fdatasync, 148, 148), CALL32(pread64, 180, 180),
	CALL32(pwrite64, 181, 181), CALL32(ftruncate64, 194, 194), CALL32(getdents64, 220, 217),
	CALL32(io_submit, 248, 246), CALL32(openat, 295, 322), CALL32(fallocate, 324, 352),
	CALL32(preadv, 333, 361), CALL32(pwritev, 334, 362), CALL32(io_uring_enter, 426, 426),
};
/* clang-format on */

const char *io_syscall_name(unsigned key, char text[static IO_SYSCALL_TEXT_SIZE])
{
	if (key >= SYSCALL_KEYS)
		return NULL;
	if (syscalls[key])
		return syscalls[key];
	snprintf(text, IO_SYSCALL_TEXT_SIZE, "syscall%s_%u", key >= SYSCALL_COMPAT ? "32" : "",
		 key % SYSCALL_COMPAT);
	return text;
}
