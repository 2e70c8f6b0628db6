/*
 * Follows the PostgreSQL connections that the capture of sockets finds, and sends a transcript of each. Rows,
 * bound values and credentials are never sent.
 *
 * It is blind to what probes/sockets cannot see, unless inside.bpf.h can, and to GSSAPI's encryption.
 */
#include "probes/sets/postgres/inside.bpf.h"

/* An encrypted connection counts as undecoded after this long, and this many calls, with no plain text. */
#define TLS_PATIENCE_NS 2000000000ULL
#define TLS_PATIENCE_CALLS 8

static __always_inline bool postgres_knows(struct capture_call *call)
{
	const struct connection *connection = connection_at(&call->socket);

	if (!connection)
		return false;
	call->mark.encrypted = connection->conversation.shared.encrypted;
	return true;
}

/* A backend's encrypted socket is a connection that is older than sonde, or one that began with TLS. */
static __always_inline bool postgres_may_begin(const struct capture_call *call)
{
	if (call->kind == CAPTURE_CIPHERTEXT)
		return postgres_servers && is_backend() && socket_may_be_accepted(&call->socket);
	return (call->transfer.inbound ? postgres_servers : postgres_clients || link_current_is_backend()) &&
	       framer_may_begin(call->opening, call->opening_size);
}

static __always_inline void take_bytes(struct capture_call *call, __u64 entered_ns)
{
	int slot, verdict = VERDICT_FOLLOW;
	struct work *work = claim_work(&call->socket, &slot);

	if (!work)
		return;
	work->mark = call->mark;
	work->cursor = call->transfer;
	work->entered_ns = entered_ns;
	if (call->mark.class == SOCKET_FOLLOWED || postgres_begin(slot, !call->transfer.inbound)) {
		verdict = postgres_follow(slot);
		call->mark = work->mark;
		capture_follow(call);
	} else {
		capture_defer(call);
		sonde_lose(LOSS_MAP_FULL);
	}
	postgres_work_release(slot);
	if (verdict == VERDICT_FINISHED)
		capture_finish(call);
	else if (verdict == VERDICT_FOREIGN)
		capture_give_back(call);
}

static __always_inline void postgres_take_decrypted(struct capture_call *call)
{
	struct connection *connection;

	take_bytes(call, call->entered_ns);
	connection = connection_at(&call->socket);
	if (!connection)
		return;
	connection->by_library = true;
	tls_bind(&connection->session, call);
}

/* Sends a notice about a connection that is not in the framer. With `begins`, it makes its entry first. */
static __always_inline void tell(struct capture_call *call, enum postgres_event_kind kind, bool begins)
{
	int slot;
	struct work *work = claim_work(&call->socket, &slot);
	struct connection *connection;

	if (!work)
		return;
	work->mark = call->mark;
	if (begins && !postgres_begin(slot, false))
		sonde_lose(LOSS_MAP_FULL);
	connection = connection_at(&call->socket);
	if (connection) {
		capture_follow(call);
		connection->tls_started_ns = bpf_ktime_get_ns();
		work->framer.conversation.shared = connection->conversation.shared;
		framer_send_notice(slot, kind);
	}
	postgres_work_release(slot);
}

static __always_inline void take_ciphertext(struct capture_call *call)
{
	struct connection *connection;

	if (call->mark.class != SOCKET_FOLLOWED)
		tell(call, POSTGRES_TLS_STARTED, true);
	connection = connection_at(&call->socket);
	if (!connection)
		return;
	if (connection->conversation.shared.sure)
		note_backend(&call->socket);
	/* It may have been a reply, as when SSL_write has its probes and SSL_read not yet. */
	if (connection->by_library) {
		connection->by_library = false;
		connection->gap |= GAP_FRAMING;
		framer_seek_anew(&connection->conversation, false);
	}
	if (!connection->conversation.shared.counted && connection->unseen_calls <= TLS_PATIENCE_CALLS &&
	    bpf_ktime_get_ns() - connection->tls_started_ns >= TLS_PATIENCE_NS &&
	    connection->unseen_calls++ == TLS_PATIENCE_CALLS)
		tell(call, POSTGRES_UNREADABLE, false);
}

static __always_inline void postgres_take(struct capture_call *call)
{
	struct connection *connection;
	__u64 entered_ns = 0;

	if (call->kind == CAPTURE_CIPHERTEXT) {
		take_ciphertext(call);
		return;
	}
	connection = postgres_clients || call->kind != CAPTURE_BYTES ? connection_at(&call->socket) : NULL;
	if (call->kind == CAPTURE_BYTES) {
		if (connection && !call->transfer.inbound) {
			entered_ns = connection->write_entered_ns;
			connection->write_entered_ns = 0;
		}
		take_bytes(call, entered_ns);
		return;
	}
	/* A server can still answer a client that has finished sending. */
	if (!connection || (call->kind == CAPTURE_EOF &&
			    (connection->conversation.shared.waiting || !socket_peer_is_done(&call->socket))))
		return;
	postgres_end(call->socket.inode, bpf_ktime_get_ns());
	capture_finish(call);
}

static __always_inline void postgres_write_begins(const struct capture_call *call)
{
	struct connection *connection = connection_at(&call->socket);

	if (connection && connection->conversation.shared.client)
		connection->write_entered_ns = bpf_ktime_get_ns();
}

static __always_inline void end_unseen(__u64 inode)
{
	postgres_end(inode, 0);
}

CAPTURE_PROTOCOL(postgres)
CAPTURE_SWEEP(postgres, postgres_connections, end_unseen)
