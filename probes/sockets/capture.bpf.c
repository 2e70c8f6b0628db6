/*
 * The hooks that see the bytes of stream sockets, for every protocol. Plain text is read at the exit of the
 * read and write syscalls, and TLS at the return of OpenSSL's functions. call.bpf.h says where a call goes
 * from here.
 *
 * It is blind to other TLS libraries, and to what transfer.bpf.h and tls.bpf.h cannot see.
 */
#include "probes/sockets/tls.bpf.h"

#define EPIPE 32
#define ECONNRESET 104

struct server_name server_names[CAPTURE_PROTOCOLS_MAX * CAPTURE_SERVER_NAMES_MAX];

/*
 * At its exec a server has no libraries yet. It sets its umask soon after, well before its first client. One
 * that goes on to daemonise has another PID by the time it listens.
 */
static __always_inline void note_server(void)
{
	struct server_event event = { 0 };

	sonde_current_comm(event.comm);
	for (int i = 0; i < CAPTURE_PROTOCOLS_MAX * CAPTURE_SERVER_NAMES_MAX; i++) {
		if (!server_name_matches(&server_names[i], (const __u64 *)event.comm))
			continue;
		event.pid = sonde_current_pid_inline();
		sonde_submit_urgent(&event, sizeof(event));
		return;
	}
}

static __always_inline int take_syscall(void *ctx, struct pt_regs *regs, long result, bool typed)
{
	__u32 key = syscall_number(regs);
	struct capture_call *call;
	struct socket_mark mark;
	struct socket_id id;
	bool marked;

	if (result < 0 && result != -EPIPE && result != -ECONNRESET)
		return 0;
	if (key == SYSCALL_UMASK || key == SYSCALL_LISTEN) {
		if (task_is_watched())
			note_server();
		return 0;
	}
	if (!(typed ? socket_identify_typed : socket_identify)(syscall_argument(regs, 0, 0), &id))
		return 0;
	/* Files and other protocols leave before the scope is checked, since that costs more than this. */
	marked = socket_mark_load(&id, &mark);
	if (mark.class == SOCKET_OTHER || !task_is_watched())
		return 0;
	call = capture_call_at(CAPTURE_AT_EXIT);
	if (!call || !transfer_from_syscall(&call->transfer, regs, key, result) ||
	    (!result && !call->transfer.inbound))
		return 0;
	call->socket = id;
	call->mark = mark;
	call->kind = result > 0 ? CAPTURE_BYTES : result ? CAPTURE_BROKEN : CAPTURE_EOF;
	call->stage = marked ? CAPTURE_DELIVERING : CAPTURE_RECOGNISING;
	call->asked = 0;
	capture_route(ctx, call, &capture_on_exit);
	return 0;
}

/* One of these two is loaded. */
SYSCALL_PROGRAM(capture_syscall)
{
	return take_syscall(ctx, regs, result, false);
}

SYSCALL_PROGRAM(capture_typed)
{
	return take_syscall(ctx, regs, result, true);
}

/*
 * Attached only while a protocol times clients. A write wakes the server, which may take the CPU and answer
 * before the write returns, so a client's clock has to start here.
 */
SEC("tp_btf/sys_enter")
int BPF_PROG(capture_entry, struct pt_regs *regs, long number)
{
	struct capture_call *call;
	struct socket_id id;

	if (!syscall_writes(number) || !task_is_watched() ||
	    !socket_identify(syscall_argument(regs, 0, 0), &id))
		return 0;
	call = capture_call_at(CAPTURE_AT_ENTRY);
	if (!call || (socket_mark_load(&id, &call->mark) &&
		      (call->mark.class != SOCKET_FOLLOWED || call->mark.encrypted)))
		return 0;
	call->socket = id;
	call->asked = 0;
	capture_ask_next(ctx, call, &capture_on_entry);
	return 0;
}
