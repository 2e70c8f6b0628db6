/* The table of connections that are, or may be, PostgreSQL; and what the framer needs of the kernel. */
#pragma once

#include "probes/activity/source.bpf.h"
#include "probes/sockets/protocol.bpf.h"
#include "probes/sockets/token.bpf.h"

#define FRAMER_FUNCTION __noinline

#include "probes/sets/postgres/framer_state.h"

/* One for the syscall hook, and the rest for uprobes, which can be preempted by one another. */
#define WORK_SLOTS 4

const volatile bool postgres_servers = true, postgres_clients = false;
const volatile __u32 postgres_text_limit = 0;
const volatile bool postgres_wants_messages = false;

/* CLOSED events that did not fit in the ring. */
__u32 postgres_closes_lost = 0;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct mm_struct {
	unsigned long arg_start;
};

#pragma clang attribute pop

struct connection {
	__u32 number;	 /* of the socket's inode; the key is the inode's address */
	__u8 gap;	 /* for its next event */
	__u8 announced;	 /* user space has heard of it */
	__u8 by_library; /* OpenSSL's probes show its plain text */
	__u8 unseen_calls;
	__u32 serial;  /* of its last activity */
	__u32 process; /* the kernel's own PID */
	struct framer_conversation conversation;
	struct activity_hold statement;
	__u64 token; /* of its last requests */
	__u64 write_entered_ns, tls_started_ns;
	struct tls_session session;
	__u32 enders, reserved;
	struct postgres_login_names names; /* that await the server's verdict */
};

/* Sized on loading. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u64);
	__type(value, struct connection);
} postgres_connections SEC(".maps");

/* One read or write on its way through the framer. */
struct work {
	struct framer framer;
	struct socket_id socket;
	struct socket_mark mark;
	struct transfer cursor;
	__u64 entered_ns; /* when a client's write began, or 0 */
	union {
		struct postgres_notice notice;
		struct postgres_names_event names;
		struct connection fresh;
	};
};

SONDE_SCRATCH(postgres_work, struct work, WORK_SLOTS)

static __always_inline struct connection *connection_at(const struct socket_id *id)
{
	struct connection *connection = bpf_map_lookup_elem(&postgres_connections, &id->inode);

	return connection && connection->number == id->number ? connection : NULL;
}

static __always_inline void describe(struct postgres_event *event, struct connection *connection,
				     union framer_shared shared, __u32 kind)
{
	event->time_ns = bpf_ktime_get_ns();
	event->connection = connection->number;
	event->kind = kind;
	event->client = shared.client;
	event->encrypted = shared.encrypted;
	event->gap = 0;
	connection->announced = true;
}

/* Whether the current process is PostgreSQL's own. */
static __always_inline bool is_backend(void)
{
	static const char names[][COMM_SIZE] __attribute__((aligned(8))) = { POSTGRES_SERVER_NAMES };
	const __u64 *words = (const __u64 *)names;
	__u64 comm[COMM_SIZE / 8];

	sonde_current_comm((char *)comm);
	return (comm[0] == words[0] && comm[1] == words[1]) || (comm[0] == words[2] && comm[1] == words[3]);
}

/* ---- For the framer ---- */

POSTGRES_INLINE struct framer *framer_at(__u32 slot)
{
	return (struct framer *)postgres_work_at(slot);
}

POSTGRES_INLINE long framer_read(void *to, __u64 size, __u64 address)
{
	barrier_var(size);
	return size > POSTGRES_TRANSCRIPT_MAX ? -1 : bpf_probe_read_user(to, size, (const void *)address);
}

__noinline int framer_next_segment(__u32 slot)
{
	struct work *work = postgres_work_at(slot);
	struct transfer_segment next;

	if (!work || !transfer_next(&work->cursor, &next))
		return false;
	work->framer.last_segment = next.last;
	work->framer.left = next.size;
	work->framer.address = next.address;
	return true;
}

