/*
 * The bytes that one read or write moved, as a series of segments in the caller's memory. It knows no
 * protocol. It is blind to io_uring, splice() and 32-bit programs, and sees only the amount of sendfile().
 */
#pragma once

#include "probes/bpf/syscall.bpf.h"

#define MSG_OOB 0x1
#define MSG_PEEK 0x2
#define MSG_TRUNC 0x20
#define MSG_ERRQUEUE 0x2000

/* struct iovec and struct mmsghdr, as 64-bit programs lay them out. */
struct user_vector {
	__u64 base;
	__u64 length;
};

struct user_message {
	__u64 name, name_length;
	__u64 vectors;
	__u64 vector_count, control, control_length, flags;
	__u32 length; /* only with recvmmsg() and sendmmsg() */
};

enum transfer_form {
	TRANSFER_BUFFER,
	TRANSFER_VECTORS,
	TRANSFER_MESSAGE,
	TRANSFER_MESSAGES,
};

/* A cursor. `at` is 0 when the bytes never were in the caller's memory, so that reading them fails. */
struct transfer {
	__u64 at;	    /* the buffer, or the next vector */
	__u64 next_message; /* the next struct user_message */
	__u32 bytes;	    /* still to come from the buffer or these vectors */
	__u16 messages;	    /* still to come */
	__u8 form;
	__u8 inbound;
};

struct transfer_segment {
	__u64 address;
	__u32 size;
	bool last;
};

static __always_inline bool syscall_writes(__u32 key)
{
	return key == SYSCALL_WRITE || key == SYSCALL_SENDTO || key == SYSCALL_WRITEV ||
	       key == SYSCALL_SENDMSG || key == SYSCALL_PWRITEV2 || key == SYSCALL_SENDMMSG ||
	       key == SYSCALL_SENDFILE;
}

static __always_inline bool syscall_reads(__u32 key)
{
	return key == SYSCALL_READ || key == SYSCALL_RECVFROM || key == SYSCALL_READV ||
	       key == SYSCALL_RECVMSG || key == SYSCALL_PREADV2 || key == SYSCALL_RECVMMSG;
}

static __always_inline void transfer_from_buffer(struct transfer *transfer, __u64 buffer, __u32 bytes,
						 bool inbound)
{
	*transfer = (struct transfer){ .at = buffer, .bytes = bytes, .inbound = inbound };
}

/* For a read or write syscall. False if the call left the stream as it was. */
static __always_inline bool transfer_from_syscall(struct transfer *transfer, const struct pt_regs *regs,
						  __u32 key, long result)
{
	__u64 data = syscall_argument(regs, 0, 1);
	__u32 flags = 0;

	transfer_from_buffer(transfer, data, result, !syscall_writes(key));
	switch (key) {
	case SYSCALL_RECVFROM:
		flags = syscall_argument(regs, 0, 3);
		/* TCP takes this as a request to discard. */
		if (flags & MSG_TRUNC)
			transfer->at = 0;
		break;
	case SYSCALL_SENDFILE:
		transfer->at = 0;
		break;
	case SYSCALL_READV:
	case SYSCALL_WRITEV:
	case SYSCALL_PREADV2:
	case SYSCALL_PWRITEV2:
		transfer->form = TRANSFER_VECTORS;
		break;
	case SYSCALL_RECVMSG:
		flags = syscall_argument(regs, 0, 2);
		/* fall through */
	case SYSCALL_SENDMSG:
		transfer->form = TRANSFER_MESSAGE;
		transfer->next_message = data;
		transfer->messages = 1;
		break;
	case SYSCALL_RECVMMSG:
		flags = syscall_argument(regs, 0, 3);
		/* fall through */
	case SYSCALL_SENDMMSG:
		transfer->form = TRANSFER_MESSAGES;
		transfer->next_message = data;
		transfer->messages = result;
		transfer->bytes = 0;
		break;
	}
	return !(flags & (MSG_PEEK | MSG_OOB | MSG_ERRQUEUE));
}

/* Takes the next segment, which may be empty. False if the caller's memory cannot be read. */
static __always_inline bool transfer_next(struct transfer *transfer, struct transfer_segment *segment)
{
	struct user_vector vector = { transfer->at, transfer->bytes };

	if (transfer->messages && (transfer->form == TRANSFER_MESSAGE || !transfer->bytes)) {
		const struct user_message *message = (const void *)transfer->next_message;

		if (bpf_probe_read_user(&transfer->at, sizeof(transfer->at), &message->vectors))
			return false;
		if (transfer->form == TRANSFER_MESSAGES &&
		    bpf_probe_read_user(&transfer->bytes, sizeof(transfer->bytes), &message->length))
			return false;
		transfer->next_message += sizeof(*message);
		transfer->messages--;
	}
	if (transfer->form != TRANSFER_BUFFER && transfer->bytes) {
		if (bpf_probe_read_user(&vector, sizeof(vector), (const void *)transfer->at))
			return false;
		transfer->at += sizeof(vector);
	}
	segment->address = vector.base;
	segment->size = vector.length < transfer->bytes ? vector.length : transfer->bytes;
	transfer->bytes -= segment->size;
	segment->last = !transfer->bytes && !transfer->messages;
	return true;
}
