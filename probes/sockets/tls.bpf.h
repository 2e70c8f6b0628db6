/*
 * The plain text of OpenSSL's reads and writes. It knows no protocol, and none of OpenSSL's structs: an
 * `SSL *` belongs to the socket that its thread touches during the call. So it is blind to programs that
 * move the encrypted bytes themselves, through memory BIOs. tls.c attaches the programs.
 *
 * Return probes take the call's entry away, so a library that is probed twice still yields its bytes once.
 */
#pragma once

#include "probes/bpf/sonde.bpf.h"
#include "probes/sockets/socket.bpf.h"
#include "probes/sockets/transfer.bpf.h"

#define TLS_RECORD_FIRST 0x14
#define TLS_RECORD_LAST 0x17
#define TLS_VERSION_MAJOR 3

struct tls_session {
	__u64 ssl;
	__u32 process;
	__u32 reserved;
};

struct tls_call {
	struct tls_session session;
	struct socket_id socket; /* zero until the thread touches one */
	__u64 buffer;
	__u64 count; /* where the _ex forms put the number of bytes; 0 for the others */
	__u64 entered_ns;
	bool inbound;
};

/* By thread; sized on loading. The oldest make way, since a killed thread never returns. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct tls_call);
} tls_calls SEC(".maps");

/* For reads that OpenSSL serves from its buffer. One entry for each followed connection; sized on loading. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct tls_session);
	__type(value, struct socket_id);
} tls_sessions SEC(".maps");

/* Whether a turn that opens with these bytes is a TLS record. */
static __always_inline bool tls_is_record(const __u8 *bytes, __u32 size)
{
	return size >= 3 && bytes[0] >= TLS_RECORD_FIRST && bytes[0] <= TLS_RECORD_LAST &&
	       bytes[1] == TLS_VERSION_MAJOR && bytes[2] >= 1 && bytes[2] <= 3;
}

static __always_inline int tls_enter(struct pt_regs *regs, bool inbound, bool extended)
{
	__u64 ids = bpf_get_current_pid_tgid();
	__u32 thread = ids;
	struct tls_call call;

	if (!sonde_in_scope())
		return 0;
	__builtin_memset(&call, 0, sizeof(call));
	call.session.ssl = PT_REGS_PARM1(regs);
	call.session.process = ids >> 32;
	call.buffer = PT_REGS_PARM2(regs);
	call.count = extended ? PT_REGS_PARM4(regs) : 0;
	call.entered_ns = inbound ? 0 : bpf_ktime_get_ns();
	call.inbound = inbound;
	if (bpf_map_update_elem(&tls_calls, &thread, &call, BPF_ANY))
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

/* For a syscall on an encrypted socket. False if the thread is not inside a probed function. */
static __always_inline bool tls_touch(const struct socket_id *id)
{
	__u32 thread = bpf_get_current_pid_tgid();
	struct tls_call *call = bpf_map_lookup_elem(&tls_calls, &thread);

	if (call)
		call->socket = *id;
	return call;
}

/* For the return probe. True if the call moved bytes over a known socket; `call` and `transfer` say which. */
static __always_inline bool tls_leave(struct pt_regs *regs, struct tls_call *call, struct transfer *transfer)
{
	__u32 thread = bpf_get_current_pid_tgid();
	const struct tls_call *entry = bpf_map_lookup_elem(&tls_calls, &thread);
	__s64 bytes = (int)PT_REGS_RC(regs);

	if (!entry)
		return false;
	*call = *entry;
	bpf_map_delete_elem(&tls_calls, &thread);
	if (bytes <= 0)
		return false;
	if (!call->socket.inode) {
		const struct socket_id *bound = bpf_map_lookup_elem(&tls_sessions, &call->session);

		/* The address may belong to a new session by now. */
		if (!bound || !socket_is_open(bound))
			return false;
		call->socket = *bound;
	}
	if (call->count && bpf_probe_read_user(&bytes, sizeof(bytes), (const void *)call->count)) {
		sonde_lose(LOSS_UNREADABLE);
		return false;
	}
	transfer_from_buffer(transfer, call->buffer, bytes, call->inbound);
	return bytes > 0;
}

static __always_inline void tls_bind(const struct tls_session *session, const struct socket_id *id)
{
	if (bpf_map_update_elem(&tls_sessions, session, id, BPF_ANY))
		sonde_lose(LOSS_MAP_FULL);
}

static __always_inline void tls_unbind(const struct tls_session *session, const struct socket_id *id)
{
	const struct socket_id *bound = bpf_map_lookup_elem(&tls_sessions, session);

	if (bound && bound->number == id->number)
		bpf_map_delete_elem(&tls_sessions, session);
}
