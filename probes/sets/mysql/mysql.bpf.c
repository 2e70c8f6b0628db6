/*
 * Follows the MySQL connections that the capture of sockets finds, and sends each command's text and outcome.
 * Rows, bound parameters and credentials are never sent.
 *
 * It is blind to what probes/sockets cannot see, unless inside.bpf.h can: so to a client's compressed
 * connections.
 */
#include "probes/sets/mysql/inside.bpf.h"

/* An encrypted connection counts as undecoded after this long, and this many calls, with no plain text. */
#define TLS_PATIENCE_NS 2000000000ULL
#define TLS_PATIENCE_CALLS 4
/* The commands in one call that are counted as lost when there is no room for its connection. */
#define UNFOLLOWED_COMMANDS_MAX 1024

static __always_inline bool mysql_knows(struct capture_call *call)
{
	const struct connection *connection = connection_find(&call->socket);

	if (connection)
		call->mark.encrypted = connection->conversation.encrypted || connection->conversation.inside;
	return connection;
}

/* An encrypted socket that a server has accepted may be a connection that is older than sonde. */
static __always_inline bool mysql_may_begin(const struct capture_call *call)
{
	if (call->kind == CAPTURE_CIPHERTEXT)
		return current_server_place() && socket_may_be_accepted(&call->socket);
	return framer_may_begin(call->opening, call->opening_size);
}

/* For a socket that was let go of at the start of a turn. Returns whether MySQL could begin with that turn.
 */
__noinline int mysql_reconsider(__u32 slot)
{
	struct work *work = mysql_work_at(slot);

	if (!work || !capture_read_opening(&work->call) || work->call.kind != CAPTURE_BYTES)
		return false;
	if (framer_may_begin(work->call.opening, work->call.opening_size))
		return true;
	capture_give_back(&work->call);
	return false;
}

/* The size of the command that starts with these bytes, or 0. */
__noinline int mysql_command_size(__u64 address, __u32 left)
{
	__u8 bytes[FRAMER_OPENING];
	__u32 size;

	if (left < sizeof(bytes) || bpf_probe_read_user(bytes, sizeof(bytes), (const void *)address))
		return 0;
	size = bytes[0] | bytes[1] << 8 | bytes[2] << 16;
	return size && !bytes[3] && command_is_known(bytes[4]) ? MYSQL_HEADER_SIZE + size : 0;
}

/* Counts the commands in a call on a connection that there is no room for. A server reads a header by itself.
 */
__noinline int mysql_count_unfollowed(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	struct transfer *transfer;

	if (!work || !(mysql_sides & (work->call.transfer.inbound ? MYSQL_SERVER : MYSQL_CLIENT)))
		return 0;
	transfer = &work->call.transfer;
	if (transfer->form != TRANSFER_BUFFER || transfer->bytes == MYSQL_HEADER_SIZE) {
		if (work->call.opening_size == MYSQL_HEADER_SIZE || command_is_known(work->call.opening[4]))
			sonde_lose(LOSS_MAP_FULL);
		return 0;
	}
	for (int i = 0; i < UNFOLLOWED_COMMANDS_MAX; i++) {
		__u32 size = mysql_command_size(transfer->at, transfer->bytes);

		if (!size)
			break;
		sonde_lose(LOSS_MAP_FULL);
		transfer->at += size;
		transfer->bytes -= framer_min(size, transfer->bytes);
	}
	return 0;
}

/* Runs the call in `work` through the framer, and brings the mark in `call` up to date. */
static __always_inline void take_work(struct work *work, __u32 slot, struct capture_call *call)
{
	if (call->mark.class != SOCKET_FOLLOWED || (mysql_follow(slot) && mysql_reconsider(slot))) {
		if (mysql_begin(slot, call->transfer.inbound)) {
			capture_follow(&work->call);
			mysql_follow(slot);
		} else {
			capture_defer(&work->call);
			mysql_count_unfollowed(slot);
		}
	}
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

	if (connection && !call->transfer.inbound && is_redundant(connection)) {
		connection_end(call->socket.inode, 0);
		capture_finish(call);
		return;
	}
	if (connection) {
		struct shortcut_room *room = bpf_map_lookup_elem(&mysql_room, &slot);

		if (mysql_sides & MYSQL_CLIENT) {
			entered_ns = connection->write_entered_ns;
			if (write_was_outrun(connection, call->transfer.inbound))
				return;
		}
		if (room && take_shortcut(connection, room, call, entered_ns))
			return;
	}
	work = claim_work(&slot);
	if (!work)
		return;
	sonde_copy_words(&work->call, call, sizeof(*call));
	work->framer.entered_ns = entered_ns;
	take_work(work, slot, call);
	mysql_work_release(slot);
}

