/*
 * Which devices are reported, and which must be followed for their sake. Devices are matched by name, so one
 * that is plugged in later, or comes back with another number, is seen from its first request.
 */
#pragma once

#include "probes/sets/io/kernel.bpf.h"

#define ANY_PARTITION (~0U)

/* The dev_t of each watched device, its partitions and what is stacked on them. User space keeps it fresh. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, IO_FILESYSTEMS_MAX);
	__type(key, __u32);
	__type(value, __u8);
} io_filesystems SEC(".maps");

/* The index in config.watches of the disk with this name, or -1. */
__noinline int find_watch(__u64 name0, __u64 name1, __u64 name2, __u64 name3, __u32 partition)
{
	for (__u32 i = 0; i < IO_DEVICES_MAX && i < config.watch_count; i++) {
		const volatile struct io_watch *watch = &config.watches[i];

		if ((name0 ^ watch->disk[0]) | (name1 ^ watch->disk[1]) | (name2 ^ watch->disk[2]) |
		    (name3 ^ watch->disk[3]))
			continue;
		if (!watch->partition || partition == watch->partition || partition == ANY_PARTITION)
			return i;
	}
	return -1;
}

static __always_inline int disk_watch(struct gendisk *disk, __u32 partition)
{
	const __u64 *name = (const __u64 *)disk->disk_name;

	return find_watch(name[0], name[1], name[2], name[3], partition);
}

/* A stacked device may lie on a watched one, and only its bios show the origin. */
static __always_inline bool disk_followed(struct gendisk *disk)
{
	return !config.watch_count || disk_watch(disk, ANY_PARTITION) >= 0 || disk_takes_bios(disk);
}

/* disk_followed() for the device that has this page cache. */
__noinline int device_followed(__u64 mapping)
{
	void *inode = BPF_CORE_READ((struct address_space *)mapping, host);
	struct bdev_inode *both = inode - bpf_core_field_offset(struct bdev_inode, vfs_inode);
	struct gendisk *disk = BPF_CORE_READ(both, bdev.bd_disk);
	__u64 name[IO_DEVICE_NAME_SIZE / 8];

	bpf_core_read(name, sizeof(name), &disk->disk_name);
	return find_watch(name[0], name[1], name[2], name[3], ANY_PARTITION) >= 0 ||
	       !BPF_CORE_READ(disk, queue, mq_ops);
}

static __always_inline bool inode_followed(struct inode___io *inode)
{
	struct super_block___io *filesystem = inode->i_sb;
	struct block_device *bdev = filesystem->s_bdev;

	if (bdev)
		return disk_followed(bdev->bd_disk);
	if (filesystem->s_magic == BDEVFS_MAGIC)
		return !config.watch_count || device_followed((__u64)BPF_CORE_READ(inode, i_mapping));
	/* It does not say here which disks it is on. */
	return filesystem->s_magic == BTRFS_MAGIC;
}

/* Ones in each byte of the word that is not zero. */
static __always_inline __u64 bytes_in_use(__u64 word)
{
	const __u64 lows = 0x7f7f7f7f7f7f7f7f;

	return (((word | ((word & lows) + lows)) & ~lows) >> 7) * 0xff;
}

/*
 * Of a page cache that is followed: false if it is that of a btrfs which goes by the name of some other disk.
 * That is only one of its disks, so this is too rough for anything but to spare the naming of files.
 */
__noinline int is_likely_watched(__u64 mapping)
{
	struct super_block___io *filesystem;
	__u64 name[2];

	if (!config.watch_count)
		return true;
	filesystem = BPF_CORE_READ((struct address_space *)mapping, host, i_sb);
	if (BPF_CORE_READ(filesystem, s_magic) != BTRFS_MAGIC)
		return true;
	bpf_core_read(name, sizeof(name), &filesystem->s_id);
	if (STARTS_WITH(name[0], "dm-") || STARTS_WITH(name[0], "md") || STARTS_WITH(name[0], "bcache") ||
	    STARTS_WITH(name[0], "drbd"))
		return true;
	/* A partition's name starts with its disk's. */
	for (__u32 i = 0; i < IO_DEVICES_MAX && i < config.watch_count; i++) {
		__u64 low = config.watches[i].disk[0], high = config.watches[i].disk[1];

		if ((name[0] & bytes_in_use(low)) == low && (name[1] & bytes_in_use(high)) == high)
			return true;
	}
	return false;
}

/* For the journals, whose tracepoints give only a dev_t. */
static __always_inline bool filesystem_followed(__u32 device)
{
	return !config.watch_count || bpf_map_lookup_elem(&io_filesystems, &device);
}
