/*
 * The socket hooks fire for each message of sendmmsg() and recvmmsg(), and do not say which. So each thread's
 * messages are counted, until one of them ends the call as the kernel would.
 *
 * A time-out ends recvmmsg() unseen, so the bytes of a call that has one count as unreadable.
 */
#pragma once

#include "probes/sockets/socket.bpf.h"
#include "probes/sockets/transfer.bpf.h"

#define MESSAGE_CALLS 512
#define MESSAGES_MAX 1024 /* UIO_MAXIOV */
#define MESSAGE_VECTORS_MAX 64

struct message_call {
	__u64 messages;
	__u32 socket;
	__u32 done;
};

/* By thread. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, MESSAGE_CALLS);
	__type(key, __u32);
	__type(value, struct message_call);
} message_calls SEC(".maps");

/* Until then, a call that failed is of no interest. */
bool messages_are_used;

static __always_inline bool message_is_cut_short(const struct user_message *message, __u64 sent)
{
	__u64 vectors[2], size = 0;

	bpf_probe_read_user(vectors, sizeof(vectors), &message->vectors);
	for (__u64 i = 0; i < MESSAGE_VECTORS_MAX && i < vectors[1]; i++) {
		__u64 length;

		bpf_probe_read_user(&length, sizeof(length),
				    &((const struct user_vector *)vectors[0])[i].length);
		size += length;
	}
	return sent < size;
}

/* Narrows a transfer that describes the whole call to the message that has just passed. */
static __always_inline void transfer_take_message(struct transfer *transfer, const struct pt_regs *regs,
						  const struct socket_id *id, long result)
{
	struct message_call now = { transfer->next_message, id->number };
	__u32 thread = bpf_get_current_pid_tgid(), count = syscall_argument(regs, 0, 2);
	const struct message_call *before = bpf_map_lookup_elem(&message_calls, &thread);

	messages_are_used = true;
	if (transfer->inbound && count > 1 && syscall_argument(regs, 0, 4)) {
		transfer_from_buffer(transfer, 0, result, true);
		return;
	}
	if (before && before->messages == now.messages && before->socket == now.socket)
		now.done = before->done;
	transfer->form = TRANSFER_MESSAGE;
	transfer->next_message += now.done++ * sizeof(struct user_message);
	transfer->messages = 1;
	transfer->bytes = result;
	if (result < 0 || now.done >= count || now.done == MESSAGES_MAX ||
	    (!transfer->inbound && message_is_cut_short((const void *)transfer->next_message, result)))
		bpf_map_delete_elem(&message_calls, &thread);
	else
		bpf_map_update_elem(&message_calls, &thread, &now, BPF_ANY);
}
