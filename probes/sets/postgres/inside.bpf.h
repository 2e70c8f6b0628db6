/*
 * Reads TLS connections from inside PostgreSQL. A probe at the entry of be_tls_read() or be_tls_write() notes
 * the buffer, and one near its end has the number of bytes. Plain connections never come here.
 *
 * A backend has one client, so the socket is the encrypted one that it has accepted.
 */
#pragma once

#include "probes/sets/postgres/follow.bpf.h"

/* For each probe that has a result, by its place in its page: where its register is in a struct pt_regs. */
__u8 postgres_result_at[POSTGRES_SITES];

struct backend {
	struct socket_id socket;
	__u64 buffer; /* of the call that is under way, or 0 */
	__u64 inbound;
};

/* By thread. Sized on loading. One whose exit passed unseen makes way. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct backend);
} postgres_backends SEC(".maps");

static __always_inline struct backend *current_backend(void)
{
	__u32 thread = bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&postgres_backends, &thread);
}

/* For a backend's syscall on its client's encrypted socket. That can be inside a read that had no entry. */
static __always_inline void note_backend(const struct socket_id *id)
{
	const struct backend *backend = current_backend();
	__u32 thread = bpf_get_current_pid_tgid();

	if (!backend)
		bpf_map_update_elem(&postgres_backends, &thread, &(struct backend){ *id }, BPF_NOEXIST);
	else if (backend->socket.number != id->number)
		((struct backend *)backend)->socket = *id;
}

static __always_inline int note_buffer(struct pt_regs *regs, bool inbound)
{
	struct backend *backend, fresh = { .buffer = PT_REGS_PARM2(regs), .inbound = inbound };
	__u32 thread = bpf_get_current_pid_tgid();

	sonde_keep_task_stack(regs);
	backend = current_backend();
	if (backend) {
		backend->buffer = fresh.buffer;
		backend->inbound = inbound;
	} else if (sonde_in_scope()) {
		bpf_map_update_elem(&postgres_backends, &thread, &fresh, BPF_NOEXIST);
	}
	return 0;
}

SEC("uprobe")
int postgres_read(struct pt_regs *regs)
{
	return note_buffer(regs, true);
}

SEC("uprobe")
int postgres_write(struct pt_regs *regs)
{
	return note_buffer(regs, false);
}

SEC("uprobe")
int postgres_result(struct pt_regs *regs)
{
	__u64 site = PT_REGS_IP(regs), buffer;
	struct backend *backend = current_backend();
	const struct connection *connection;
	struct work *work;
	int bytes, slot;

	sonde_keep_task_stack(regs);
	if (!backend || !backend->buffer)
		return 0;
	buffer = backend->buffer;
	backend->buffer = 0;
	barrier_var(site);
	bpf_probe_read_kernel(&bytes, sizeof(bytes),
			      (void *)regs + postgres_result_at[site & (POSTGRES_SITES - 1)]);
	if (bytes <= 0 || !sonde_in_scope())
		return 0;
	connection = connection_at(&backend->socket);
	if (!connection || connection->by_library || connection->process != bpf_get_current_pid_tgid() >> 32)
		return 0;
	work = claim_work(&backend->socket, &slot);
	if (!work)
		return 0;
	work->mark = (struct socket_mark){ .number = work->socket.number,
					   .class = SOCKET_OTHER,
					   .encrypted = true };
	transfer_from_buffer(&work->cursor, buffer, bytes, backend->inbound);
	if (postgres_follow(slot) != VERDICT_FOLLOW)
		socket_mark_store(&work->socket, &work->mark);
	postgres_work_release(slot);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(postgres_exit)
{
	__u32 thread = bpf_get_current_pid_tgid();

	if (current_backend())
		bpf_map_delete_elem(&postgres_backends, &thread);
	return 0;
}
