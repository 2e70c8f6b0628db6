/*
 * Opens through io_uring. The name is gone by the time a request completes, so its start and its end are sent
 * apart and paired in user space. Both tracepoints have changed their arguments over the years; user space
 * loads the programs that fit.
 */
#pragma once

#include "probes/sets/opens/describe.bpf.h"

#define IORING_OP_OPENAT 18
#define IORING_OP_OPENAT2 28
#define REQ_F_CQE_SKIP (1 << 6)
#define REQ_F_FAIL (1 << 8)
#define EEXIST 17

struct open_how {
	__u64 flags, mode, resolve;
};

/* The start of two structs of the io_uring interface, whose layout is fixed. */
struct submission {
	__u8 opcode, flags;
	__u16 priority;
	__s32 fd;
	__u64 how, name;
	__u32 length, open_flags;
};

struct completion {
	__u64 user_data;
	__s32 result;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct io_kiocb {
	__u8 opcode;
	unsigned int flags;
};

struct open_how___core {
	__u64 flags, resolve;
};

/* It lies at the start of the io_kiocb. */
struct io_open {
	int dfd;
	__u32 file_slot;
	struct filename *filename;
	struct open_how___core how;
};

struct delayed_filename {
	struct filename *__incomplete_filename;
};

struct io_open___delayed {
	struct delayed_filename filename;
};
#pragma clang attribute pop

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, OPENS_PENDING_MAX);
	__type(key, struct opens_request);
	__type(value, struct opens_flight);
} opens_pending SEC(".maps");

static __always_inline bool is_open(struct io_kiocb *request)
{
	__u8 opcode = BPF_CORE_READ(request, opcode);

	return opcode == IORING_OP_OPENAT || opcode == IORING_OP_OPENAT2;
}

/* The kernel's copy of the name. In every layout of struct filename, the pointer to it comes first. */
static __always_inline const char *name_of(void *request)
{
	struct io_open___delayed *delayed = request;
	struct filename *filename;
	const char *name = NULL;

	if (bpf_core_field_exists(delayed->filename.__incomplete_filename))
		filename = BPF_CORE_READ(delayed, filename.__incomplete_filename);
	else
		filename = BPF_CORE_READ((struct io_open *)request, filename);
	bpf_probe_read_kernel(&name, sizeof(name), filename);
	return name;
}

/* Whether the file goes into one of the ring's slots, and gets no descriptor. */
static __always_inline bool is_registered(struct io_kiocb *request)
{
	struct io_open *open = (struct io_open *)request;

	return bpf_core_field_exists(open->file_slot) && BPF_CORE_READ(open, file_slot);
}

/* A request that failed while it was being prepared has only its submission entry, if that. */
static __always_inline bool submit_start(struct workspace *space, int slot, struct io_kiocb *request,
					 const void *entry)
{
	struct opens_event *event = &space->event;
	struct io_open *open = (struct io_open *)request;
	struct submission submission = { 0 };
	long length = 0;

	/* It is too early to tell whether it will fail. */
	if (!has_watches && !sonde_wants_record(true, 0))
		return opens_submit_named(slot, 0, 0, 0);
	if (entry || (BPF_CORE_READ(request, flags) & REQ_F_FAIL)) {
		if (!bpf_probe_read_kernel(&submission, sizeof(submission), entry))
			length = bpf_probe_read_user_str(event->text, OPENS_PATH_MAX + 1,
							 (void *)submission.name);
		event->flags = submission.open_flags;
		return opens_submit_named(slot, length, submission.fd, 0);
	}
	event->flags = BPF_CORE_READ(open, how.flags);
	if (is_registered(request))
		event->header.marks |= OPENS_REGISTERED_FILE;
	length = bpf_probe_read_kernel_str(event->text, OPENS_PATH_MAX + 1, name_of(request));
	return opens_submit_named(slot, length, BPF_CORE_READ(open, dfd), BPF_CORE_READ(open, how.resolve));
}

static __always_inline void track(struct workspace *space, int slot, struct io_kiocb *request,
				  const void *entry)
{
	struct opens_event *event = &space->event;
	struct opens_flight flight = { .started_ns = bpf_ktime_get_ns() };
	long r;

	/* If it succeeds there is no completion, and nothing to tell us so. */
	if (BPF_CORE_READ(request, flags) & REQ_F_CQE_SKIP) {
		sonde_lose(LOSS_UNMATCHED);
		return;
	}
	if ((has_watches || sonde.recording) && !is_registered(request))
		flight.files = (__u64)BPF_CORE_READ(current_task(), files);
	r = bpf_map_update_elem(&opens_pending, &event->request, &flight, BPF_NOEXIST);
	if (r == -EEXIST) {
		sonde_lose(LOSS_UNMATCHED);
		r = bpf_map_update_elem(&opens_pending, &event->request, &flight, BPF_ANY);
	}
	if (r != 0) {
		sonde_lose(LOSS_MAP_FULL);
		return;
	}
	if (!submit_start(space, slot, request, entry))
		bpf_map_delete_elem(&opens_pending, &event->request);
}

