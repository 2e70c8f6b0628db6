/*
 * Finds MySQL connections among all stream sockets by what they carry, and sends each command's text and
 * outcome. Plain text is read at the exit of the read and write syscalls, and TLS at the return of OpenSSL's
 * functions. Rows, bound parameters and credentials are never sent.
 *
 * It is blind to compressed connections, to other TLS libraries, and to what probes/sockets cannot see.
 */
#include "probes/sets/mysql/shortcuts.bpf.h"

/* An encrypted connection counts as undecoded after this long, and this many calls, with no plain text. */
#define TLS_PATIENCE_NS 2000000000ULL
#define TLS_PATIENCE_CALLS 4

static __always_inline bool task_is_watched(void)
{
	return sonde_in_scope() && (!sonde.filter.pid || sonde_current_pid() == sonde.filter.pid);
}

/* For a socket with no mark. Unix sockets have no close tracepoint, so an inode's reuse is noticed here. */
static __always_inline void recognise(const struct socket_id *id, struct socket_mark *mark)
{
	const struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &id->inode);

	if (connection && connection->number == id->number) {
		mark->class = SOCKET_FOLLOWED;
		mark->encrypted = connection->conversation.encrypted;
		socket_mark_store(id, mark);
	} else if (connection) {
		connection_end(id->inode);
	}
}

/* Looks at the start of a turn, and makes an entry for the socket if MySQL could begin that way. */
__noinline int mysql_classify(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	__u8 bytes[8] = { 0 };
	struct socket_mark *mark;
	struct framer *f;
	__u64 size;

	if (!work)
		return false;
	f = &work->framer;
	mark = &work->mark;
	work->cursor = work->transfer;
	if (!mysql_epoch || !framer_next_segment(slot))
		return false;
	size = f->left;
	barrier_var(size);
	if (size > FRAMER_OPENING)
		size = FRAMER_OPENING;
	if (bpf_probe_read_user(bytes, size, (const void *)f->address))
		goto miss;
	if (!mark->encrypted && tls_is_record(bytes, size)) {
		socket_mark_encrypted(mark);
		tls_touch(&work->socket);
		return false;
	}
	if (!framer_may_begin(bytes, size))
		goto miss;
	if (!socket_is_stream(&work->socket)) {
		mark->class = SOCKET_OTHER;
		return false;
	}
	__builtin_memset(&work->fresh, 0, sizeof(work->fresh));
	work->fresh.number = work->socket.number;
	work->fresh.epoch = mysql_epoch;
	sonde_current_comm(work->fresh.held); /* as scratch space */
	work->fresh.sequential = mysql_is_server_name(work->fresh.held);
	framer_begin(&work->fresh.conversation, work->transfer.inbound, mark->encrypted);
	if (!bpf_map_update_elem(&mysql_connections, &work->socket.inode, &work->fresh, BPF_ANY)) {
		mark->class = SOCKET_FOLLOWED;
		return true;
	}
	/* This turn is not held against it, so it is joined once there is room. */
	sonde_lose(LOSS_MAP_FULL);
	mark->class = SOCKET_UNDECIDED;
	mark->inbound = work->transfer.inbound;
	return false;
miss:
	socket_mark_miss(mark, work->transfer.inbound);
	return false;
}

/* Runs the framer. Returns true if the socket was dropped at the start of a turn, which may begin anew. */
__noinline int mysql_follow(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection;
	struct socket_mark *mark;
	struct framer *f;
	bool turn;

	if (!work)
		return false;
	f = &work->framer;
	mark = &work->mark;
	connection = connection_find(&work->socket);
	if (!connection) {
		mark->class = SOCKET_UNSEEN;
		return true;
	}
	if (work->session.ssl && work->session.ssl != connection->session.ssl) {
		if (connection->session.ssl)
			tls_unbind(&connection->session, &work->socket);
		connection->session = work->session;
		tls_bind(&work->session, &work->socket);
	}

	send_held_text(connection, &work->room);

	/* Global functions cannot take a pointer on Linux 5.10, so the framer works on a copy. */
	copy_words(&f->conversation, &connection->conversation, sizeof(f->conversation));
	f->inbound = work->transfer.inbound;
	f->left = 0;
	f->last_segment = false;
	f->sides = mysql_sides;
	f->text_limit = mysql_text_limit;
	f->wants_messages = mysql_wants_messages;
	f->gap = connection->epoch != mysql_epoch ||
		 (connection->sequential && !f->conversation.client &&
		  is_between_packets(&f->conversation.streams[FRAMER_REQUEST]));
	work->cursor = work->transfer;
	work->announced = connection->announced;
	turn = f->conversation.inbound != f->inbound;
	framer_feed(f, slot);
	if (note_statement(connection, &f->conversation) && sonde.tracing) {
		describe_command(&f->conversation, &f->result);
		framer_send_command(slot, MYSQL_STARTED);
	}
	if (connection->number != work->socket.number)
		return false;
	if (!f->gap)
		connection->epoch = mysql_epoch;
	connection->announced = work->announced;
	copy_words(&connection->conversation, &f->conversation, sizeof(f->conversation));

	if (f->verdict == VERDICT_FOLLOW) {
		if (f->conversation.encrypted && !mark->encrypted) {
			mark->encrypted = true;
			connection->tls_started_ns = f->now_ns;
		}
		return false;
	}
	connection_end(work->socket.inode);
	if (f->verdict == VERDICT_FINISHED) {
		mark->class = SOCKET_OTHER;
		return false;
	}
	socket_mark_miss(mark, turn ? !f->inbound : f->inbound);
	return turn && mark->class != SOCKET_OTHER;
}

