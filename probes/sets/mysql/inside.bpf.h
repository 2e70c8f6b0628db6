/*
 * Reads TLS and compressed connections from inside mysqld and mariadbd, with probes at the entry of the
 * function that runs a command and of the one that sends part of a reply. The socket then only says when a
 * command began to arrive, and when one passed unseen. Plain connections trap here too, and are left to the
 * socket's own hooks.
 *
 * It is blind to a command that the server refuses before running it, such as one that is too large.
 */
#pragma once

#include "probes/sets/mysql/follow.bpf.h"

/* The turns that a login may take, and the sizes of the OK packet that ends it, bare and in a TLS record. */
#define LOGIN_TURNS_MAX 8
#define LOGIN_OK_BYTES_MIN 11
#define LOGIN_OK_BYTES_MAX 128
#define TLS_RECORD_OVERHEAD 22

/* What dispatch_command() was given. */
struct dispatch {
	__u64 text;
	__u32 text_size;
	__u32 statement_id;
	__u8 command;
	bool compressed; /* only then does the buffer keep the header before a command */
};

/* ---- The socket ---- */

static __always_inline void ask_for_probes(struct connection *connection, const struct socket_id *id)
{
	if (connection->inside.asked)
		return;
	connection->inside.asked = true;
	mysql_send_notice(id->inode, MYSQL_WANTS_PROBES, 0);
}

/*
 * The client has had its turn, and no probe saw a command in it. Returns false for a socket that carries some
 * other protocol of the server's.
 */
static __always_inline bool note_unclaimed_turn(struct connection *connection, struct mysql_server *server)
{
	struct inside *inside = &connection->inside;

	if (inside->has_run || (inside->deaf && inside->logged_in)) {
		sonde_lose(LOSS_UNMATCHED);
		return true;
	}
	if (inside->turns < LOGIN_TURNS_MAX) {
		inside->logged_in |= ++inside->turns == LOGIN_TURNS_MAX;
		return true;
	}
	if (!connection->conversation.known)
		return false;
	sonde_lose(LOSS_UNMATCHED);
	sonde_add(&server->contradicted, 1);
	return true;
}

/* Bytes that cannot be read, or need not be, have passed. Returns false if the socket is not MySQL's after
 * all. */
static __always_inline bool inside_hear(struct connection *connection, const struct capture_call *call)
{
	__u32 overhead = connection->conversation.encrypted && !call->session.ssl ? TLS_RECORD_OVERHEAD : 0;
	struct mysql_server *server = server_at(connection->inside.place);
	struct inside *inside = &connection->inside;

	if (call->transfer.inbound) {
		if (inside->hearing)
			return true;
		inside->hearing = true;
		inside->claimed = connection->conversation.waiting;
		inside->deaf = !server->probed;
		inside->heard_ns = bpf_ktime_get_ns();
		if (inside->deaf)
			ask_for_probes(connection, &call->socket);
		return true;
	}
	if (inside->hearing && !inside->claimed && !note_unclaimed_turn(connection, server))
		return false;
	inside->hearing = false;
	inside->logged_in |= call->transfer.bytes >= LOGIN_OK_BYTES_MIN + overhead &&
			     call->transfer.bytes <= LOGIN_OK_BYTES_MAX;
	return true;
}

/* ---- Commands ---- */

static __always_inline bool read_net(__u64 address, struct server_net *net)
{
	return !bpf_probe_read_user(net, sizeof(*net), (const void *)address);
}

/* The command must be in the connection's buffer, which shows that this is its NET. */
static __always_inline bool read_dispatch(struct pt_regs *regs, bool mariadb, const struct server_net *net,
					  struct dispatch *dispatch)
{
	__u64 first = PT_REGS_PARM1(regs), second = PT_REGS_PARM2(regs), third = PT_REGS_PARM3(regs),
	      fourth = PT_REGS_PARM4(regs);
	struct {
		__u64 text;
		__u32 size;
	} data;
	__u8 packet[STATEMENT_HEAD];

