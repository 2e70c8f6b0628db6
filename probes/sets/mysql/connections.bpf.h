/* The table of connections that are, or may be, MySQL; and what the framer needs of the kernel. */
#pragma once

#include "probes/activity/source.bpf.h"
#include "probes/sockets/protocol.bpf.h"
#include "probes/sockets/token.bpf.h"

#define FRAMER_FUNCTION __noinline
#define FRAMER_INLINE static __always_inline

#include "probes/sets/mysql/followed.h"

/* One for the syscall hook, and the rest for uprobes, which can be preempted by one another. */
#define WORK_SLOTS 4

const volatile __u32 mysql_sides = MYSQL_SERVER;
const volatile __u32 mysql_text_limit = 0;
const volatile bool mysql_wants_messages = false;

/* So that records of a statement's I/O can name it. */
const volatile bool mysql_announces_starts = false;

/* It goes up from 1 whenever the kernel has skipped a program, and so a reply may have passed unseen. */
__u32 mysql_epoch = 0;

/* CLOSED events that did not fit in the ring. */
__u32 mysql_closes_lost = 0;

struct mysql_server mysql_servers[MYSQL_SERVERS_MAX];

/* From a server's PID, as sonde sees it, to its place in that array. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MYSQL_SERVERS_MAX);
	__type(key, __u32);
	__type(value, __u32);
} mysql_places SEC(".maps");

/* Sized on loading. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u64);
	__type(value, struct connection);
} mysql_connections SEC(".maps");

struct spill_key {
	__u32 connection;
	__u32 serial;
};

/* Waiting commands past a connection's own queue. Sized on loading. Those that were given up on make way. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, struct spill_key);
	__type(value, struct framer_request);
} mysql_spilled SEC(".maps");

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
	__u64 thd; /* of a command that a probe has seen */
	bool announced;
	bool goes_inside;
	bool finished; /* a command */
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

	sonde_lose_many(reason, commands);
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
	event->has_text = false;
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
	return sonde_submit_uncounted(&work->text, offsetof(struct mysql_text_event, text) + size);
}

static __always_inline void identify_for_outcome(struct mysql_command_event *event)
{
	const struct mysql_command *command = &event->command;

	sonde_identify_for(&event->task,
			   sonde_wants_record(command->error_code, command->end_ns - command->start_ns));
}

static __always_inline struct connection *connection_find(const struct socket_id *id)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &id->inode);

	return connection && connection->number == id->number ? connection : NULL;
}

static __always_inline struct activity_note *activity_note_begin(__u64 activity)
{
	void *ring = sonde_current_ring();
	struct mysql_waits_event *event = ring ? bpf_ringbuf_reserve(ring, sizeof(*event), 0) : NULL;

	if (!event)
		return NULL;
	__builtin_memset(event, 0, sizeof(*event));
	event->event.time_ns = bpf_ktime_get_ns();
	event->event.connection = mysql_connection_of(activity);
	event->event.kind = MYSQL_WAITS;
	event->note.activity = activity;
	return &event->note;
}

static __always_inline void activity_note_send(struct activity_note *note)
{
	bpf_ringbuf_submit((void *)note - offsetof(struct mysql_waits_event, note), BPF_RB_NO_WAKEUP);
}

/* A connection is rolled back when it ends, and by the commands that reset it. */
static __always_inline bool activity_owner_is_served(__u64 owner, __u64 activity)
{
	struct socket_id id = { owner, mysql_connection_of(activity) };
	const struct connection *connection = connection_find(&id);

	return !connection || (connection->conversation.waiting && !connection->statement.id) ||
	       !socket_is_open(&id) || socket_peer_is_done(&id);
}

/* These servers wait there only for work to do. */
static __always_inline enum sleep_kind activity_kind_of_epoll(__u64 owner __attribute__((unused)),
							      __u64 activity __attribute__((unused)))
{
	return SLEEP_OTHER;
}

