/*
 * The plain text of OpenSSL's reads and writes, from probes at their entry and on their return instructions.
 * A return probe would do as well, but it changes the return address, which kills programs that switch
 * stacks.
 *
 * It knows none of OpenSSL's structs: an `SSL *` belongs to the socket that is touched during the call. So it
 * is blind to programs that move the encrypted bytes themselves, through memory BIOs. openssl_probes.c
 * attaches the programs.
 */
#pragma once

#include "probes/sockets/call.bpf.h"

/* How far below a call into OpenSSL the stack can be when it reaches the socket. Further off is another
 * fiber's. */
#define TLS_STACK_DEPTH_MAX 16384

static __always_inline bool task_is_watched(void)
{
	return sonde_in_scope() && (!sonde.filter.pid || sonde_current_pid_inline() == sonde.filter.pid);
}

static __always_inline struct tls_thread *tls_thread_get(void)
{
	struct tls_thread *thread = tls_thread_find(), empty = { 0 };
	__u32 id = bpf_get_current_pid_tgid();

	if (thread)
		return thread;
	bpf_map_update_elem(&tls_threads, &id, &empty, BPF_NOEXIST);
	return tls_thread_find();
}

static __always_inline void tls_thread_drop(void)
{
	__u32 id = bpf_get_current_pid_tgid();

	bpf_map_delete_elem(&tls_threads, &id);
}

static __always_inline int tls_enter(struct pt_regs *regs, bool inbound, __u64 count)
{
	struct tls_call_key key = tls_call_key(regs);
	struct tls_thread *thread;
	struct tls_call entry;

	sonde_keep_task_stack(regs);
	if (!task_is_watched())
		return 0;
	thread = tls_thread_get();
	if (!thread) {
		sonde_lose(LOSS_MAP_FULL);
		return 0;
	}
	/* One that is there already was left by an exception, or by a second probe on this function. */
	if (!tls_call_find(regs) || !thread->calls)
		thread->calls++;
	__builtin_memset(&entry, 0, sizeof(entry));
	entry.call.session.ssl = PT_REGS_PARM1(regs);
	entry.call.session.process = key.process;
	transfer_from_buffer(&entry.call.transfer, PT_REGS_PARM2(regs), 0, inbound);
	entry.call.entered_ns = inbound ? 0 : bpf_ktime_get_ns();
	entry.count = count;
	entry.touches = thread->touches;
	if (bpf_map_update_elem(&tls_calls, &key, &entry, BPF_ANY))
		sonde_lose(LOSS_MAP_FULL);
	return 0;
}

SEC("uprobe")
int tls_read(struct pt_regs *regs)
{
	return tls_enter(regs, true, 0);
}

SEC("uprobe")
int tls_write(struct pt_regs *regs)
{
	return tls_enter(regs, false, 0);
}

SEC("uprobe")
int tls_read_ex(struct pt_regs *regs)
{
	return tls_enter(regs, true, PT_REGS_PARM4(regs));
}

SEC("uprobe")
int tls_write_ex(struct pt_regs *regs)
{
	return tls_enter(regs, false, PT_REGS_PARM4(regs));
}

/* The last socket that the thread touched is this call's, unless another fiber has run since. */
static __always_inline void tls_take_socket(struct pt_regs *regs, struct tls_call *entry)
{
	struct tls_thread *thread = tls_thread_find();

	if (!thread)
		return;
	if (thread->touches != entry->touches && PT_REGS_SP(regs) - thread->stack <= TLS_STACK_DEPTH_MAX)
		entry->call.socket = thread->socket;
	if (thread->calls-- <= 1)
		tls_thread_drop();
}

/* Completes the call's description. True if it moved bytes over a known socket. */
static __always_inline bool tls_leave(struct pt_regs *regs, struct tls_call *entry)
{
	struct capture_call *call = &entry->call;
	__s64 bytes = (int)PT_REGS_RC(regs);

	tls_take_socket(regs, entry);
	if (bytes <= 0)
		return false;
	if (!call->socket.inode) {
		const struct socket_id *bound = bpf_map_lookup_elem(&tls_sessions, &call->session);

		/* The address may belong to a new session by now. */
		if (!bound || !socket_is_open(bound))
			return false;
		call->socket = *bound;
	}
	if (entry->count && bpf_probe_read_user(&bytes, sizeof(bytes), (const void *)entry->count)) {
		sonde_lose(LOSS_UNREADABLE);
		return false;
	}
	call->transfer.bytes = bytes;
	return bytes > 0;
}

SEC("uprobe")
int tls_return(struct pt_regs *regs)
{
	struct tls_call *entry = tls_call_find(regs);

	if (!entry)
		return 0;
	if (tls_leave(regs, entry)) {
		struct capture_call *call = &entry->call;

		call->stage = socket_mark_load(&call->socket, &call->mark) ? CAPTURE_DELIVERING
									   : CAPTURE_RECOGNISING;
		if (call->mark.class != SOCKET_OTHER)
			capture_route(regs, call, &capture_on_tls);
	}
	return tls_call_drop(regs);
}