	barrier_var(first);
	barrier_var(third);
	*dispatch = (struct dispatch){ third, fourth, .command = mariadb ? first : third,
				       .compressed = net->read_position != net->buffer };
	if (net->read_position < net->buffer || net->read_position > net->buffer_end ||
	    (mariadb && third != net->read_position + 1))
		return false;
	if (!mariadb || mysql_names_statement(dispatch->command)) {
		if (bpf_probe_read_user(packet, sizeof(packet), (const void *)net->read_position) ||
		    packet[0] != dispatch->command)
			return false;
		dispatch->statement_id =
			packet[1] | packet[2] << 8 | packet[3] << 16 | (__u32)packet[4] << 24;
	}
	if (mariadb || !mysql_carries_text(dispatch->command))
		return true;
	if (bpf_probe_read_user(&data, sizeof(data), (const void *)second))
		return false;
	dispatch->text = data.text;
	dispatch->text_size = data.size;
	return true;
}

/* Passes on one piece of the waiting command's text. Returns whether there is more. */
__noinline int mysql_take_piece(__u32 slot, __u64 text, __u32 offset)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection = work ? connection_find(&work->call.socket) : NULL;
	__u32 length, size;

	if (!connection)
		return false;
	length = connection->conversation.request.text_length;
	size = framer_min(length - offset, MYSQL_PIECE_MAX);
	if (framer_read(work->room.bytes, size, text + offset))
		return false;
	send_text(connection, work->room.bytes, offset, size, bpf_ktime_get_ns());
	return offset + size < length;
}

static __always_inline void take_text(struct connection *connection, __u32 slot, __u64 text)
{
	__u32 length = connection->conversation.request.text_length;

	connection->holds = false; /* for user space, which may be looking */
	connection->holds = length && length <= MYSQL_HELD_MAX && !read_held(connection, length, text);
	for (__u32 at = 0; !connection->holds && length && at < MYSQL_TEXT_MAX; at += MYSQL_PIECE_MAX)
		if (!mysql_take_piece(slot, text, at))
			break;
}

/* Starts a command on the socket in work->call, which is read from inside. */
__noinline int mysql_start_command(__u32 slot, __u64 text, __u32 text_size, __u32 command, __u32 statement_id)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection = work ? connection_find(&work->call.socket) : NULL;
	struct framer_conversation *c;
	struct inside *inside;
	bool fresh;

	if (!connection)
		return 0;
	c = &connection->conversation;
	inside = &connection->inside;
	fresh = inside->hearing && !inside->claimed;
	/* MariaDB's thread pool comes here again, on any thread, with a command that waited for its commit.
	 */
	if (c->waiting && !c->replying && answered_command(c) == command && inside->text == text && !fresh) {
		activity_end(&connection->statement);
		return note_statement(connection, work->call.socket.inode, c);
	}
	if (c->waiting)
		framer_count_lost(FRAMER_UNMATCHED, c->waiting);
	inside_reset(c);
	inside_command(c, command, statement_id, text_size, mysql_text_limit,
		       fresh ? inside->heard_ns : bpf_ktime_get_ns());
	inside->claimed = inside->has_run = true;
	inside->logging_in = c->names = 0;
	inside->text = text;
	if (!c->counted) {
		c->counted = true;
		mysql_send_notice(work->call.socket.inode, MYSQL_DECODED, 0);
	}
	if (!connection->named)
		mysql_name_session(work->call.socket.inode, work->thd);
	note_exchange(connection, work->call.socket.inode);
	take_text(connection, slot, text);
	if (command_has_reply(command) &&
	    !(note_statement(connection, work->call.socket.inode, c) && starts_are_wanted()))
		return 0;
	send_unanswered(connection, &work->room.command,
			command_has_reply(command) ? MYSQL_STARTED : MYSQL_COMMAND);
	if (!command_has_reply(command))
		inside_reset(c);
	if (command == COM_QUIT) {
		connection_end(work->call.socket.inode, 0);
		capture_finish(&work->call);
		socket_mark_store(&work->call.socket, &work->call.mark);
	}
	return 0;
}

/* Returns whether the socket in work->call, whose mark is loaded, is now read from inside. */
__noinline int mysql_adopt(__u32 slot, __u32 place, int compressed)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection;

	if (!work)
		return false;
	connection = connection_find(&work->call.socket);
	if (!compressed && !(connection ? connection->conversation.encrypted : work->call.mark.encrypted))
		return false;
	if (!connection && !mysql_begin(slot, true)) {
		sonde_lose(LOSS_MAP_FULL);
		return false;
	}
	connection = connection_find(&work->call.socket);
	if (connection)
		connection_go_inside(connection, place);
	capture_reconsider(&work->call.socket);
	return connection != NULL;
}