static __always_inline bool submit_command(struct mysql_command_event *event, __u64 size)
{
	if (sonde_submit(event, size))
		return true;
	if (event->token)
		link_note_loss();
	return false;
}

/* As a command has been written, or read. */
__noinline int mysql_note_exchange(__u64 inode)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);

	if (connection)
		connection->token = token_of_command(&(struct socket_id){ inode, connection->number },
						     connection->conversation.client, connection->sequential);
	return 0;
}

static __always_inline void note_exchange(struct connection *connection, __u64 inode)
{
	connection->token = 0;
	if (links_are_on())
		mysql_note_exchange(inode);
}

/* For a client that is followed only for links. If its server is followed too, that end will do. */
static __always_inline bool is_redundant(const struct connection *connection)
{
	return !(mysql_sides & MYSQL_CLIENT) && connection->conversation.client &&
	       !connection->conversation.waiting &&
	       (!links_are_on() || (connection->token && link_mark_find(connection->token, LINK_DATABASE)));
}

__noinline int framer_send_command(__u32 slot, __u32 kind)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection;

	if (!work)
		return 0;
	work_describe(work, &work->command.event, kind);
	work->command.command = work->framer.result;
	work->command.time = (struct activity_time){ 0 };
	connection = kind == MYSQL_COMMAND ? connection_find(&work->call.socket) : NULL;
	if (connection &&
	    connection->statement.id == mysql_activity(connection->number, work->framer.result.serial))
		activity_finish_at(&connection->statement, work->framer.now_ns, &work->command.time);
	work->command.token = connection ? connection->token : 0;
	work->finished |= kind == MYSQL_COMMAND;
	identify_for_outcome(&work->command);
	return submit_command(&work->command, offsetof(struct mysql_command_event, text));
}

static __always_inline struct mysql_server *server_at(__u64 place)
{
	barrier_var(place);
	return &mysql_servers[place & (MYSQL_SERVERS_MAX - 1)];
}

static __always_inline const __u32 *current_place(void)
{
	__u32 pid = sonde_current_pid_inline();

	return bpf_map_lookup_elem(&mysql_places, &pid);
}

/* NULL unless the current process is a server whose layout is known. */
static __always_inline struct mysql_server *current_server(void)
{
	const __u32 *place = current_place();

	return place ? server_at(*place) : NULL;
}

/* NULL unless it can also be read from inside. */
static __always_inline const __u32 *current_server_place(void)
{
	const __u32 *place = current_place();

	return place && server_at(*place)->inside ? place : NULL;
}

/* Room in the ring, since the stack has none. Names that do not fit there are unknown. */
static __always_inline struct mysql_names_event *names_event_begin(struct connection *connection)
{
	void *ring = sonde_current_ring();
	struct mysql_names_event *event = ring ? bpf_ringbuf_reserve(ring, sizeof(*event), 0) : NULL;

	if (!event)
		return NULL;
	describe(&event->event, connection->number, &connection->conversation, MYSQL_NAMES,
		 bpf_ktime_get_ns());
	event->connection_id = connection->conversation.connection_id;
	event->known = 0;
	event->user[0] = event->schema[0] = 0;
	connection->announced = true;
	return event;
}

/* Sends the names in `held`. */
__noinline int mysql_send_names(__u64 inode, __u32 known)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);
	struct mysql_names_event *event = connection ? names_event_begin(connection) : NULL;
	long size;

	if (!event)
		return 0;
	size = known ? bpf_probe_read_kernel_str(event->user, MYSQL_HELD_MAX, connection->held) : 0;
	if ((known & NAMES_SCHEMA) && size > 0)
		bpf_probe_read_kernel_str(event->schema, MYSQL_HELD_MAX,
					  connection->held + (size & (MYSQL_HELD_MAX - 1)));
	event->known = known;
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
	return 0;
}

static __always_inline void framer_send_names(__u32 slot)
{
	struct work *work = mysql_work_at(slot);

	if (work)
		mysql_send_names(work->call.socket.inode, work->framer.conversation.names);
}

