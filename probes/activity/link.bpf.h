/*
 * What the sets at the two ends of a link share in the kernel. The activity service owns these maps. All are
 * caches in arrays, where a newcomer takes the place of whatever was there. That can cost a link, but never
 * makes a wrong one.
 */
#pragma once

#include "probes/activity/link_types.h"
#include "probes/bpf/sonde.bpf.h"

#define LINK_PROCESSES 8192
#define LINK_SOCKETS 16384
#define LINK_MARK_BITS 12

/* The turns of a process that are reported before anything shows that a proxy sends it requests. */
#define LINK_TRIAL_TURNS 64

struct link_process {
	__u32 id;
	__u8 turns;   /* up to LINK_TRIAL_TURNS */
	__u8 backend; /* a proxy has sent it a request */
	__u8 refusal; /* why its turns cannot be told apart, or 0 */
	__u8 database;
	/* For the proxy's set. */
	__u16 offsets[3];
	__u16 misses;
};

struct link_socket {
	__u32 number;
	__u32 reads;  /* of one that its process connected */
	__u32 reader; /* the last thread to read one that was accepted */
	__u32 asking; /* its last call was a write */
};

/* An exchange that one end has reached. */
struct link_mark {
	__u64 key;
	__u32 process;
	enum link_role {
		LINK_PROXY = 1,
		LINK_BACKEND,
		LINK_DATABASE,
	} role;
};

#define LINK_ARRAY(name, value_type, entries, flags)                                                         \
	struct {                                                                                             \
		__uint(type, BPF_MAP_TYPE_ARRAY);                                                            \
		__uint(map_flags, flags);                                                                    \
		__uint(max_entries, entries);                                                                \
		__type(key, __u32);                                                                          \
		__type(value, value_type);                                                                   \
	} name SEC(".maps")

LINK_ARRAY(link_state, struct link_state, 1, BPF_F_MMAPABLE);
LINK_ARRAY(link_processes, struct link_process, LINK_PROCESSES, 0);
LINK_ARRAY(link_sockets, struct link_socket, LINK_SOCKETS, 0);
LINK_ARRAY(link_marks, struct link_mark, 1 << LINK_MARK_BITS, 0);

static __always_inline void *link_array_at(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

static __always_inline bool links_are_on(void)
{
	const struct link_state *state = link_array_at(&link_state, 0);

	return state && state->on;
}

static __always_inline void link_note_loss(void)
{
	struct link_state *state = link_array_at(&link_state, 0);

	if (state)
		state->lost_ns = bpf_ktime_get_ns();
}

/* By the kernel's own PID. */
static __always_inline struct link_process *link_process_find(__u32 id)
{
	struct link_process *process = link_array_at(&link_processes, id % LINK_PROCESSES);

	return process && process->id == id ? process : NULL;
}

static __always_inline struct link_process *link_current_process(void)
{
	__u32 id = bpf_get_current_pid_tgid() >> 32;
	struct link_process *process = link_array_at(&link_processes, id % LINK_PROCESSES);

	if (process && process->id != id)
		*process = (struct link_process){ id };
	return process;
}

static __always_inline bool link_reports_turns(const struct link_process *process)
{
	return process->backend || process->turns < LINK_TRIAL_TURNS;
}

/* Whether what the current process asks of others may be for a request. */
static __always_inline bool link_current_is_backend(void)
{
	const struct link_process *process =
		links_are_on() ? link_process_find(bpf_get_current_pid_tgid() >> 32) : NULL;

	return process && process->turns && !process->refusal && !process->database &&
	       link_reports_turns(process);
}

static __always_inline struct link_socket *link_socket_find(__u32 number)
{
	struct link_socket *socket = link_array_at(&link_sockets, number % LINK_SOCKETS);

	return socket && socket->number == number ? socket : NULL;
}

static __always_inline struct link_socket *link_socket_get(__u32 number)
{
	struct link_socket *socket = link_array_at(&link_sockets, number % LINK_SOCKETS);

	if (socket && socket->number != number)
		*socket = (struct link_socket){ number };
	return socket;
}

static __always_inline struct link_mark *link_mark_place(__u64 token)
{
	return link_array_at(&link_marks, link_key(token) * 0x9e3779b97f4a7c15 >> (64 - LINK_MARK_BITS));
}

/* The process that has reached this exchange in that role, or 0. */
static __always_inline __u32 link_mark_find(__u64 token, enum link_role role)
{
	const struct link_mark *mark = link_mark_place(token);

	return mark && mark->key == link_key(token) && mark->role == role ? mark->process : 0;
}

static __always_inline void link_mark_set(__u64 token, enum link_role role)
{
	struct link_mark *mark = link_mark_place(token);

	if (mark)
		*mark = (struct link_mark){ link_key(token), bpf_get_current_pid_tgid() >> 32, role };
}