SEC("uprobe")
int mysql_command(struct pt_regs *regs)
{
	__u64 first = PT_REGS_PARM1(regs), second = PT_REGS_PARM2(regs), thd;
	const __u32 *place = sonde_in_scope() ? current_server_place() : NULL;
	const struct connection *connection;
	struct mysql_server *server;
	struct dispatch dispatch;
	struct server_net net;
	struct socket_id id;
	struct work *work;
	bool mariadb;
	int slot;

	sonde_keep_task_stack(regs);
	if (!place)
		return 0;
	server = server_at(*place);
	mariadb = server->flavour == FLAVOUR_MARIADB;
	barrier_var(first);
	barrier_var(second);
	thd = mariadb ? second : first;
	if (!read_net(thd + server->net_offset, &net))
		goto contradicted;
	if (!net.vio) /* a plugin's own session */
		return 0;
	if (!read_dispatch(regs, mariadb, &net, &dispatch) || !socket_identify(net.fd, &id))
		goto contradicted;
	if (!server->confirmed)
		server->confirmed = true;
	connection = connection_find(&id);
	if (connection && !connection->conversation.inside && !connection->conversation.encrypted &&
	    !dispatch.compressed)
		return 0;

	work = claim_work(&slot);
	if (!work)
		return 0;
	work->call.socket = id;
	work->thd = thd;
	if (!connection || !connection->conversation.inside)
		socket_mark_load(&id, &work->call.mark);
	if ((connection && connection->conversation.inside) || mysql_adopt(slot, *place, dispatch.compressed))
		mysql_start_command(slot, dispatch.text, dispatch.text_size, dispatch.command,
				    dispatch.statement_id);
	mysql_work_release(slot);
	return 0;
contradicted:
	sonde_add(&server->contradicted, 1);
	return 0;
}

/* ---- Replies ---- */

/* Looks for the verdict in what the server sends during a login. One short packet may come before it. */
__noinline int mysql_hear_login(__u64 inode, __u64 bytes, __u64 size)
{
	struct connection *connection = bpf_map_lookup_elem(&mysql_connections, &inode);
	__u8 head[MYSQL_HEADER_SIZE + MYSQL_ERR_CODE_END];
	__u64 at = 0;

	for (int i = 0; i < 2 && connection && at + sizeof(head) <= size; i++) {
		if (bpf_probe_read_user(head, sizeof(head), (const void *)(bytes + at)))
			break;
		if (head[4] == MYSQL_OK || head[4] == MYSQL_ERR) {
			connection->inside.logging_in = false;
			connection->inside.logged_in = head[4] == MYSQL_OK;
			mysql_send_notice(inode, MYSQL_LOGIN,
					  head[4] == MYSQL_OK ? LOGIN_OK : head[5] | head[6] << 8);
			if (head[4] == MYSQL_OK)
				mysql_send_names(inode, connection->conversation.names);
			break;
		}
		at += MYSQL_HEADER_SIZE + (head[0] | head[1] << 8 | head[2] << 16);
	}
	return 0;
}

SEC("uprobe")
int BPF_KPROBE(mysql_reply, const struct server_net *net, __u64 bytes, __u64 size)
{
	struct connection *connection;
	struct socket_id id;
	struct work *work;
	int fd, slot;

	sonde_keep_task_stack(ctx);
	if (!sonde_in_scope() || bpf_probe_read_user(&fd, sizeof(fd), &net->fd) || !socket_identify(fd, &id))
		return 0;
	connection = connection_find(&id);
	if (!connection || !connection->conversation.inside)
		return 0;
	if (connection->inside.logging_in)
		return mysql_hear_login(id.inode, bytes, size);
	if (!connection->conversation.waiting)
		return 0;
	work = claim_work(&slot);
	if (!work)
		return 0;
	work->call.socket = id;
	work->call.mark =
		(struct socket_mark){ .number = id.number, .class = SOCKET_FOLLOWED, .encrypted = true };
	work->call.session.ssl = work->call.entered_ns = work->framer.entered_ns = 0;
	transfer_from_buffer(&work->call.transfer, bytes, size, false);
	/* The server has read the file that it asked for, if it asked for one. */
	if (connection->conversation.expect == EXPECT_UPLOAD)
		connection->conversation.expect = EXPECT_RESULT;
	if (!mysql_shortcut(slot)) {
		mysql_follow(slot);
		if (work->call.mark.class == SOCKET_OTHER)
			socket_mark_store(&id, &work->call.mark);
	}
	mysql_work_release(slot);
	return 0;
}
