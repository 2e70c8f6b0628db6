/*
 * For `sonde trace io --peer`: leaves in each thread's context the far end of the socket that it last read.
 * Blind to datagram sockets, and to reads through io_uring or by 32-bit programs.
 */
#pragma once

#include "probes/activity/thread.bpf.h"
#include "probes/sets/io/kernel.bpf.h"
#include "probes/sockets/socket.bpf.h"

SYSCALL_PROGRAM(io_socket_read)
{
	struct thread_context *context;
	struct socket_id socket;

	if (result <= 0)
		return 0;
	if (!sonde_in_scope() || !socket_identify(syscall_argument(regs, 0, 0), &socket) ||
	    !socket_is_stream(&socket))
		return 0;
	context = context_get();
	if (!context)
		return 0;
	socket_read_peer(&socket, &context->peer);
	context->peer_time_ns = bpf_ktime_get_ns();
	return 0;
}
