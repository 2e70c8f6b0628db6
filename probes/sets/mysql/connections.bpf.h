/* The table of connections that are, or may be, MySQL; and what the framer needs of the kernel. */
#pragma once

#include "probes/activity/thread.bpf.h"
#include "probes/sockets/protocol.bpf.h"

#define FRAMER_FUNCTION __noinline
#define FRAMER_INLINE static __always_inline

#include "probes/sets/mysql/framing/state.h"

/* One for the syscall hook, and the rest for return probes, which can be preempted by one another. */
#define WORK_SLOTS 4

const volatile __u32 mysql_sides = MYSQL_SERVER;
const volatile __u32 mysql_text_limit = 0;
const volatile bool mysql_wants_messages = false;

/* So that records of a statement's I/O can name it. */
const volatile bool mysql_announces_starts = false;

/* It goes up from 1 whenever the kernel has skipped a program, and so a reply may have passed unseen. */
__u32 mysql_epoch = 0;

/* What a short cut touches comes first. */
struct connection {
	__u32 number;	 /* of the socket's inode; the key is the inode's address */
	__u8 holds;	 /* `held` has the text of the waiting command */
	__u8 announced;	 /* user space has heard of it */
	__u8 sequential; /* a real server, which reads no command before it has answered the last */
	__u8 outrun;	 /* another thread has read the reply to the write that is under way */
	struct activity_hold statement;
	char held[MYSQL_HELD_MAX];
	struct framer_conversation conversation;
	__u32 epoch;
	__u8 unseen_calls;
	__u64 write_entered_ns;
	__u64 tls_started_ns;
	struct tls_session session;
};

/* Sized on loading. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u64);
	__type(value, struct connection);
} mysql_connections SEC(".maps");

/* A call that is read whole, with room before it for the start of the event that sends its text. */
struct shortcut_room {
	struct mysql_command_event command;
	__u8 bytes[SHORTCUT_BUFFER];
	__u8 slack[SHORTCUT_BUFFER]; /* never touched: the verifier bounds an offset and a size apart */
};

/* One read or write on its way through the framer. */
struct work {
	struct framer framer;
	struct capture_call call;
	struct transfer cursor;
	bool announced;
	union {
		struct mysql_text_event text;
		struct mysql_command_event command;
		struct mysql_notice notice;
		struct connection fresh;
		struct shortcut_room room;
	};
};

SONDE_SCRATCH(mysql_work, struct work, WORK_SLOTS)

/* The syscall hook never runs twice at once on a CPU, so its short cuts need claim nothing. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct shortcut_room);
} mysql_room SEC(".maps");

/* A word at a time. An assignment would load many first, and spill them to a stack that has no room. */
static __always_inline void copy_words(void *to, const void *from, __u32 size)
{
#pragma unroll
	for (__u32 i = 0; i < size / sizeof(__u64); i++)
		((volatile __u64 *)to)[i] = ((const volatile __u64 *)from)[i];
}

/*
 * For events that are not commands, so that commands seen and commands lost add up. Lost text shows as an
 * unknown digest, and user space forgets old connections by itself.
 */
static __always_inline int submit_uncounted(void *event, __u64 size)
{
	void *ring = sonde_current_ring();

	return ring && !bpf_ringbuf_output(ring, event, size, sonde_wakeup_flag(ring, size));
}

static __always_inline struct framer *framer_at(__u32 slot)
{
	return (struct framer *)mysql_work_at(slot);
}

_Static_assert(FRAMER_WINDOW == MYSQL_PIECE_MAX, "framer_read() has one bound for all buffers");

static __always_inline long framer_read(void *to, __u64 size, __u64 address)
{
	/* Old verifiers need the bound on the very register that is passed, not on a copy that was spilled.
	 */
	barrier_var(size);
	return size > FRAMER_WINDOW ? -1 : bpf_probe_read_user(to, size, (const void *)address);
}

static __always_inline __u64 framer_clock(void)
{
	return bpf_ktime_get_ns();
}

static __always_inline char *framer_text(struct framer *f)
{
	return ((struct work *)f)->text.text;
}

static __always_inline void framer_count_lost(enum framer_loss loss, __u32 commands)
{
	__u32 reason = loss == FRAMER_UNREADABLE   ? LOSS_UNREADABLE
		       : loss == FRAMER_QUEUE_FULL ? LOSS_MAP_FULL
						   : LOSS_UNMATCHED;
	__u64 *count = bpf_map_lookup_elem(&sonde_losses, &reason);

	if (count)
		sonde_add(count, commands);
}

