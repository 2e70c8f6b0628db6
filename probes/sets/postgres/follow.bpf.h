/* Taking a socket up, and running its bytes through the framer. */
#pragma once

#include "probes/sets/postgres/waits.bpf.h"

/* The work that a call goes through, or NULL. Then its connection has a gap. */
static __always_inline struct work *claim_work(const struct socket_id *id, int *slot)
{
	struct connection *connection;
	struct work *work;

	*slot = postgres_work_claim();
	work = postgres_work_at(*slot);
	if (work) {
		work->socket = *id;
		work->entered_ns = 0;
		return work;
	}
	connection = connection_at(id);
	if (connection) {
		connection->gap |= GAP_FRAMING | GAP_PARSE;
		framer_seek_anew(&connection->conversation, true);
	}
	return NULL;
}

/* Makes an entry for the work's socket. False if there is no room. */
__noinline int postgres_begin(__u32 slot, int client)
{
	struct work *work = postgres_work_at(slot);
	union framer_shared *shared;

	if (!work)
		return false;
	/* Its inode may have been that of a connection whose end went unseen. */
	postgres_end(work->socket.inode, 0);
	__builtin_memset(&work->fresh, 0, sizeof(work->fresh));
	work->fresh.number = work->socket.number;
	work->fresh.process = bpf_get_current_pid_tgid() >> 32;
	shared = &work->fresh.conversation.shared;
	shared->client = client;
	shared->encrypted = work->mark.encrypted;
	shared->known = shared->sure = !client && is_backend() && socket_may_be_accepted(&work->socket);
	return !bpf_map_update_elem(&postgres_connections, &work->socket.inode, &work->fresh, BPF_ANY);
}

/*
 * A server holds its replies back until a Sync, so nothing shows which statement of a pipeline it is at. Its
 * activity lasts from the read that brings work to the write that ends it.
 */
__noinline int postgres_note_work(__u32 slot)
{
	struct work *work = postgres_work_at(slot);
	struct connection *connection = work ? connection_at(&work->socket) : NULL;
	struct framer *f;

	if (!connection)
		return 0;
	f = &work->framer;
	if (f->ends_work && connection->statement.id) {
		f->out.ended = connection->statement.id;
		activity_finish_at(&connection->statement, f->out.start_ns, &f->out.time);
		f->brings_work = f->conversation.shared.waiting;
	}
	if (!f->brings_work || connection->statement.id)
		return 0;
	connection->serial = connection->serial + 1 ?: 1;
	if (activity_switch(&connection->statement, postgres_activity(connection->number, connection->serial),
			    f->conversation.shared.sure ? work->socket.inode : 0, f->out.start_ns))
		f->out.began = connection->serial;
	return 0;
}

/* For a call with requests. Returns true for a client that is followed only for links, if its server is too.
 */
__noinline int postgres_note_exchange(__u32 slot)
{
	struct work *work = postgres_work_at(slot);
	struct connection *connection = work ? connection_at(&work->socket) : NULL;
	union framer_shared shared;

	if (!connection)
		return false;
	shared = connection->conversation.shared;
	if (!postgres_clients && shared.client && shared.counted && !shared.waiting &&
	    (!links_are_on() || link_mark_find(connection->token, LINK_DATABASE)))
		return true;
	connection->token = links_are_on() ? token_of_command(&work->socket, shared.client, shared.sure) : 0;
	return false;
}

/* Runs the work's call through the framer. Returns its verdict. */
__noinline int postgres_follow(__u32 slot)
{
	struct work *work = postgres_work_at(slot);
	struct connection *connection = work ? connection_at(&work->socket) : NULL;
	struct framer_conversation *c;
	struct framer *f;
	__u64 shared;

	if (!connection)
		return VERDICT_FOREIGN;
	f = &work->framer;
	c = &f->conversation;
	sonde_copy_words(c, &connection->conversation, sizeof(*c));
	shared = c->shared.word;
	__builtin_memset(&f->address, 0, offsetof(struct framer, window) - offsetof(struct framer, address));
	f->text_limit = postgres_text_limit;
	f->wants_messages = postgres_wants_messages;
	f->is_reply = work->cursor.inbound == c->shared.client;
	if (!f->is_reply && (connection->token || links_are_on()) && postgres_note_exchange(slot)) {
		postgres_end(work->socket.inode, 0);
		return VERDICT_FINISHED;
	}
	f->out.start_ns = (c->shared.client ? work->entered_ns : 0) ?: bpf_ktime_get_ns();
	f->out.size = f->out.first_at = f->out.ended = f->out.began = 0;
	framer_feed(f, slot);
	if (connection->number != work->socket.number)
		return VERDICT_FOLLOW;

	if (c->shared.word != shared || f->gap)
		sonde_copy_words(&connection->conversation, c, sizeof(*c));
	else if (f->is_reply)
		sonde_copy_words(&connection->conversation.replies, &c->replies, sizeof(c->replies));
	else
		sonde_copy_words(&connection->conversation.requests, &c->requests, sizeof(c->requests));
	if (postgres_servers && (f->brings_work || f->ends_work))
		postgres_note_work(slot);
	if (f->verdict != VERDICT_FOREIGN && (f->out.size || f->out.ended))
		framer_send(slot);
	connection->gap |= f->gap;
	if (c->shared.encrypted && !work->mark.encrypted) {
		work->mark.encrypted = true;
		connection->tls_started_ns = f->out.start_ns;
	}
	if (f->verdict != VERDICT_FOLLOW)
		postgres_end(work->socket.inode, bpf_ktime_get_ns());
	return f->verdict;
}