__noinline int framer_send_login(__u32 slot, __u32 login)
{
	struct work *work = mysql_work_at(slot);

	if (!work)
		return 0;
	work_describe(work, &work->notice.event, MYSQL_LOGIN);
	sonde_identify(&work->notice.task);
	socket_read_peer(&work->call.socket, &work->notice.peer);
	work->notice.login = login;
	if (login >= LOGIN_BEGUN)
		return sonde_submit_uncounted(&work->notice, sizeof(work->notice));
	return sonde_submit(&work->notice, sizeof(work->notice));
}

__noinline int framer_spill(__u32 slot, __u32 serial)
{
	struct work *work = mysql_work_at(slot);

	return work &&
	       !bpf_map_update_elem(&mysql_spilled, &(struct spill_key){ work->call.socket.number, serial },
				    &work->framer.conversation.request, BPF_ANY);
}

static __always_inline bool unspill(struct framer_conversation *c, __u32 number, __u32 serial)
{
	struct spill_key key = { number, serial };
	const struct framer_request *request = bpf_map_lookup_elem(&mysql_spilled, &key);
	__u64 index = serial;

	if (!request)
		return false;
	barrier_var(index);
	c->queue[index & (MYSQL_PIPELINE_DEPTH - 1)] = *request;
	bpf_map_delete_elem(&mysql_spilled, &key);
	return true;
}

__noinline int framer_unspill(__u32 slot, __u32 serial)
{
	struct work *work = mysql_work_at(slot);

	return work && unspill(&work->framer.conversation, work->call.socket.number, serial);
}

__noinline int framer_send_notice(__u32 slot, __u32 kind)
{
	struct work *work = mysql_work_at(slot);

	if (!work)
		return 0;
	if (kind != MYSQL_DECODED && !work->framer.conversation.client && current_server_place()) {
		work->goes_inside = true;
		return 0;
	}
	work_describe(work, &work->notice.event, kind);
	sonde_identify(&work->notice.task);
	socket_read_peer(&work->call.socket, &work->notice.peer);
	/* The sooner a client's library is probed, the fewer commands pass unseen. */
	return sonde_output(&work->notice, sizeof(work->notice),
			    kind == MYSQL_TLS_STARTED && work->framer.conversation.client);
}

#include "probes/sets/mysql/framing/framer.h"
#include "probes/sets/mysql/framing/inside.h"

/* For a connection that is in the table. */
__noinline int mysql_send_notice(__u64 inode, __u32 kind, __u32 login)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);
	struct mysql_notice notice;

	if (!connection)
		return 0;
	__builtin_memset(&notice, 0, sizeof(notice));
	describe(&notice.event, connection->number, &connection->conversation, kind, bpf_ktime_get_ns());
	sonde_identify(&notice.task);
	socket_read_peer(&(struct socket_id){ inode }, &notice.peer);
	notice.login = login;
	connection->announced = true;
	return sonde_output(&notice, sizeof(notice), kind == MYSQL_WANTS_PROBES);
}

static __always_inline void connection_go_inside(struct connection *connection, __u32 place)
{
	struct mysql_server *server = server_at(place);

	connection->inside = (struct inside){ .place = place };
	connection->holds = false;
	inside_reset(&connection->conversation);
	sonde_add(&server->open, 1);
	sonde_add(&server->arrivals, 1);
}

/* For when it ends, or its server has been given up. */
static __always_inline void connection_leave_inside(struct connection *connection)
{
	if (!connection->conversation.inside)
		return;
	connection->conversation.inside = false;
	sonde_add(&server_at(connection->inside.place)->open, -1);
}