static __always_inline struct work *claim_work(int *slot)
{
	struct work *work;

	*slot = mysql_work_claim();
	work = mysql_work_at(*slot);
	if (!work)
		mysql_epoch++;
	return work;
}

static __always_inline void take_work(struct work *work, __u32 slot, const struct socket_mark *mark)
{
	work->mark = *mark;
	if ((mark->class != SOCKET_FOLLOWED || mysql_follow(slot)) && mysql_classify(slot))
		mysql_follow(slot);
	if (work->mark.word != mark->word)
		socket_mark_store(&work->socket, &work->mark);
}

/*
 * In a client with a thread for each direction, a reply can be read before its command's write returns. That
 * command is given up, since it would otherwise wait for the next one's reply. Returns whether this is its
 * write.
 */
static __always_inline bool write_was_outrun(struct connection *connection, bool inbound)
{
	const struct framer_conversation *c = &connection->conversation;

	if (inbound) {
		connection->outrun |=
			connection->write_entered_ns && !c->waiting && c->phase == PHASE_COMMANDS;
		return false;
	}
	connection->write_entered_ns = 0;
	if (connection->outrun && c->known)
		sonde_lose(LOSS_UNMATCHED);
	return connection->outrun;
}

static __always_inline void take_plain_bytes(const struct socket_mark *mark, const struct socket_id *id,
					     const struct transfer *transfer)
{
	struct connection *connection = mark->class == SOCKET_FOLLOWED ? connection_find(id) : NULL;
	__u64 entered_ns = 0;
	struct work *work;
	int slot = 0;

	if (connection) {
		struct shortcut_room *room = bpf_map_lookup_elem(&mysql_room, &slot);

		if (mysql_sides & MYSQL_CLIENT) {
			entered_ns = connection->write_entered_ns;
			if (write_was_outrun(connection, transfer->inbound))
				return;
		}
		if (room && take_shortcut(connection, room, transfer, entered_ns))
			return;
	} else if (!socket_mark_is_turn(mark, transfer->inbound)) {
		return;
	}
	work = claim_work(&slot);
	if (!work)
		return;
	work->socket = *id;
	work->transfer = *transfer;
	work->session.ssl = 0;
	work->framer.entered_ns = entered_ns;
	take_work(work, slot, mark);
	mysql_work_release(slot);
}

/* A function of its own, so that its stack does not add to the framer's. */
__noinline int mysql_decrypted_shortcut(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection = work ? connection_find(&work->socket) : NULL;

	return connection && connection->session.ssl == work->session.ssl &&
	       take_shortcut(connection, &work->room, &work->transfer, work->framer.entered_ns);
}

static __always_inline void take_decrypted_bytes(const struct socket_mark *mark, const struct tls_call *call,
						 const struct transfer *transfer)
{
	struct work *work;
	int slot;

	if (!socket_mark_is_turn(mark, transfer->inbound))
		return;
	work = claim_work(&slot);
	if (!work)
		return;
	work->socket = call->socket;
	work->transfer = *transfer;
	work->session = call->session;
	work->framer.entered_ns = call->entered_ns;
	if (!mysql_decrypted_shortcut(slot))
		take_work(work, slot, mark);
	mysql_work_release(slot);
}

/* Encrypted bytes passed outside any probed function. The handshake always does. */
__noinline int mysql_note_unseen(__u64 inode, __u32 number)
{
	struct socket_id id = { .inode = inode, .number = number };
	struct connection *connection = connection_find(&id);
	struct mysql_notice notice;
	__u64 now_ns;

	if (!connection)
		return 0;
	/* It may have been a reply, as when SSL_write has its probes and SSL_read not yet. */
	connection->epoch = 0;
	if (connection->conversation.counted || !connection->conversation.known)
		return 0;
	now_ns = bpf_ktime_get_ns();
	if (now_ns - connection->tls_started_ns < TLS_PATIENCE_NS ||
	    connection->unseen_calls > TLS_PATIENCE_CALLS || connection->unseen_calls++ < TLS_PATIENCE_CALLS)
		return 0;
	__builtin_memset(&notice, 0, sizeof(notice));
	describe(&notice.event, number, &connection->conversation, MYSQL_TLS_UNSEEN, now_ns);
	sonde_identify(&notice.task);
	socket_read_peer(&id, &notice.peer);
	return sonde_submit(&notice, sizeof(notice));
}

