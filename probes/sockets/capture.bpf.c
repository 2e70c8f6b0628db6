/*
 * The hooks that see the bytes of stream sockets, for every protocol. Plain text is read as a socket has
 * moved it, or on older kernels at the exit of the read and write syscalls. TLS is read at the return of
 * OpenSSL's functions. call.bpf.h says where a call goes from here.
 *
 * It is blind to other TLS libraries, and to what transfer.bpf.h and tls.bpf.h cannot see.
 */
#include "probes/sockets/messages.bpf.h"
#include "probes/sockets/tls.bpf.h"

#define EPIPE 32
#define ECONNRESET 104
#define TCP_LISTEN 10

struct server_name server_names[CAPTURE_PROTOCOLS_MAX * CAPTURE_SERVER_NAMES_MAX];

/*
 * A server is announced twice. The first time is well before its first client. By the time it listens it has
 * its libraries, and if it daemonises, its last PID.
 */
static __always_inline int note_server(void)
{
	struct server_event event = { 0 };

	if (!task_is_watched())
		return 0;
	sonde_current_comm(event.comm);
	for (int i = 0; i < CAPTURE_PROTOCOLS_MAX * CAPTURE_SERVER_NAMES_MAX; i++) {
		if (!server_name_matches(&server_names[i], (const __u64 *)event.comm))
			continue;
		event.pid = sonde_current_pid_inline();
		sonde_submit_urgent(&event, sizeof(event));
		break;
	}
	return 0;
}

/* By the time close() returns, its descriptor leads nowhere. So each thread's last socket is remembered. */
#define LAST_SOCKETS 8192

struct last_socket {
	__u64 inode;
	__u32 number;
	__u32 thread;
	__u32 fd;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, LAST_SOCKETS);
	__type(key, __u32);
	__type(value, struct last_socket);
} last_sockets SEC(".maps");

static __always_inline struct last_socket *last_socket_of(__u32 thread)
{
	__u32 index = thread % LAST_SOCKETS;

	return bpf_map_lookup_elem(&last_sockets, &index);
}

static __always_inline void remember_socket(__u32 fd, const struct socket_id *id)
{
	__u32 thread = bpf_get_current_pid_tgid();
	struct last_socket *last = last_socket_of(thread);

	if (last && (last->number != id->number || last->thread != thread))
		*last = (struct last_socket){ id->inode, id->number, thread, fd };
}

/* Two threads can mix their words in one place, but the socket that those name is closed or it is not. */
static __always_inline bool find_closed_socket(__u32 fd, struct socket_id *id)
{
	__u32 thread = bpf_get_current_pid_tgid();
	struct last_socket *last = last_socket_of(thread);

	if (!last || last->thread != thread || last->fd != fd)
		return false;
	*id = (struct socket_id){ last->inode, last->number };
	last->thread = 0;
	return !socket_is_open(id);
}

static __always_inline bool says_nothing(long result)
{
	return result < 0 && result != -EPIPE && result != -ECONNRESET;
}

static __always_inline enum capture_kind kind_of(long result)
{
	return result > 0 ? CAPTURE_BYTES : result ? CAPTURE_BROKEN : CAPTURE_EOF;
}

/* For a call that has its kind and its transfer. */
static __always_inline int pass_on(void *ctx, struct capture_call *call, const struct pt_regs *regs,
				   const struct socket_id *id, struct socket_mark mark, bool marked)
{
	call->socket = *id;
	call->mark = mark;
	call->stack = regs->sp;
	call->stage = marked ? CAPTURE_DELIVERING : CAPTURE_RECOGNISING;
	call->asked = 0;
	capture_route(ctx, call, &capture_on_exit);
	return 0;
}

