/* The syscalls that move a socket's bytes, for probe_hook_syscalls(). transfer.bpf.h decodes them. */
#pragma once

#include "probes/bpf/syscall_keys.h"

#define SOCKET_SYSCALLS                                                                                      \
	SYSCALL_READ, SYSCALL_WRITE, SYSCALL_READV, SYSCALL_WRITEV, SYSCALL_PREADV2, SYSCALL_PWRITEV2,       \
		SYSCALL_RECVFROM, SYSCALL_SENDTO, SYSCALL_RECVMSG, SYSCALL_SENDMSG, SYSCALL_RECVMMSG,        \
		SYSCALL_SENDMMSG, SYSCALL_SENDFILE
