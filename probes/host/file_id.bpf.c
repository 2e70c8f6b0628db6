/*
 * Gives the inode that a uprobe on one of sonde's own descriptors would bind to. It is attached to nothing:
 * sonde runs it by hand. User space cannot tell, because since Linux 6.8 neither stat() nor /proc/PID/maps
 * shows what is under an overlay.
 *
 * Blind to stacking file systems other than overlayfs, as uprobes are.
 */
#include "probes/bpf/kernel.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define OVERLAYFS_SUPER_MAGIC 0x794c7630
#define STACK_DEPTH_MAX 2 /* the kernel's own limit on stacked file systems */

struct address_space___id {
	struct inode *host;
} __attribute__((preserve_access_index));

struct file___id {
	struct address_space___id *f_mapping;
} __attribute__((preserve_access_index));

/* The answer; 0 if there is none. */
__u64 real_inode;

static __always_inline bool is_file(struct file *file)
{
	struct inode *inode = BPF_CORE_READ(file, f_inode);

	return inode && BPF_CORE_READ((struct file___id *)file, f_mapping, host) == inode;
}

/*
 * An overlay's private data is the file underneath or, from Linux 6.13, a struct that starts with it.
 * Overlayfs is often a module, whose types we cannot ask for, so see which of the two is a file.
 */
static __always_inline struct file *underlying(struct file *file)
{
	void *private = BPF_CORE_READ(file, private_data);
	struct file *first = NULL;

	if (is_file(private))
		return private;
	bpf_probe_read_kernel(&first, sizeof(first), private);
	return is_file(first) ? first : NULL;
}

SEC("raw_tp")
int identify_file(const __u64 *arguments)
{
	struct file *file = current_file((int)arguments[0]);

	for (int i = 0; i < STACK_DEPTH_MAX; i++)
		if (BPF_CORE_READ(file, f_inode, i_sb, s_magic) == OVERLAYFS_SUPER_MAGIC)
			file = underlying(file);
	real_inode = (__u64)BPF_CORE_READ(file, f_inode);
	return 0;
}
