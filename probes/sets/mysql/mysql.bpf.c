/*
 * Follows the MySQL connections that the capture of sockets finds, and sends each command's text and outcome.
 * Rows, bound parameters and credentials are never sent.
 *
 * It is blind to compressed connections, and to what probes/sockets cannot see.
 */
#include "probes/sets/mysql/shortcuts.bpf.h"

/* An encrypted connection counts as undecoded after this long, and this many calls, with no plain text. */
#define TLS_PATIENCE_NS 2000000000ULL
#define TLS_PATIENCE_CALLS 4

static __always_inline bool mysql_knows(struct capture_call *call)
{
	const struct connection *connection = connection_find(&call->socket);

	if (connection)
		call->mark.encrypted = connection->conversation.encrypted;
	return connection;
}

static __always_inline bool mysql_may_begin(const struct capture_call *call)
{
	return framer_may_begin(call->opening, call->opening_size);
}

/* For a socket that was let go of at the start of a turn. Returns whether MySQL could begin with that turn.
 */
__noinline int mysql_reconsider(__u32 slot)
{
	struct work *work = mysql_work_at(slot);

	if (!work || !capture_read_opening(&work->call))
		return false;
	if (mysql_may_begin(&work->call))
		return true;
	capture_give_back(&work->call);
	return false;
}

/* Makes an entry for the socket. */
__noinline int mysql_begin(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	struct capture_call *call;

	if (!work)
		return false;
	call = &work->call;
	/* Its inode may have been that of a connection whose end went unseen. */
	connection_end(call->socket.inode);
	__builtin_memset(&work->fresh, 0, sizeof(work->fresh));
	work->fresh.number = call->socket.number;
	work->fresh.epoch = mysql_epoch;
	sonde_current_comm(work->fresh.held); /* as scratch space */
	work->fresh.sequential = mysql_is_server_name(work->fresh.held);
	framer_begin(&work->fresh.conversation, call->transfer.inbound, call->mark.encrypted);
	if (!bpf_map_update_elem(&mysql_connections, &call->socket.inode, &work->fresh, BPF_ANY)) {
		capture_follow(call);
		return true;
	}
	sonde_lose(LOSS_MAP_FULL);
	capture_defer(call);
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
	mark = &work->call.mark;
	connection = connection_find(&work->call.socket);
	if (!connection) {
		mark->class = SOCKET_UNSEEN;
		return true;
	}
	if (work->call.session.ssl)
		tls_bind(&connection->session, &work->call);
	send_held_text(connection, &work->room);

	/* Global functions cannot take a pointer on Linux 5.10, so the framer works on a copy. */
	copy_words(&f->conversation, &connection->conversation, sizeof(f->conversation));
	f->inbound = work->call.transfer.inbound;
	f->left = 0;
	f->last_segment = false;
	f->sides = mysql_sides;
	f->text_limit = mysql_text_limit;
	f->wants_messages = mysql_wants_messages;
	f->gap = connection->epoch != mysql_epoch ||
		 (connection->sequential && !f->conversation.client &&
		  is_between_packets(&f->conversation.streams[FRAMER_REQUEST]));
	work->cursor = work->call.transfer;
	work->announced = connection->announced;
	turn = f->conversation.inbound != f->inbound;
	framer_feed(f, slot);
	if (note_statement(connection, &f->conversation) && mysql_announces_starts) {
		describe_command(&f->conversation, &f->result);
		framer_send_command(slot, MYSQL_STARTED);
	}
	if (connection->number != work->call.socket.number)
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
	connection_end(work->call.socket.inode);
	if (f->verdict == VERDICT_FINISHED) {
		capture_finish(&work->call);
		return false;
	}
	if (!turn) {
		capture_give_back(&work->call);
		return false;
	}
	socket_mark_miss(mark, !f->inbound);
	return mark->class != SOCKET_OTHER;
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

/* Runs the call in `work` through the framer, and brings the mark in `call` up to date. */
static __always_inline void take_work(struct work *work, __u32 slot, struct capture_call *call)
{
	bool is_new = call->mark.class != SOCKET_FOLLOWED;

	if ((is_new || (mysql_follow(slot) && mysql_reconsider(slot))) && mysql_begin(slot))
		mysql_follow(slot);
	call->mark = work->call.mark;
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

static __always_inline void take_plain_bytes(struct capture_call *call)
{
	struct connection *connection =
		call->mark.class == SOCKET_FOLLOWED ? connection_find(&call->socket) : NULL;
	__u64 entered_ns = 0;
	struct work *work;
	int slot = 0;

	if (connection) {
		struct shortcut_room *room = bpf_map_lookup_elem(&mysql_room, &slot);

		if (mysql_sides & MYSQL_CLIENT) {
			entered_ns = connection->write_entered_ns;
			if (write_was_outrun(connection, call->transfer.inbound))
				return;
		}
		if (room && take_shortcut(connection, room, &call->transfer, entered_ns))
			return;
	}
	work = claim_work(&slot);
	if (!work)
		return;
	copy_words(&work->call, call, sizeof(*call));
	work->framer.entered_ns = entered_ns;
	take_work(work, slot, call);
	mysql_work_release(slot);
}

/* A function of its own, so that its stack does not add to the framer's. */
__noinline int mysql_decrypted_shortcut(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection = work ? connection_find(&work->call.socket) : NULL;

	if (!connection)
		return false;
	tls_bind(&connection->session, &work->call);
	return take_shortcut(connection, &work->room, &work->call.transfer, work->call.entered_ns);
}

static __always_inline void mysql_take_decrypted(struct capture_call *call)
{
	int slot;
	struct work *work = claim_work(&slot);

	if (!work)
		return;
	copy_words(&work->call, call, sizeof(*call));
	work->framer.entered_ns = call->entered_ns;
	if (!mysql_decrypted_shortcut(slot))
		take_work(work, slot, call);
	mysql_work_release(slot);
}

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

/* Returns whether the connection is over. */
__noinline int mysql_note_end(__u64 inode, __u32 number, int broken)
{
	struct socket_id id = { .inode = inode, .number = number };
	struct connection *connection = connection_find(&id);

	if (!connection)
		return false;
	/* A client that has shut down its half can still be answered. */
	if (!broken && (!socket_peer_is_done(&id) ||
			(!connection->conversation.client && connection->conversation.waiting)))
		return false;
	connection_end(inode);
	return true;
}

static __always_inline void mysql_take(struct capture_call *call)
{
	if (call->kind == CAPTURE_BYTES)
		take_plain_bytes(call);
	else if (call->kind == CAPTURE_CIPHERTEXT)
		mysql_note_unseen(call->socket.inode, call->socket.number);
	else if (mysql_note_end(call->socket.inode, call->socket.number, call->kind == CAPTURE_BROKEN))
		capture_finish(call);
}

static __always_inline void mysql_write_begins(const struct capture_call *call)
{
	struct connection *connection = connection_find(&call->socket);

	if (connection && connection->conversation.client) {
		connection->write_entered_ns = bpf_ktime_get_ns();
		connection->outrun = false;
	}
}

CAPTURE_PROTOCOL(mysql)
CAPTURE_SWEEP(mysql, mysql_connections, connection_end)