static __always_inline int take_syscall(void *ctx, struct pt_regs *regs, long result, bool typed)
{
	__u32 key = syscall_number(regs), fd = syscall_argument(regs, 0, 0);
	struct capture_call *call;
	struct socket_mark mark;
	struct socket_id id;
	bool marked;

	if (says_nothing(result))
		return 0;
	if (key == SYSCALL_UMASK || key == SYSCALL_LISTEN)
		return note_server();
	if (!(key == SYSCALL_CLOSE ? find_closed_socket(fd, &id)
	      : typed		   ? socket_identify_typed(fd, &id)
				   : socket_identify(fd, &id)))
		return 0;
	/* Files and other protocols leave before the scope is checked, since that costs more than this. */
	marked = socket_mark_load(&id, &mark);
	if (mark.class == SOCKET_OTHER || !task_is_watched())
		return 0;
	call = capture_call_at(CAPTURE_AT_EXIT);
	if (!call)
		return 0;
	if (key == SYSCALL_CLOSE) {
		call->kind = CAPTURE_CLOSED;
	} else {
		if (!transfer_from_syscall(&call->transfer, regs, key, result) ||
		    (!result && !call->transfer.inbound))
			return 0;
		call->kind = kind_of(result);
		remember_socket(fd, &id);
	}
	return pass_on(ctx, call, regs, &id, mark, marked);
}

/* Whether the next program is attached to sys_exit as well, since no socket hook shows a close. */
bool closes_are_hooked;

static __always_inline struct pt_regs *current_registers(void)
{
	return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

/*
 * On sock_send_length and sock_recv_length, whose arguments start with the socket and the result. It is one
 * program, since the kernel keeps only a single one from running twice at once on a CPU. The hooks also fire
 * for io_uring, and for the kernel's own sockets, during some other syscall.
 */
SEC("raw_tp")
int capture_socket(struct bpf_raw_tracepoint_args *ctx)
{
	__u64 first = ctx->args[0];
	long result = (int)ctx->args[1];
	struct capture_call *call;
	struct socket_mark mark;
	struct pt_regs *regs;
	struct socket_id id;
	bool marked, moved;
	__u32 key, fd;

	if (says_nothing(result) && !messages_are_used)
		return 0;
	if (closes_are_hooked && first == (__u64)current_registers()) {
		regs = TYPED(struct pt_regs, first);
		return syscall_key(regs) == SYSCALL_CLOSE ? take_syscall(ctx, regs, result, true) : 0;
	}
	if (!socket_identify_stream(first, &id))
		return 0;
	marked = socket_mark_load(&id, &mark);
	if (mark.class == SOCKET_OTHER || !task_is_watched())
		return 0;
	regs = current_registers();
	key = syscall_key(regs);
	fd = syscall_argument(regs, 0, 0);
	call = capture_call_at(CAPTURE_AT_EXIT);
	if (!call || !(syscall_reads(key) || syscall_writes(key)) || !syscall_is_under_way(regs) ||
	    inode_of_descriptor(fd) != id.inode)
		return 0;
	moved = transfer_from_syscall(&call->transfer, regs, key, result);
	if (call->transfer.form == TRANSFER_MESSAGES)
		transfer_take_message(&call->transfer, regs, &id, result);
	if (!moved || says_nothing(result) || (!result && !call->transfer.inbound))
		return 0;
	call->kind = kind_of(result);
	if (closes_are_hooked)
		remember_socket(fd, &id);
	else if (call->kind == CAPTURE_BROKEN && !call->transfer.inbound)
		call->kind = CAPTURE_CLOSED; /* a server that cannot answer gives up */
	return pass_on(ctx, call, regs, &id, mark, marked);
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(capture_exec)
{
	return note_server();
}

SEC("tp_btf/inet_sock_set_state")
int BPF_PROG(capture_listen, struct sock *sk __attribute__((unused)), int before __attribute__((unused)),
	     int now)
{
	return now == TCP_LISTEN ? note_server() : 0;
}

/* Where those cannot be had, one of these two is loaded. */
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

/* A process that is killed closes its sockets with no syscall. */
SEC("tp_btf/sched_process_exit")
int BPF_PROG(capture_exit)
{
	__u32 process = bpf_get_current_pid_tgid() >> 32;
	struct process_end *end = process_end_place(process);

	if (tls_thread_find())
		tls_thread_drop();
	if (end && (__u32)bpf_get_current_pid_tgid() == process)
		*end = (struct process_end){ bpf_ktime_get_ns(), process };
	return 0;
}
