/*
 * One read or write on a socket, and how it finds its protocol.
 *
 * The capture's hooks describe the call and pass it on by tail calls. Each protocol has two programs: a small
 * one that is asked about sockets, and one that takes their bytes. A socket's mark says which protocol
 * follows it, if any. Only a socket with no such verdict yet goes round the asking programs: first to see if
 * one knows it from before its mark was lost, and then, at the start of a turn, to see if one would have it.
 *
 * Nothing here may call a BPF function: arm64 before Linux 6.0 refuses that in a program with tail calls.
 */
#pragma once

#include "probes/bpf/sonde.bpf.h"
#include "probes/sockets/capture_event.h"
#include "probes/sockets/marks.bpf.h"
#include "probes/sockets/transfer.bpf.h"

#define CAPTURE_OPENING_BYTES 8

#define TLS_RECORD_FIRST 0x14
#define TLS_RECORD_LAST 0x17
#define TLS_VERSION_MAJOR 3

enum capture_kind {
	CAPTURE_BYTES,
	CAPTURE_CIPHERTEXT, /* encrypted bytes passed outside any probed function; a handshake always does */
	CAPTURE_EOF,	    /* a read gave no bytes */
	CAPTURE_BROKEN,	    /* the call failed, since the other end has gone */
	CAPTURE_CLOSED, /* by the thread that last used it; where closes are hooked at all. A sweep finds the
			   rest. */
};

enum capture_stage {
	CAPTURE_RECOGNISING,
	CAPTURE_DELIVERING,
	CAPTURE_CLASSIFYING,
};

struct capture_call {
	struct socket_id socket;
	struct socket_mark mark;
	struct transfer transfer;
	struct tls_session session;
	__u64 stack;			     /* the stack pointer at a syscall */
	__u64 entered_ns;		     /* when a write into OpenSSL began, or 0 */
	__u8 opening[CAPTURE_OPENING_BYTES]; /* the first bytes of a turn, and zero after them */
	__u8 opening_size;
	__u8 kind;
	__u8 stage;
	__u8 asked;	/* protocols that have been asked at this stage */
	__u8 candidate; /* the last of them */
};

/* A call into OpenSSL that is under way. Fibers share a thread, so it is known by its place on a stack. */
struct tls_call_key {
	__u64 stack;
	__u64 process;
};

struct tls_call {
	struct capture_call call;
	__u64 count;   /* where the _ex forms put the number of bytes; 0 for the others */
	__u64 touches; /* its thread's, when it began */
};

/* A thread that has such calls, and the encrypted socket that it touched last. */
struct tls_thread {
	struct socket_id socket;
	__u64 stack;
	__u32 touches;
	__u32 calls;
};

/* The kernel never runs one tracepoint's program twice at once on a CPU, so each has a slot to itself. */
enum capture_slot {
	CAPTURE_AT_EXIT,
	CAPTURE_AT_ENTRY,
	CAPTURE_SLOTS
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, CAPTURE_SLOTS);
	__type(key, __u32);
	__type(value, struct capture_call);
} capture_calls SEC(".maps");

/* These two are sized on loading. The oldest make way, since an exception or a kill ends a call unseen. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, struct tls_call_key);
	__type(value, struct tls_call);
} tls_calls SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct tls_thread);
} tls_threads SEC(".maps");

/*
 * For reads that OpenSSL serves from its buffer; sized on loading. Those follow a read that touched the
 * socket, which renews the entry, so the oldest can make way.
 */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, struct tls_session);
	__type(value, struct socket_id);
} tls_sessions SEC(".maps");

/* When processes ended, by the kernel's own PID. A later one takes the place of an earlier. */
#define PROCESS_ENDS 4096

struct process_end {
	__u64 time_ns;
	__u64 process;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, PROCESS_ENDS);
	__type(key, __u32);
	__type(value, struct process_end);
} process_ends SEC(".maps");

static __always_inline struct process_end *process_end_place(__u32 process)
{
	__u32 index = process % PROCESS_ENDS;

	return bpf_map_lookup_elem(&process_ends, &index);
}

/* A tail call reaches only a program for the same kind of hook, so each kind has a table. */
struct capture_table {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 2 * CAPTURE_PROTOCOLS_MAX);
	__type(key, __u32);
	__type(value, __u32);
};

struct capture_table capture_on_exit SEC(".maps");
struct capture_table capture_on_entry SEC(".maps");
struct capture_table capture_on_tls SEC(".maps");

static __always_inline struct capture_call *capture_call_at(enum capture_slot slot)
{
	__u32 key = slot;

	return bpf_map_lookup_elem(&capture_calls, &key);
}

static __always_inline struct tls_call_key tls_call_key(struct pt_regs *regs)
{
	return (struct tls_call_key){ PT_REGS_SP(regs), bpf_get_current_pid_tgid() >> 32 };
}

