/*
 * The kernel side of a protocol. It owns no hook: CAPTURE_PROTOCOL() makes the programs that the capture
 * calls, from these functions of the protocol's, which get a `struct capture_call *`:
 *
 *   bool NAME_knows(call)           whether its table has call->socket; if so, it sets call->mark.encrypted
 *   bool NAME_may_begin(call)       whether a turn of its own could start with call->opening
 *   void NAME_write_begins(call)    a write to call->socket, which need not be its own, is about to be made
 *   void NAME_take(call)            a syscall of any `kind`; this never runs twice at once on a CPU
 *   void NAME_take_decrypted(call)  bytes from OpenSSL; this can be preempted
 *
 * NAME_may_begin() is also asked, once, when a socket turns out to be encrypted: with CAPTURE_CIPHERTEXT.
 *
 * The first three must be inline throughout. The last two get each call on a socket whose mark is
 * SOCKET_FOLLOWED, and the bytes of a turn that NAME_may_begin() accepted. They change call->mark with the
 * functions below, to follow the socket or to let go of it.
 */
#pragma once

#include "probes/sockets/call.bpf.h"

static __always_inline void capture_follow(struct capture_call *call)
{
	call->mark.class = SOCKET_FOLLOWED;
}

/* It is not this protocol after all. At its next turn the others are asked first. */
static __always_inline void capture_give_back(struct capture_call *call)
{
	socket_mark_miss(&call->mark, call->transfer.inbound);
	call->mark.protocol = (call->mark.protocol + 1) & (CAPTURE_PROTOCOLS_MAX - 1);
}

/* There is no room for it. Nothing so far is held against it, and the rest of this turn is offered too. */
static __always_inline void capture_defer(struct capture_call *call)
{
	call->mark.class = SOCKET_DEFERRED;
	call->mark.turns = 0;
	call->mark.inbound = call->transfer.inbound;
}

/* Nothing more is to be had from it. */
static __always_inline void capture_finish(struct capture_call *call)
{
	call->mark.class = SOCKET_OTHER;
}

/* For a socket that the protocol has taken up by other means: its next call has NAME_knows() asked. */
static __always_inline void capture_reconsider(const struct socket_id *id)
{
	socket_mark_store(id, &(struct socket_mark){ 0 });
}

/* When a process, by the kernel's own PID, ended a moment ago; or 0. */
static __always_inline __u64 capture_process_end(__u32 process)
{
	const struct process_end *end = process_end_place(process);

	return end && end->process == process ? end->time_ns : 0;
}

/* If the sweep and a socket's owner both come to end its connection, only one goes on. */
static __always_inline bool capture_is_first_to_end(__u32 *enders)
{
	sonde_add(enders, 1);
	if (*(volatile __u32 *)enders == 1)
		return true;
	sonde_add(enders, -1);
	return false;
}

/* For when a connection ends. */
static __always_inline void tls_unbind(const struct tls_session *bound, const struct socket_id *id)
{
	const struct socket_id *found = bound->ssl ? bpf_map_lookup_elem(&tls_sessions, bound) : NULL;

	if (found && found->number == id->number)
		bpf_map_delete_elem(&tls_sessions, bound);
}

/* For each decrypted call on a followed socket. The protocol keeps `bound` with the connection. */
static __always_inline void tls_bind(struct tls_session *bound, const struct capture_call *call)
{
	const struct socket_id *found = bpf_map_lookup_elem(&tls_sessions, &call->session);

	if (found && found->number == call->socket.number && bound->ssl == call->session.ssl)
		return;
	tls_unbind(bound, &call->socket);
	*bound = call->session;
	if (bpf_map_update_elem(&tls_sessions, &call->session, &call->socket, BPF_ANY))
		sonde_lose(LOSS_MAP_FULL);
}

