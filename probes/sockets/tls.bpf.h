/*
 * The plain text of OpenSSL's reads and writes. It knows none of OpenSSL's structs: an `SSL *` belongs to the
 * socket that its thread touches during the call. So it is blind to programs that move the encrypted bytes
 * themselves, through memory BIOs. tls.c attaches the programs.
 */
#pragma once

#include "probes/sockets/call.bpf.h"

static __always_inline bool task_is_watched(void)
{
	return sonde_in_scope() && (!sonde.filter.pid || sonde_current_pid_inline() == sonde.filter.pid);
}

static __always_inline int tls_enter(struct pt_regs *regs, bool inbound, bool extended)
{
	__u64 ids = bpf_get_current_pid_tgid();
	__u32 thread = ids;
	struct tls_call entry;

	if (!task_is_watched())
		return 0;
	__builtin_memset(&entry, 0, sizeof(entry));
	entry.call.session.ssl = PT_REGS_PARM1(regs);
	entry.call.session.process = ids >> 32;
	transfer_from_buffer(&entry.call.transfer, PT_REGS_PARM2(regs), 0, inbound);
	entry.call.entered_ns = inbound ? 0 : bpf_ktime_get_ns();
	entry.count = extended ? PT_REGS_PARM4(regs) : 0;
	if (bpf_map_update_elem(&tls_calls, &thread, &entry, BPF_ANY))
		sonde_lose(LOSS_MAP_FULL);
	return 0;
}

SEC("uprobe")
int tls_read(struct pt_regs *regs)
{
	return tls_enter(regs, true, false);
}

SEC("uprobe")
int tls_write(struct pt_regs *regs)
{
	return tls_enter(regs, false, false);
}

SEC("uprobe")
int tls_read_ex(struct pt_regs *regs)
{
	return tls_enter(regs, true, true);
}

SEC("uprobe")
int tls_write_ex(struct pt_regs *regs)
{
	return tls_enter(regs, false, true);
}

/* Completes the call's description. True if it moved bytes over a known socket. */
static __always_inline bool tls_leave(struct pt_regs *regs, struct tls_call *entry)
{
	struct capture_call *call = &entry->call;
	__s64 bytes = (int)PT_REGS_RC(regs);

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

SEC("uretprobe")
int tls_return(struct pt_regs *regs)
{
	struct tls_call *entry = tls_call_find();

	if (!entry)
		return 0;
	if (tls_leave(regs, entry)) {
		struct capture_call *call = &entry->call;

		call->stage = socket_mark_load(&call->socket, &call->mark) ? CAPTURE_DELIVERING
									   : CAPTURE_RECOGNISING;
		if (call->mark.class != SOCKET_OTHER)
			capture_route(regs, call, &capture_on_tls);
	}
	return tls_call_drop();
}
