/*
 * For `sonde trace io --peer`: leaves in each thread's context the far end of the socket that it last read.
 * Blind to reads through io_uring and by 32-bit programs, and to the sender on an unconnected UDP socket.
 */
#pragma once

#include <bpf/bpf_endian.h>

#include "probes/bpf/context.bpf.h"
#include "probes/io/kernel.bpf.h"

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct in6_addr {
	__u8 bytes[16];
};

struct sock_common {
	unsigned short skc_family;
	__u16 skc_dport;
	__u32 skc_daddr;
	struct in6_addr skc_v6_daddr;
};

struct socket {
	struct sock *sk;
};

#pragma clang attribute pop

static __always_inline void read_peer(struct sock_common *sock, struct socket_peer *peer)
{
	*peer = (struct socket_peer){ .family = BPF_CORE_READ(sock, skc_family) };
	if (peer->family == AF_UNIX)
		return;
	peer->port = bpf_ntohs(BPF_CORE_READ(sock, skc_dport));
	if (peer->port && peer->family == AF_INET)
		bpf_core_read(peer->address, 4, &sock->skc_daddr);
	else if (peer->port && peer->family == AF_INET6 && bpf_core_field_exists(sock->skc_v6_daddr))
		bpf_core_read(peer->address, 16, &sock->skc_v6_daddr);
	else
		*peer = (struct socket_peer){ 0 };
}

/* A program of its own, since another set may own these calls in the shared dispatcher. */
SYSCALL_PROGRAM(io_socket_read)
{
	struct thread_context *context;
	struct file *file;
	__u32 key;

	if (result <= 0)
		return 0;
	key = syscall_key(regs);
	if (key != SYSCALL_READ && key != SYSCALL_READV && key != SYSCALL_PREADV2 && key != SYSCALL_RECVFROM &&
	    key != SYSCALL_RECVMSG && key != SYSCALL_RECVMMSG && key != SYSCALL_SPLICE)
		return 0;
	if (!sonde_in_scope())
		return 0;
	file = current_file(syscall_argument(regs, key, 0));
	if (!file || (BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) != S_IFSOCK)
		return 0;
	context = context_get();
	if (!context)
		return 0;
	read_peer((struct sock_common *)BPF_CORE_READ((struct socket *)BPF_CORE_READ(file, private_data), sk),
		  &context->peer);
	context->peer_time_ns = bpf_ktime_get_ns();
	return 0;
}