/* `yes` is the protocol's answer. Returns only if no protocol takes the call. */
static __always_inline void capture_answer(void *ctx, struct capture_call *call, void *programs, bool yes)
{
	if (yes)
		call->mark.protocol = call->candidate;
	if (yes && call->stage == CAPTURE_RECOGNISING) {
		capture_follow(call);
		socket_mark_store(&call->socket, &call->mark);
		call->stage = CAPTURE_DELIVERING;
	} else if (yes && socket_is_stream(&call->socket)) {
		bpf_tail_call(ctx, programs, CAPTURE_TAKE(call->mark.protocol));
	} else if (yes) {
		capture_finish(call);
		socket_mark_store(&call->socket, &call->mark);
		return;
	}
	capture_route(ctx, call, programs);
}

#define CAPTURE_ASKING(name, call, programs)                                                                 \
	capture_answer(ctx, call, &(programs),                                                               \
		       (call)->stage == CAPTURE_RECOGNISING ? name##_knows(call) : name##_may_begin(call))

#define CAPTURE_TAKING(take, call)                                                                           \
	do {                                                                                                 \
		__u64 before_ = (call)->mark.word;                                                           \
		take(call);                                                                                  \
		if ((call)->mark.word != before_)                                                            \
			socket_mark_store(&(call)->socket, &(call)->mark);                                   \
	} while (0)

/* clang-format off */
#define CAPTURE_PROTOCOL(name) \
	SEC("raw_tp") int name##_ask(void *ctx) \
	{ \
		struct capture_call *call = capture_call_at(CAPTURE_AT_EXIT); \
		if (call) \
			CAPTURE_ASKING(name, call, capture_on_exit); \
		return 0; \
	} \
	SEC("raw_tp") int name##_call(void *ctx __attribute__((unused))) \
	{ \
		struct capture_call *call = capture_call_at(CAPTURE_AT_EXIT); \
		if (call) \
			CAPTURE_TAKING(name##_take, call); \
		return 0; \
	} \
	SEC("tp_btf/sys_enter") int name##_entry(void *ctx) \
	{ \
		struct capture_call *call = capture_call_at(CAPTURE_AT_ENTRY); \
		if (!call) \
			return 0; \
		name##_write_begins(call); \
		capture_ask_next(ctx, call, &capture_on_entry); \
		return 0; \
	} \
	SEC("uprobe") int name##_tls_ask(void *ctx) \
	{ \
		struct tls_call *entry = tls_call_find(ctx); \
		if (entry) \
			CAPTURE_ASKING(name, &entry->call, capture_on_tls); \
		return tls_call_drop(ctx); \
	} \
	SEC("uprobe") int name##_tls_call(void *ctx) \
	{ \
		struct tls_call *entry = tls_call_find(ctx); \
		sonde_keep_task_stack(ctx); \
		if (entry) \
			CAPTURE_TAKING(name##_take_decrypted, &entry->call); \
		return tls_call_drop(ctx); \
	}

/*
 * Makes the program that capture_sweep() runs on a table of connections, which is keyed by the socket's inode
 * and whose values have its `number`. `end(inode)` is called for each one whose socket is closed.
 */
#define CAPTURE_SWEEP(name, table, end) \
	__noinline int name##_sweep_one(__u64 inode) \
	{ \
		const __typeof__(*(table).value) *connection = bpf_map_lookup_elem(&(table), &inode); \
		struct socket_id id = { .inode = inode }; \
		if (!connection) \
			return 0; \
		id.number = connection->number; \
		if (socket_is_open(&id)) \
			return 1; \
		end(inode); \
		return 0; \
	} \
	SEC("raw_tp") int name##_sweep(struct bpf_raw_tracepoint_args *context) \
	{ \
		int open = 0; \
		_Pragma("unroll") \
		for (int i = 0; i < CAPTURE_SWEEP_BATCH; i++) \
			open += name##_sweep_one(context->args[i]); \
		return open; \
	}
/* clang-format on */
