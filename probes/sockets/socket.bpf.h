/* From a descriptor to its socket, and what the kernel knows about that socket. */
#pragma once

#include "probes/bpf/typed.bpf.h"
#include "probes/event.h"

#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define SOCK_STREAM 1
#define RCV_SHUTDOWN 1
#define SOCK_NOSPACE 2 /* a bit's number */

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct timespec64 {
	__s64 tv_sec;
};

struct in6_addr {
	union {
		__u8 u6_addr8[16];
	} in6_u;
};

struct sock_common {
	__u32 skc_daddr;
	__u16 skc_dport;
	unsigned short skc_family;
	struct in6_addr skc_v6_daddr;
};

struct sock {
	struct sock_common __sk_common;
	struct socket *sk_socket;
	__u16 sk_type;
	__u8 sk_shutdown;
	__u32 sk_max_ack_backlog;
	int sk_sndbuf, sk_wmem_queued;
	struct {
		struct {
			int counter;
		} refs;
	} sk_wmem_alloc;
};

struct file___counted {
	struct {
		long counter;
	} f_count;
};

struct socket {
	short type;
	unsigned long flags;
	struct file *file;
	struct sock *sk;
};

struct socket_alloc {
	struct socket socket;
	struct inode vfs_inode;
};

#pragma clang attribute pop

/* The kernel uses an inode's memory again at once, but not its number. */
struct socket_id {
	__u64 inode;
	__u32 number;
	__u32 reserved;
};

/* False if the current task's descriptor is not a socket. */
static __always_inline bool socket_identify(int fd, struct socket_id *id)
{
	struct file *file = current_file(fd);
	struct inode *inode = BPF_CORE_READ(file, f_inode);

	if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) != S_IFSOCK)
		return false;
	id->inode = (__u64)inode;
	id->number = BPF_CORE_READ(inode, i_ino);
	id->reserved = 0;
	return true;
}

/* A word as a plain number, which a pointer's own type would not give. Any struct that starts with one does.
 */
static __always_inline __u64 kernel_word(__u64 address)
{
	return TYPED(struct timespec64, address)->tv_sec;
}

/* What the current task's descriptor leads to, or 0. */
static __always_inline __u64 inode_of_descriptor(int fd)
{
	const struct fdtable *table = bpf_get_current_task_btf()->files->fdt;
	__u64 file;

	if ((unsigned)fd >= table->max_fds)
		return 0;
	file = kernel_word((__u64)table->fd + (__u64)(unsigned)fd * sizeof(file));
	return kernel_word(file + bpf_core_field_offset(struct file, f_inode));
}

static __always_inline __u64 inode_of_sock_typed(__u64 sk)
{
	return kernel_word(sk + bpf_core_field_offset(struct sock, sk_socket)) +
	       bpf_core_field_offset(struct socket_alloc, vfs_inode);
}

/* By plain loads, from the address of a struct sock. False if it is no stream. */
static __always_inline bool socket_identify_stream(__u64 sk, struct socket_id *id)
{
	if (TYPED(struct sock, sk)->sk_type != SOCK_STREAM)
		return false;
	id->inode = inode_of_sock_typed(sk);
	id->number = TYPED(struct inode, id->inode)->i_ino;
	id->reserved = 0;
	return true;
}

/* socket_identify() by plain loads, which saves four helper calls. */
static __always_inline bool socket_identify_typed(int fd, struct socket_id *id)
{
	__u64 inode = inode_of_descriptor(fd);

	if ((TYPED(struct inode, inode)->i_mode & S_IFMT) != S_IFSOCK)
		return false;
	id->inode = inode;
	id->number = TYPED(struct inode, inode)->i_ino;
	id->reserved = 0;
	return true;
}

static __always_inline struct socket *socket_of(const struct socket_id *id)
{
	return (struct socket *)(id->inode - bpf_core_field_offset(struct socket_alloc, vfs_inode));
}

/*
 * Safe to ask long after the close: the kernel clears `file` before it frees the memory. Before Linux 6.6 it
 * does so only after close() has returned, and until then the file has no users.
 */
static __always_inline bool socket_is_open(const struct socket_id *id)
{
	struct inode *inode = (struct inode *)id->inode;
	struct socket *socket = socket_of(id);
	struct file *file = BPF_CORE_READ(socket, file);
	struct file___counted *counted = (void *)file;

	return (__u32)BPF_CORE_READ(inode, i_ino) == id->number && BPF_CORE_READ(file, f_inode) == inode &&
	       (!bpf_core_field_exists(counted->f_count) || BPF_CORE_READ(counted, f_count.counter));
}

/* Whether it is a stream over IPv4, IPv6 or a Unix address. */
static __always_inline bool socket_is_stream(const struct socket_id *id)
{
	struct socket *socket = socket_of(id);
	unsigned short family = BPF_CORE_READ(socket, sk, __sk_common.skc_family);

	return BPF_CORE_READ(socket, type) == SOCK_STREAM &&
	       (family == AF_INET || family == AF_INET6 || family == AF_UNIX);
}

/* False for a TCP socket that made its connection itself. One that was accepted has its listener's backlog.
 */
static __always_inline bool socket_may_be_accepted(const struct socket_id *id)
{
	struct socket *socket = socket_of(id);
	struct sock *sk = BPF_CORE_READ(socket, sk);

	return BPF_CORE_READ(sk, sk_max_ack_backlog);
}

/* Tells the end of the stream from a read of no bytes. */
static __always_inline bool socket_peer_is_done(const struct socket_id *id)
{
	struct socket *socket = socket_of(id);
	struct sock *sk = BPF_CORE_READ(socket, sk);

	return BPF_CORE_READ_BITFIELD_PROBED(sk, sk_shutdown) & RCV_SHUTDOWN;
}

/* Whether a write has found no room, and there is still little. A Unix socket never clears the flag. */
static __always_inline bool socket_is_full(const struct socket_id *id)
{
	struct socket *socket = socket_of(id);
	struct sock *sk = BPF_CORE_READ(socket, sk);
	int unsent = BPF_CORE_READ(sk, sk_wmem_queued) ?: BPF_CORE_READ(sk, sk_wmem_alloc.refs.counter);

	return (BPF_CORE_READ(socket, flags) >> SOCK_NOSPACE & 1) &&
	       unsent > BPF_CORE_READ(sk, sk_sndbuf) >> 2;
}

static __always_inline void socket_read_peer(const struct socket_id *id, struct socket_peer *peer)
{
	struct socket *socket = socket_of(id);
	struct sock_common *common = (struct sock_common *)BPF_CORE_READ(socket, sk);

	__builtin_memset(peer, 0, sizeof(*peer));
	peer->family = BPF_CORE_READ(common, skc_family);
	if (peer->family == AF_INET)
		bpf_core_read(peer->address, sizeof(__u32), &common->skc_daddr);
	else if (peer->family == AF_INET6 && bpf_core_field_exists(common->skc_v6_daddr))
		bpf_core_read(peer->address, sizeof(peer->address), &common->skc_v6_daddr);
	else
		return;
	peer->port = __builtin_bswap16(BPF_CORE_READ(common, skc_dport));
}
