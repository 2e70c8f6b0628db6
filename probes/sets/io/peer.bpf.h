/*
 * For `sonde trace io --peer`: leaves in each thread's context the far end of the socket that it last read.
 * Blind to datagram sockets, and to reads through io_uring or by 32-bit programs.
 */
#pragma once

#include "probes/activity/context.bpf.h"
#include "probes/sets/io/kernel.bpf.h"
#include "probes/sockets/socket.bpf.h"

/* A program of its own, since another set may own these calls in the shared dispatcher. */
SYSCALL_PROGRAM(io_socket_read)
{
	struct thread_context *context;
	struct socket_id socket;
	__u32 key;

	if (result <= 0)
		return 0;
	key = syscall_key(regs);
	if (key != SYSCALL_READ && key != SYSCALL_READV && key != SYSCALL_PREADV2 &&
	    key != SYSCALL_RECVFROM && key != SYSCALL_RECVMSG && key != SYSCALL_RECVMMSG &&
	    key != SYSCALL_SPLICE)
		return 0;
	if (!sonde_in_scope() || !socket_identify(syscall_argument(regs, key, 0), &socket) ||
	    !socket_is_stream(&socket))
		return 0;
	context = context_get();
	if (!context)
		return 0;
	socket_read_peer(&socket, &context->peer);
	context->peer_time_ns = bpf_ktime_get_ns();
	return 0;
}