__noinline int mysql_note_eof(__u64 inode, __u32 number)
{
	struct socket_id id = { .inode = inode, .number = number };
	struct connection *connection = connection_find(&id);
	struct socket_mark mark = { .number = number, .class = SOCKET_OTHER };

	if (!connection || !socket_peer_is_done(&id))
		return 0;
	/* A client that has shut down its half can still be answered. */
	if (!connection->conversation.client && connection->conversation.waiting)
		return 0;
	socket_mark_store(&id, &mark);
	return connection_end(inode);
}

/*
 * At its exec a server has no libraries yet. It sets its umask soon after, well before its first client. One
 * that goes on to daemonise has another PID by the time it listens.
 */
__noinline int mysql_note_server(void)
{
	struct mysql_notice notice;

	__builtin_memset(&notice, 0, sizeof(notice));
	sonde_identify(&notice.task);
	if (!mysql_is_server_name(notice.task.comm))
		return 0;
	notice.event.time_ns = bpf_ktime_get_ns();
	notice.event.kind = MYSQL_NEW_SERVER;
	notice.event.side = MYSQL_SERVER;
	sonde_submit_urgent(&notice, sizeof(notice));
	return 0;
}

static __always_inline int take_syscall(struct pt_regs *regs, long result, bool typed)
{
	__u32 key = syscall_number(regs);
	struct transfer transfer;
	struct socket_mark mark;
	struct socket_id id;
	bool marked;

	if (result < 0)
		return 0;
	if (key == SYSCALL_UMASK || key == SYSCALL_LISTEN)
		return (mysql_sides & MYSQL_SERVER) && task_is_watched() && mysql_note_server();
	if (!(typed ? socket_identify_typed : socket_identify)(syscall_argument(regs, 0, 0), &id))
		return 0;
	/* Files and other protocols leave before the scope is checked, since that costs more than this. */
	marked = socket_mark_load(&id, &mark);
	if (mark.class == SOCKET_OTHER || !task_is_watched())
		return 0;
	if (!marked)
		recognise(&id, &mark);
	if (!transfer_from_syscall(&transfer, regs, key, result))
		return 0;
	if (!result) {
		if (transfer.inbound && mark.class == SOCKET_FOLLOWED)
			mysql_note_eof(id.inode, id.number);
	} else if (!mark.encrypted) {
		take_plain_bytes(&mark, &id, &transfer);
	} else if (!tls_touch(&id) && mark.class == SOCKET_FOLLOWED) {
		mysql_note_unseen(id.inode, id.number);
	}
	return 0;
}

/* One of these two is loaded. */
SYSCALL_PROGRAM(mysql_syscall)
{
	return take_syscall(regs, result, false);
}

SYSCALL_PROGRAM(mysql_syscall_typed)
{
	return take_syscall(regs, result, true);
}

/*
 * Loaded only for the client side. A write wakes the server, which may take the CPU and answer before the
 * write returns, so a client's clock has to start here.
 */
SEC("tp_btf/sys_enter")
int BPF_PROG(mysql_write_begins, struct pt_regs *regs, long number)
{
	struct connection *connection;
	struct socket_mark mark;
	struct socket_id id;

	if (!syscall_writes(number) || !task_is_watched() ||
	    !socket_identify(syscall_argument(regs, 0, 0), &id))
		return 0;
	if (socket_mark_load(&id, &mark) && (mark.class != SOCKET_FOLLOWED || mark.encrypted))
		return 0;
	connection = connection_find(&id);
	if (connection && connection->conversation.client) {
		connection->write_entered_ns = bpf_ktime_get_ns();
		connection->outrun = false;
	}
	return 0;
}

SEC("uretprobe")
int tls_return(struct pt_regs *regs)
{
	struct transfer transfer;
	struct socket_mark mark;
	struct tls_call call;

	if (!tls_leave(regs, &call, &transfer))
		return 0;
	if (!socket_mark_load(&call.socket, &mark))
		recognise(&call.socket, &mark);
	if (mark.encrypted && mark.class != SOCKET_OTHER)
		take_decrypted_bytes(&mark, &call, &transfer);
	return 0;
}

__noinline int mysql_sweep_one(__u64 inode)
{
	const struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);
	struct socket_id id = { .inode = inode };

	if (!connection)
		return 0;
	id.number = connection->number;
	if (socket_is_open(&id))
		return 1;
	connection_end(inode);
	return 0;
}

/* Never attached: user space runs it on keys of the table. Returns how many of them are still open. */
SEC("raw_tp")
int mysql_sweep(struct bpf_raw_tracepoint_args *context)
{
	int open = 0;

#pragma unroll
	for (int i = 0; i < MYSQL_SWEEP_BATCH; i++)
		open += mysql_sweep_one(context->args[i]);
	return open;
}