static __always_inline struct tls_call *tls_call_find(struct pt_regs *regs)
{
	struct tls_call_key key = tls_call_key(regs);

	return bpf_map_lookup_elem(&tls_calls, &key);
}

/* Whichever program is the last to see a call does this, so a library that is probed twice yields it once. */
static __always_inline int tls_call_drop(struct pt_regs *regs)
{
	struct tls_call_key key = tls_call_key(regs);

	bpf_map_delete_elem(&tls_calls, &key);
	return 0;
}

static __always_inline struct tls_thread *tls_thread_find(void)
{
	__u32 id = bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&tls_threads, &id);
}

/* For a syscall on an encrypted socket. False if the thread is not inside a probed function. */
static __always_inline bool tls_touch(const struct capture_call *call)
{
	struct tls_thread *thread = tls_thread_find();

	if (!thread)
		return false;
	thread->socket = call->socket;
	thread->stack = call->stack;
	thread->touches++;
	return true;
}

static __always_inline bool tls_is_record(const __u8 *bytes)
{
	return bytes[0] >= TLS_RECORD_FIRST && bytes[0] <= TLS_RECORD_LAST && bytes[1] == TLS_VERSION_MAJOR &&
	       bytes[2] >= 1 && bytes[2] <= 3;
}

/*
 * Reads the start of a turn into `opening`. If that is the first sign of TLS, the call's kind becomes
 * CAPTURE_CIPHERTEXT. Returns false, with the mark changed to suit, if the bytes cannot be read.
 */
static __always_inline bool capture_read_opening(struct capture_call *call)
{
	struct transfer cursor = call->transfer;
	struct transfer_segment segment;
	__u64 size;

	__builtin_memset(call->opening, 0, sizeof(call->opening));
	if (!transfer_next(&cursor, &segment))
		return false;
	size = segment.size;
	barrier_var(size);
	if (size > CAPTURE_OPENING_BYTES)
		size = CAPTURE_OPENING_BYTES;
	call->opening_size = size;
	if (bpf_probe_read_user(call->opening, size, (const void *)segment.address)) {
		socket_mark_miss(&call->mark, call->transfer.inbound);
		return false;
	}
	if (!call->mark.encrypted && tls_is_record(call->opening)) {
		socket_mark_encrypted(&call->mark);
		socket_mark_store(&call->socket, &call->mark);
		call->kind = CAPTURE_CIPHERTEXT;
		tls_touch(call);
	}
	return true;
}

/* Asks the next protocol, starting with the one that the mark names. Returns only if none is left. */
static __always_inline void capture_ask_next(void *ctx, struct capture_call *call, void *programs)
{
#pragma unroll
	for (int i = 0; i < CAPTURE_PROTOCOLS_MAX; i++) {
		if (call->asked > i)
			continue;
		call->asked = i + 1;
		call->candidate = (call->mark.protocol + i) & (CAPTURE_PROTOCOLS_MAX - 1);
		bpf_tail_call(ctx, programs, CAPTURE_ASK(call->candidate));
	}
}

/* With a constant place, the kernel makes a tail call a direct jump. Returns only if the place is empty. */
static __always_inline void capture_hand_over(void *ctx, void *programs, __u8 protocol)
{
	if (protocol == 0)
		bpf_tail_call_static(ctx, programs, CAPTURE_TAKE(0));
	else if (protocol == 1)
		bpf_tail_call_static(ctx, programs, CAPTURE_TAKE(1));
	else
		bpf_tail_call(ctx, programs, CAPTURE_TAKE(protocol));
}

/* Takes a call on from its stage. Returns only if no protocol takes it. */
static __always_inline void capture_route(void *ctx, struct capture_call *call, void *programs)
{
	struct socket_mark *mark = &call->mark;

	if (call->stage == CAPTURE_RECOGNISING) {
		capture_ask_next(ctx, call, programs);
		call->stage = CAPTURE_DELIVERING;
	}
	if (call->stage == CAPTURE_DELIVERING) {
		if (call->session.ssl && !mark->encrypted)
			return;
		if (!call->session.ssl && mark->encrypted && call->kind == CAPTURE_BYTES) {
			if (tls_touch(call))
				return;
			call->kind = CAPTURE_CIPHERTEXT;
		}
		if (mark->class == SOCKET_FOLLOWED) {
			capture_hand_over(ctx, programs, mark->protocol);
			mark->class = SOCKET_UNSEEN; /* its protocol has stopped */
		}
		if (call->kind != CAPTURE_BYTES || !socket_mark_is_turn(mark, call->transfer.inbound))
			return;
		if (!capture_read_opening(call))
			goto store;
		call->stage = CAPTURE_CLASSIFYING;
		call->asked = 0;
	}
	capture_ask_next(ctx, call, programs);
	if (call->kind == CAPTURE_BYTES)
		socket_mark_miss(mark, call->transfer.inbound);
store:
	socket_mark_store(&call->socket, mark);
}