static __always_inline int on_start(struct io_kiocb *request, const void *entry, __u64 address,
				    __u64 user_data)
{
	struct workspace *space;
	int slot;

	if (!is_open(request) || !sonde_in_scope())
		return 0;
	slot = opens_scratch_claim();
	space = opens_scratch_at(slot);
	if (!space)
		return 0;
	space->event.header = (struct opens_header){ .route = OPENS_IO_URING, .marks = OPENS_REQUEST_STARTS };
	space->event.request = (struct opens_request){ address, user_data };
	space->event.flags = 0;
	sonde_identify_for(&space->event.task, sonde_wants_record(true, 0));
	if (sonde_task_wanted(&space->event.task))
		track(space, slot, request, entry);
	opens_scratch_release(slot);
	return 0;
}

/* Returns false if there was no room to try. */
static __always_inline bool submit_end_with_path(const struct opens_completion *completion)
{
	int slot = opens_scratch_claim();
	struct workspace *space = opens_scratch_at(slot);

	if (!space)
		return false;
	space->event.header = completion->header;
	space->event.request = completion->request;
	opens_submit_named(slot, 0, 0, 0);
	opens_scratch_release(slot);
	return true;
}

static __always_inline int on_end(__u64 address, __u64 user_data, int result)
{
	struct opens_completion event = {
		.header = { .result = result, .route = OPENS_IO_URING, .marks = OPENS_REQUEST_ENDS },
		.request = { address, user_data },
	};
	const struct opens_flight *flight = bpf_map_lookup_elem(&opens_pending, &event.request);
	__u64 files;

	if (!flight)
		return 0;
	files = flight->files;
	if (bpf_map_delete_elem(&opens_pending, &event.request))
		return 0;
	/* The thread that completes a request is nearly always one that shares the descriptors. */
	if ((has_watches || sonde.recording) && result >= 0 && files &&
	    files == (__u64)BPF_CORE_READ(current_task(), files) && submit_end_with_path(&event))
		return 0;
	event.header.time_ns = bpf_ktime_get_ns();
	sonde_submit(&event, sizeof(event));
	return 0;
}

/* Linux 6.0 and later; io_uring_submit_sqe before 6.4. */
SEC("raw_tp/io_uring_submit_req")
int BPF_PROG(opens_submit_req, struct io_kiocb *request)
{
	return on_start(request, NULL, (__u64)request, 0);
}

SEC("raw_tp/io_uring_submit_sqe")
int BPF_PROG(opens_submit_sqe, struct io_kiocb *request)
{
	return on_start(request, NULL, (__u64)request, 0);
}

SEC("raw_tp/io_uring_req_failed")
int BPF_PROG(opens_req_failed, const void *entry, struct io_kiocb *request)
{
	return on_start(request, entry, (__u64)request, 0);
}

/* Before 6.0. Until 5.18, a completion names no request, only the user data. */
const volatile bool completions_name_requests;

SEC("raw_tp/io_uring_submit_sqe")
int opens_submit_old(struct bpf_raw_tracepoint_args *call)
{
	__u64 ring = call->args[0], request = call->args[1], user_data = call->args[3];

	if (completions_name_requests)
		return on_start((struct io_kiocb *)request, NULL, request, 0);
	return on_start((struct io_kiocb *)request, NULL, ring, user_data);
}

/* 6.13 and later. */
SEC("raw_tp/io_uring_complete")
int opens_complete(struct bpf_raw_tracepoint_args *call)
{
	struct completion completion;

	if (!is_open((struct io_kiocb *)call->args[1]) ||
	    bpf_probe_read_kernel(&completion, sizeof(completion), (void *)call->args[2]))
		return 0;
	return on_end(call->args[1], 0, completion.result);
}

/* From 5.18 to 6.12. */
SEC("raw_tp/io_uring_complete")
int opens_complete_flat(struct bpf_raw_tracepoint_args *call)
{
	return is_open((struct io_kiocb *)call->args[1]) ? on_end(call->args[1], 0, call->args[3]) : 0;
}

SEC("raw_tp/io_uring_complete")
int opens_complete_old(struct bpf_raw_tracepoint_args *call)
{
	return on_end(call->args[0], call->args[1], call->args[2]);
}