/* Returns whether the connection is read from inside, so that its bytes are of no further use. */
static __always_inline bool take_inside(struct connection *connection, struct capture_call *call)
{
	if (!connection->conversation.inside)
		return false;
	if (!server_at(connection->inside.place)->inside) {
		connection_leave_inside(connection);
		connection->conversation.phase = PHASE_SEEKING;
		connection->conversation.proven = connection->conversation.waiting = 0;
		connection->conversation.inbound = false;
		return false;
	}
	if (!inside_hear(connection, call)) {
		connection_end(call->socket.inode, 0);
		capture_finish(call);
	}
	return true;
}

static __always_inline void mysql_take_decrypted(struct capture_call *call)
{
	struct connection *connection = connection_find(&call->socket);
	struct work *work;
	int slot;

	if (connection && take_inside(connection, call))
		return;
	work = claim_work(&slot);
	if (!work)
		return;
	sonde_copy_words(&work->call, call, sizeof(*call));
	work->framer.entered_ns = call->entered_ns;
	if (!mysql_shortcut(slot))
		take_work(work, slot, call);
	mysql_work_release(slot);
}

/* Takes up an encrypted socket of a server's. Its first command, if it has any, will show that it is MySQL.
 */
static __always_inline struct connection *begin_inside(struct capture_call *call)
{
	const __u32 *place = current_server_place();
	struct connection *connection = NULL;
	struct work *work;
	int slot;

	work = place ? claim_work(&slot) : NULL;
	if (!work)
		return NULL;
	sonde_copy_words(&work->call, call, sizeof(*call));
	if (mysql_begin(slot, true))
		connection = connection_find(&call->socket);
	mysql_work_release(slot);
	if (!connection)
		return NULL;
	connection_go_inside(connection, *place);
	connection->inside.logged_in = true;
	capture_follow(call);
	return connection;
}

static __always_inline void take_ciphertext(struct capture_call *call)
{
	struct connection *connection =
		call->mark.class == SOCKET_FOLLOWED ? connection_find(&call->socket) : begin_inside(call);

	if (!connection || take_inside(connection, call))
		return;
	/* It may have been a reply, as when SSL_write has its probes and SSL_read not yet. */
	connection->epoch = 0;
	if (connection->conversation.counted || !connection->conversation.known ||
	    bpf_ktime_get_ns() - connection->tls_started_ns < TLS_PATIENCE_NS)
		return;
	if (connection->unseen_calls <= TLS_PATIENCE_CALLS &&
	    connection->unseen_calls++ == TLS_PATIENCE_CALLS)
		mysql_send_notice(call->socket.inode, MYSQL_TLS_UNSEEN, 0);
}

/* A server may well work on at a command whose client has gone. That is over when it closes the socket. */
static __always_inline void take_end(struct capture_call *call)
{
	struct connection *connection = connection_find(&call->socket);
	__u64 now_ns = bpf_ktime_get_ns();

	if (!connection || (call->kind == CAPTURE_EOF && !socket_peer_is_done(&call->socket)))
		return;
	if (call->kind == CAPTURE_BROKEN)
		connection->broken_ns = now_ns;
	if (call->kind != CAPTURE_CLOSED && !connection->conversation.client &&
	    connection->conversation.waiting)
		return;
	connection_end(call->socket.inode, now_ns);
	capture_finish(call);
}

static __always_inline void mysql_take(struct capture_call *call)
{
	if (call->kind == CAPTURE_BYTES)
		take_plain_bytes(call);
	else if (call->kind == CAPTURE_CIPHERTEXT)
		take_ciphertext(call);
	else
		take_end(call);
}

static __always_inline void mysql_write_begins(const struct capture_call *call)
{
	struct connection *connection = connection_find(&call->socket);

	if (connection && connection->conversation.client) {
		connection->write_entered_ns = bpf_ktime_get_ns();
		connection->outrun = false;
	}
}

static __always_inline void end_unseen(__u64 inode)
{
	connection_end(inode, 0);
}

CAPTURE_PROTOCOL(mysql)
CAPTURE_SWEEP(mysql, mysql_connections, end_unseen)