/* Reports the oldest waiting command as abandoned. Returns whether there are more. */
__noinline int mysql_abandon(__u64 inode, __u64 end_ns)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);
	struct mysql_command_event *event;
	struct framer_conversation *c;
	void *ring = sonde_current_ring();

	if (!connection || !connection->conversation.waiting || !ring)
		return false;
	c = &connection->conversation;
	/* The stack has no room for an event. */
	event = bpf_ringbuf_reserve(ring, sizeof(*event), 0);
	if (event) {
		__builtin_memset(event, 0, offsetof(struct mysql_command_event, text));
		describe(&event->event, connection->number, c, MYSQL_COMMAND, bpf_ktime_get_ns());
		describe_command(c, &event->command);
		event->command.end_ns = end_ns >= event->command.start_ns ? end_ns : 0;
		event->command.rows_unknown = event->command.abandoned = true;
		event->token = connection->token;
		event->event.has_text = connection->holds;
		sonde_copy_words(event->text, connection->held, sizeof(event->text));
		bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
	} else {
		sonde_lose(LOSS_RING_FULL);
	}
	connection->holds = false;
	c->serial++;
	return --c->waiting < MYSQL_PIPELINE_DEPTH ||
	       unspill(c, connection->number, c->serial + MYSQL_PIPELINE_DEPTH - 1);
}

#define ABANDON_BATCH 64

__noinline int mysql_abandon_batch(__u64 inode, __u64 end_ns)
{
	for (int i = 0; i < ABANDON_BATCH; i++)
		if (!mysql_abandon(inode, end_ns))
			return false;
	return true;
}

/*
 * Forgets whichever connection has this inode, and reports the commands that it leaves unanswered. `end_ns`
 * is 0 if it ended some time ago.
 */
__noinline int connection_end(__u64 inode, __u64 end_ns)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);
	struct socket_id id = { .inode = inode };
	struct framer_conversation *c;
	struct mysql_event event;
	bool announced;

	if (!connection || !capture_is_first_to_end(&connection->enders))
		return 0;
	c = &connection->conversation;
	id.number = connection->number;
	if (!end_ns && c->waiting)
		end_ns = capture_process_end(connection->process) ?: connection->broken_ns;
	activity_end(&connection->statement);
	if (activity_detailed && connection->sequential &&
	    connection->process == bpf_get_current_pid_tgid() >> 32)
		sleeps_begin(mysql_activity(id.number, c->serial), inode, false);
	for (int i = 0; c->proven && i < MYSQL_PIPELINE_MAX / ABANDON_BATCH; i++)
		if (!mysql_abandon_batch(inode, end_ns))
			break;
	if (framer_unfinished(c))
		framer_count_lost(FRAMER_UNMATCHED, framer_unfinished(c));
	if (c->inside && connection->inside.hearing && !connection->inside.claimed &&
	    connection->inside.deaf && connection->inside.logged_in)
		sonde_lose(LOSS_UNMATCHED);
	connection_leave_inside(connection);
	tls_unbind(&connection->session, &id);
	announced = connection->announced;
	describe(&event, id.number, c, MYSQL_CLOSED, bpf_ktime_get_ns());
	bpf_map_delete_elem(&mysql_connections, &inode);
	if (announced && !sonde_submit_uncounted(&event, sizeof(event)))
		sonde_add(&mysql_closes_lost, 1);
	return 0;
}

/* Makes the statement that a server now runs, if any, its thread's activity. Returns whether one has begun.
 */
static __always_inline bool note_statement(struct connection *connection, __u64 inode,
					   struct framer_conversation *c)
{
	bool runs = c->waiting && mysql_causes_io(answered_command(c));

	if (activity_detailed && c->waiting && !runs && connection->sequential && !c->client)
		sleeps_begin(mysql_activity(connection->number, c->serial), inode, false);
	return (mysql_sides & MYSQL_SERVER) && !c->client &&
	       activity_switch(&connection->statement,
			       runs ? mysql_activity(connection->number, c->serial) : 0,
			       connection->sequential ? inode : 0, queue_at(c, c->serial)->start_ns);
}

static __always_inline bool starts_are_wanted(void)
{
	return activity_detailed || (mysql_announces_starts && activity_epoch());
}
