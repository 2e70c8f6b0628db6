/*
 * The smallest protocol. A client sends "PING\n", and the server answers "PONG\n" or "FAIL\n". "WAIT\n" is
 * answered too, but is no event. This watches the server, and is blind to a message that takes several calls.
 */
#include "probes/sockets/protocol.bpf.h"
#include "tests/extended/sets/ping/event.h"

struct connection {
	__u32 number;
	__u32 encrypted;
	__u64 asked_ns; /* 0 while no answer is due */
	struct tls_session session;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 256);
	__type(key, __u64);
	__type(value, struct connection);
} ping_sockets SEC(".maps");

static __always_inline struct connection *find(const struct socket_id *id)
{
	struct connection *connection = bpf_map_lookup_elem(&ping_sockets, &id->inode);

	return connection && connection->number == id->number ? connection : NULL;
}

static __always_inline void end(__u64 inode)
{
	const struct connection *connection = bpf_map_lookup_elem(&ping_sockets, &inode);

	if (connection)
		tls_unbind(&connection->session, &(struct socket_id){ inode, connection->number });
	bpf_map_delete_elem(&ping_sockets, &inode);
}

static __always_inline bool opens_with(const struct capture_call *call, const char word[static 4])
{
	return call->opening[0] == (__u8)word[0] && call->opening[1] == (__u8)word[1] &&
	       call->opening[2] == (__u8)word[2] && call->opening[3] == (__u8)word[3];
}

static __always_inline bool ping_knows(struct capture_call *call)
{
	const struct connection *connection = find(&call->socket);

	if (connection)
		call->mark.encrypted = connection->encrypted;
	return connection;
}

static __always_inline bool ping_may_begin(const struct capture_call *call)
{
	return call->transfer.inbound && opens_with(call, "PING");
}

static __always_inline void ping_write_begins(const struct capture_call *call __attribute__((unused)))
{
}

static __always_inline struct connection *begin(struct capture_call *call)
{
	struct connection fresh = { call->socket.number, call->mark.encrypted };

	end(call->socket.inode);
	if (bpf_map_update_elem(&ping_sockets, &call->socket.inode, &fresh, BPF_ANY)) {
		sonde_lose(LOSS_MAP_FULL);
		capture_defer(call);
		return NULL;
	}
	capture_follow(call);
	return find(&call->socket);
}

static __always_inline void report(const struct connection *connection, bool failed)
{
	struct ping_event event = { bpf_ktime_get_ns(), .failed = failed,
				    .encrypted = connection->encrypted };

	event.duration_ns = event.time_ns - connection->asked_ns;
	sonde_identify_for(&event.task, sonde_wants_record(failed, event.duration_ns));
	sonde_submit(&event, sizeof(event));
}

static __always_inline void ping_take(struct capture_call *call)
{
	struct connection *connection = find(&call->socket);

	if (call->kind != CAPTURE_BYTES && call->kind != CAPTURE_CIPHERTEXT) {
		end(call->socket.inode);
		capture_finish(call);
	}
	if (call->kind != CAPTURE_BYTES || !capture_read_opening(call))
		return;
	if (!connection)
		connection = begin(call);
	if (!connection)
		return;
	if (call->session.ssl)
		tls_bind(&connection->session, call);
	if (ping_may_begin(call)) {
		connection->asked_ns = bpf_ktime_get_ns();
	} else if (!call->transfer.inbound && connection->asked_ns) {
		report(connection, opens_with(call, "FAIL"));
		connection->asked_ns = 0;
	} else if (call->transfer.inbound && !opens_with(call, "WAIT")) {
		end(call->socket.inode);
		capture_give_back(call);
	}
}

#define ping_take_decrypted ping_take

CAPTURE_PROTOCOL(ping)
CAPTURE_SWEEP(ping, ping_sockets, end)