/* The commands in a transcript that is lost are counted here, and those that await it in user space. */
__noinline int framer_send(__u32 slot)
{
	struct work *work = postgres_work_at(slot);
	struct connection *connection = work ? connection_at(&work->socket) : NULL;
	struct postgres_transcript *out;
	struct framer *f;
	__u64 size;

	if (!connection)
		return 0;
	f = &work->framer;
	out = &f->out;
	if (f->is_reply || f->verdict == VERDICT_FINISHED)
		sonde_identify(&out->task);
	else
		out->task.cgroup_id = 0;
	describe(&out->event, connection, f->conversation.shared,
		 f->is_reply ? POSTGRES_REPLIES : POSTGRES_REQUESTS);
	out->token = connection->token;
	out->event.gap = connection->gap;
	size = out->size;
	barrier_var(size);
	if (size > POSTGRES_TRANSCRIPT_MAX ||
	    !sonde_submit_uncounted(out, offsetof(struct postgres_transcript, bytes) + size)) {
		connection->gap |= GAP_RING_FULL | (f->has_parse ? GAP_PARSE : 0);
		sonde_lose_many(LOSS_RING_FULL, f->commands);
		if (connection->token)
			link_note_loss();
	} else if (out->event.gap) {
		connection->gap = 0;
	}
	out->size = out->first_at = f->commands = f->has_parse = 0;
	return 0;
}

/* A backend's title has its user and database, and is the same in all versions. */
static __always_inline void send_title(struct work *work, struct connection *connection)
{
	struct pid *pid = BPF_CORE_READ(current_task(), thread_pid);
	struct upid *own = (void *)pid + bpf_core_field_offset(struct pid, numbers) +
			   BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);

	describe(&work->names.event, connection, work->framer.conversation.shared, POSTGRES_NAMES);
	work->names.pid = BPF_CORE_READ(own, nr);
	__builtin_memset(work->names.title, 0, sizeof(work->names.title));
	bpf_probe_read_user_str(work->names.title, sizeof(work->names.title),
				(const void *)BPF_CORE_READ(current_task(), mm, arg_start));
	sonde_submit_uncounted(&work->names, sizeof(work->names));
}

__noinline int framer_send_notice(__u32 slot, __u32 kind)
{
	struct work *work = postgres_work_at(slot);
	struct connection *connection = work ? connection_at(&work->socket) : NULL;
	union framer_shared shared;

	if (!connection)
		return 0;
	shared = work->framer.conversation.shared;
	sonde_identify_for(&work->notice.task, true);
	socket_read_peer(&work->socket, &work->notice.peer);
	work->notice.backend = shared.sure;
	describe(&work->notice.event, connection, shared, kind);
	/* The sooner a library is probed, the fewer commands pass unseen. */
	sonde_output(&work->notice, sizeof(work->notice), kind == POSTGRES_TLS_STARTED && !shared.sure);
	if (kind == POSTGRES_DECODED && shared.sure && shared.phase == PHASE_COMMANDS)
		send_title(work, connection);
	return 0;
}

__noinline int framer_keep_name(__u32 slot, __u32 offset, __u32 byte)
{
	struct work *work = postgres_work_at(slot);
	struct connection *connection = work ? connection_at(&work->socket) : NULL;
	__u64 at = offset;

	barrier_var(at);
	if (connection)
		((char *)&connection->names)[at & (sizeof(connection->names) - 1)] = (char)byte;
	return 0;
}

__noinline int framer_send_names(__u32 slot)
{
	struct work *work = postgres_work_at(slot);
	struct connection *connection = work ? connection_at(&work->socket) : NULL;

	if (!connection)
		return 0;
	__builtin_memset(&work->names, 0, sizeof(work->names));
	describe(&work->names.event, connection, work->framer.conversation.shared, POSTGRES_NAMES);
	sonde_copy_words(&work->names.names, &connection->names, sizeof(connection->names));
	return sonde_submit_uncounted(&work->names, sizeof(work->names));
}

#include "probes/sets/postgres/framer.h"

/* ---- Ends ---- */

/* Forgets whichever connection has this inode. `end_ns` is 0 if it ended some time ago. */
__noinline int postgres_end(__u64 inode, __u64 end_ns)
{
	struct connection *connection = bpf_map_lookup_elem(&postgres_connections, &inode);
	struct postgres_closed_event closed;
	bool announced;

	if (!connection || !capture_is_first_to_end(&connection->enders))
		return 0;
	activity_end(&connection->statement);
	tls_unbind(&connection->session, &(struct socket_id){ inode, connection->number });
	announced = connection->announced;
	describe(&closed.event, connection, connection->conversation.shared, POSTGRES_CLOSED);
	closed.event.gap = connection->gap;
	closed.end_ns = end_ns ?: capture_process_end(connection->process);
	bpf_map_delete_elem(&postgres_connections, &inode);
	if (announced && !sonde_submit_uncounted(&closed, sizeof(closed)))
		sonde_add(&postgres_closes_lost, 1);
	return 0;
}
