/*
 * The kernel types that more than one set reads, with only the fields in use. libbpf finds each field in the
 * running kernel by name (CO-RE), so neither their order nor the build host's kernel matters. A field that
 * was renamed or moved has a flavour, struct NAME___SUFFIX. Types that one set reads are in its own folder.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
	unsigned long ax, bx, cx, dx, si, di, bp, sp, ip, r8, r9, r10, cs, orig_ax;
};
#elif defined(__TARGET_ARCH_arm64)
struct user_pt_regs {
	__u64 regs[31];
	__u64 sp, pc, pstate;
};

struct pt_regs {
	__u64 regs[31];
	__u64 sp, pstate, orig_x0;
	__s32 syscallno;
};
#else
#error "sonde supports x86-64 and arm64"
#endif

struct thread_info {
	unsigned long flags;
	__u32 status;
};

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct qstr {
	__u32 len;
	const unsigned char *name;
};

struct super_block {
	__u32 s_dev;
	unsigned long s_magic;
};

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	struct super_block *i_sb;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	void *private_data;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct fs_struct {
	struct path root, pwd;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int flags;
	int pid, tgid;
	char comm[16];
	void *stack;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct mm_struct *mm;
	struct fs_struct *fs;
	struct files_struct *files;
};

#pragma clang attribute pop

/* This makes libbpf's register macros use the kernel's field names, as above. */
#define __VMLINUX_H__
#include <bpf/bpf_tracing.h>

#define KERNEL_HAS_HELPER(name) bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_##name)

/* An atomic add. From clang 20, the __sync form gives an instruction that needs Linux 5.12. */
#define sonde_add(pointer, amount) ((void)__atomic_fetch_add(pointer, amount, __ATOMIC_RELAXED))

/* Read it with BPF_CORE_READ(). */
static __always_inline struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

/*
 * A field of the current task, by a plain load where the kernel hands out a typed pointer (5.11 and later),
 * and by helper calls elsewhere. CURRENT(files, fdt) follows pointers as BPF_CORE_READ() does.
 */
#define CURRENT(...)                                                                                         \
	(KERNEL_HAS_HELPER(get_current_task_btf) ? ___arrow(bpf_get_current_task_btf(), __VA_ARGS__)         \
						 : BPF_CORE_READ(current_task(), __VA_ARGS__))

/* The file behind a descriptor of the current task, or NULL. Read it with BPF_CORE_READ(). */
static __always_inline struct file *current_file(int fd)
{
	struct file **table = CURRENT(files, fdt, fd);
	struct file *file = NULL;

	if ((unsigned)fd < CURRENT(files, fdt, max_fds))
		bpf_probe_read_kernel(&file, sizeof(file), table + fd);
	return file;
}
