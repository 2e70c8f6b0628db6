/* Taking a socket up, and running its bytes through the framer. */
#pragma once

#include "probes/sets/mysql/shortcuts.bpf.h"

static __always_inline struct work *claim_work(int *slot)
{
	struct work *work;

	*slot = mysql_work_claim();
	work = mysql_work_at(*slot);
	if (!work)
		mysql_epoch++;
	return work;
}

/* Makes an entry for the socket in work->call, whose first bytes go in or out. False if there is no room. */
__noinline int mysql_begin(__u32 slot, int inbound)
{
	struct work *work = mysql_work_at(slot);
	struct capture_call *call;

	if (!work)
		return false;
	call = &work->call;
	/* Its inode may have been that of a connection whose end went unseen. */
	connection_end(call->socket.inode, 0);
	__builtin_memset(&work->fresh, 0, sizeof(work->fresh));
	work->fresh.number = call->socket.number;
	work->fresh.epoch = mysql_epoch;
	work->fresh.process = bpf_get_current_pid_tgid() >> 32;
	sonde_current_comm(work->fresh.held); /* as scratch space */
	work->fresh.sequential = mysql_is_server_name(work->fresh.held);
	framer_begin(&work->fresh.conversation, inbound, call->mark.encrypted);
	return !bpf_map_update_elem(&mysql_connections, &call->socket.inode, &work->fresh, BPF_ANY);
}

/* A function of its own, so that its stack does not add to the framer's. Returns whether the call is dealt
 * with. */
__noinline int mysql_shortcut(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection = work ? connection_find(&work->call.socket) : NULL;

	if (!connection)
		return false;
	if (work->call.session.ssl)
		tls_bind(&connection->session, &work->call);
	return take_shortcut(connection, &work->room, &work->call, work->call.entered_ns);
}

/* The framer has found that the connection in work->call can be read only from inside its server. */
__noinline int mysql_go_inside(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection = work ? connection_find(&work->call.socket) : NULL;
	const __u32 *place = current_server_place();
	struct framer_conversation *c;
	bool at_login;

	if (!connection || !place)
		return false;
	c = &connection->conversation;
	at_login = c->phase == PHASE_HELLO;
	connection_go_inside(connection, *place);
	/* Or else this was a compressed command, which the server is about to run. */
	connection->inside.hearing = connection->inside.logged_in = !at_login;
	connection->inside.deaf = connection->inside.asked = !server_at(*place)->probed;
	connection->inside.heard_ns = bpf_ktime_get_ns();
	c->known = c->counted = work->call.mark.encrypted = true;
	connection->inside.logging_in = at_login;
	mysql_send_notice(work->call.socket.inode, MYSQL_DECODED, 0);
	if (connection->inside.asked)
		mysql_send_notice(work->call.socket.inode, MYSQL_WANTS_PROBES, 0);
	else if (at_login)
		mysql_send_notice(work->call.socket.inode, MYSQL_LOGIN, LOGIN_BEGUN);
	return true;
}

/* Acts on what the framer has left of the connection in work->call. */
__noinline int mysql_take_stock(__u32 slot)
{
	struct work *work = mysql_work_at(slot);
	struct connection *connection = work ? connection_find(&work->call.socket) : NULL;
	struct framer_conversation *c;

	if (!connection)
		return 0;
	c = &connection->conversation;
	if (work->framer.has_names)
		sonde_copy_words(connection->held, work->framer.names, sizeof(connection->held));
	if (work->framer.direction == FRAMER_REQUEST && c->waiting)
		note_exchange(connection, work->call.socket.inode);
	if (work->finished)
		note_session_change(connection, work->call.socket.inode, &work->framer.result);
	/* The server's word spares a connection that is older than sonde the wait for a first reply. */
	if (c->waiting && !connection->named && mysql_name_session(work->call.socket.inode, 0) &&
	    !c->counted) {
		c->known = c->proven = c->counted = true;
		mysql_send_notice(work->call.socket.inode, MYSQL_DECODED, 0);
	}
	if (note_statement(connection, work->call.socket.inode, c) && starts_are_wanted())
		send_unanswered(connection, &work->room.command, MYSQL_STARTED);
	return 0;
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
	sonde_copy_words(&f->conversation, &connection->conversation, sizeof(f->conversation));
	f->inbound = work->call.transfer.inbound;
	f->left = 0;
	f->last_segment = false;
	f->sides = mysql_sides | (f->conversation.counted || link_current_is_backend() ? MYSQL_CLIENT : 0);
	f->text_limit = mysql_text_limit;
	f->wants_messages = mysql_wants_messages;
	f->gap = connection->epoch != mysql_epoch ||
		 (connection->sequential && !f->conversation.client &&
		  is_between_packets(&f->conversation.streams[FRAMER_REQUEST]));
	work->cursor = work->call.transfer;
	work->announced = connection->announced;
	work->goes_inside = work->finished = false;
	turn = f->conversation.inbound != f->inbound;
	framer_feed(f, slot);
	if (connection->number != work->call.socket.number)
		return false;
	if (!f->gap)
		connection->epoch = mysql_epoch;
	connection->announced |= work->announced;
	sonde_copy_words(&connection->conversation, &f->conversation, sizeof(f->conversation));
	mysql_take_stock(slot);

	if (work->goes_inside && mysql_go_inside(slot))
		return false;
	if (f->verdict == VERDICT_FOLLOW) {
		if (f->conversation.encrypted && !mark->encrypted) {
			mark->encrypted = true;
			connection->tls_started_ns = f->now_ns;
		}
		return false;
	}
	connection_end(work->call.socket.inode, bpf_ktime_get_ns());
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