__noinline int framer_next_segment(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	struct transfer_segment segment;

	if (!work || !transfer_next(&work->cursor, &segment))
		return false;
	work->framer.address = segment.address;
	work->framer.left = segment.size;
	work->framer.last_segment = segment.last;
	return true;
}

static __always_inline void describe(struct mysql_event *event, __u32 number,
				     const struct framer_conversation *c, __u32 kind, __u64 time_ns)
{
	event->time_ns = time_ns;
	event->connection = number;
	event->kind = kind;
	event->side = c->client ? MYSQL_CLIENT : MYSQL_SERVER;
	event->encrypted = c->encrypted;
	event->reserved = 0;
}

static __always_inline void work_describe(struct work *work, struct mysql_event *event, __u32 kind)
{
	struct framer *f = &work->framer;

	if (!f->now_ns)
		f->now_ns = framer_clock();
	work->announced = true;
	describe(event, work->call.socket.number, &f->conversation, kind, f->now_ns);
}

__noinline int framer_send_text(__u32 slot, __u32 kind, __u32 serial, __u32 offset, __u32 length)
{
	struct work *work = mysql_work_at(slot);
	__u64 size = length;

	barrier_var(size);
	if (!work || size > MYSQL_PIECE_MAX)
		return 0;
	work_describe(work, &work->text.event, kind);
	work->text.serial = serial;
	work->text.offset = offset;
	work->text.length = size;
	return submit_uncounted(&work->text, offsetof(struct mysql_text_event, text) + size);
}

static __always_inline void identify_for_outcome(struct mysql_command_event *event)
{
	const struct mysql_command *command = &event->command;

	sonde_identify_for(&event->task,
			   sonde_wants_record(command->error_code, command->end_ns - command->start_ns));
}

__noinline int framer_send_command(__u32 slot, __u32 kind)
{
	struct work *work = mysql_work_at(slot);

	if (!work)
		return 0;
	work_describe(work, &work->command.event, kind);
	work->command.command = work->framer.result;
	identify_for_outcome(&work->command);
	return sonde_submit(&work->command, offsetof(struct mysql_command_event, text));
}

__noinline int framer_send_notice(__u32 slot, __u32 kind)
{
	struct work *work = mysql_work_at(slot);

	if (!work)
		return 0;
	work_describe(work, &work->notice.event, kind);
	sonde_identify(&work->notice.task);
	socket_read_peer(&work->call.socket, &work->notice.peer);
	/* The sooner a client's library is probed, the fewer commands pass unseen. */
	return sonde_output(&work->notice, sizeof(work->notice),
			    kind == MYSQL_TLS_STARTED && work->framer.conversation.client);
}

#include "probes/sets/mysql/framing/framer.h"

static __always_inline struct connection *connection_find(const struct socket_id *id)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &id->inode);

	return connection && connection->number == id->number ? connection : NULL;
}

/* Forgets whichever connection has this inode, and counts the commands that it leaves unanswered. */
__noinline int connection_end(__u64 inode)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);
	struct socket_id id = { .inode = inode };
	struct mysql_event event;
	__u32 unfinished;
	bool announced;

	if (!connection)
		return 0;
	id.number = connection->number;
	announced = connection->announced;
	unfinished = framer_unfinished(&connection->conversation);
	describe(&event, id.number, &connection->conversation, MYSQL_CLOSED, 0);
	tls_unbind(&connection->session, &id);
	activity_end(&connection->statement);
	/* If the sweep and the socket's owner both get here, only one goes on. */
	if (bpf_map_delete_elem(&mysql_connections, &inode))
		return 0;
	if (unfinished)
		framer_count_lost(FRAMER_UNMATCHED, unfinished);
	if (!announced)
		return 0;
	event.time_ns = bpf_ktime_get_ns();
	return submit_uncounted(&event, sizeof(event));
}

/* Makes the statement that a server now runs, if any, its thread's activity. Returns whether one has begun.
 */
static __always_inline bool note_statement(struct connection *connection, struct framer_conversation *c)
{
	bool runs = c->waiting && mysql_causes_io(answered_command(c));

	return (mysql_sides & MYSQL_SERVER) && !c->client &&
	       activity_switch(&connection->statement,
			       runs ? mysql_activity(connection->number, c->serial) : 0);
}
