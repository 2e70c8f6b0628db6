/* The kernel's side of framing/shortcuts.h: reading a call whole, and sending what it held. */
#pragma once

#include "probes/sets/mysql/session.bpf.h"

#define HELD_STRIDE 32

/* `bytes` has room before it. */
static __always_inline void send_text(const struct connection *connection, __u8 *bytes, __u32 offset,
				      __u64 length, __u64 time_ns)
{
	const struct framer_conversation *c = &connection->conversation;
	struct mysql_text_event *event = (void *)(bytes - offsetof(struct mysql_text_event, text));

	barrier_var(length);
	if (length > SHORTCUT_BYTES)
		return;
	describe(&event->event, connection->number, c, MYSQL_TEXT, time_ns);
	event->serial = c->serial;
	event->offset = offset;
	event->length = length;
	sonde_submit_uncounted(event, offsetof(struct mysql_text_event, text) + length);
}

/* There is only this piece, so the command's start orders it as well as the clock would. */
static __always_inline void send_whole_text(const struct connection *connection, __u8 *bytes, __u64 length)
{
	send_text(connection, bytes, 0, length, connection->conversation.request.start_ns);
}

static __always_inline long read_held(struct connection *connection, __u64 length, __u64 address)
{
	barrier_var(length);
	return length > MYSQL_HELD_MAX ? -1
				       : bpf_probe_read_user(connection->held, length, (const void *)address);
}

static __always_inline void copy_held(void *to, const void *from, __u64 length)
{
#pragma unroll
	for (__u64 at = 0; at < MYSQL_HELD_MAX; at += HELD_STRIDE) {
		if (at < length)
			sonde_copy_words(to + at, from + at, HELD_STRIDE);
	}
}

static __always_inline void take_whole_text(struct connection *connection, __u8 *bytes, __u64 size)
{
	__u64 length = connection->conversation.request.text_length, at = size - length;

	barrier_var(at);
	if (!length || at > SHORTCUT_BYTES)
		return;
	if (length > MYSQL_HELD_MAX) {
		send_whole_text(connection, bytes + at, length);
		return;
	}
	copy_held(connection->held, bytes + at, length);
	connection->holds = true;
}

/* Before the framer takes over, since that knows nothing of held text. */
static __always_inline void send_held_text(struct connection *connection, struct shortcut_room *room)
{
	__u64 length = connection->conversation.request.text_length;

	if (!connection->holds)
		return;
	connection->holds = false;
	copy_held(room->bytes, connection->held, length);
	send_whole_text(connection, room->bytes, length);
}

static __always_inline void send_outcome(struct connection *connection, struct mysql_command_event *event,
					 __u32 kind)
{
	__u64 length = connection->holds ? event->command.text_length : 0;

	if (kind == MYSQL_COMMAND) {
		connection->holds = false;
		activity_finish_at(&connection->statement, event->command.end_ns, &event->time);
	}
	describe(&event->event, connection->number, &connection->conversation, kind, event->command.end_ns);
	event->event.has_text = length != 0;
	event->token = connection->token;
	identify_for_outcome(event);
	copy_held(event->text, connection->held, length);
	barrier_var(length);
	if (length <= MYSQL_HELD_MAX)
		submit_command(event, offsetof(struct mysql_command_event, text) + length);
}

/* Of the oldest waiting command, which has no reply or none yet. */
static __always_inline void send_unanswered(struct connection *connection, struct mysql_command_event *event,
					    __u32 kind)
{
	event->command = (struct mysql_command){ .end_ns = bpf_ktime_get_ns() };
	describe_command(&connection->conversation, &event->command);
	send_outcome(connection, event, kind);
}

/* Returns whether the call is dealt with. */
static __always_inline bool take_shortcut(struct connection *connection, struct shortcut_room *room,
					  const struct capture_call *call, __u64 entered_ns)
{
	const struct transfer *transfer = &call->transfer;
	struct framer_conversation *c = &connection->conversation;
	__u32 size = transfer->bytes;

	if (transfer->form != TRANSFER_BUFFER || !shortcut_may_apply(c, transfer->inbound, size) ||
	    framer_read(room->bytes, size, transfer->at))
		return false;
	if (transfer->inbound != c->client) {
		enum shortcut taken = shortcut_request(c, room->bytes, size, mysql_text_limit, entered_ns);

		if (taken != SHORTCUT_COMMAND)
			return taken != SHORTCUT_DECLINED;
		take_whole_text(connection, room->bytes, size);
		note_exchange(connection, call->socket.inode);
		if (!connection->named)
			mysql_name_session(call->socket.inode, 0);
		if (note_statement(connection, call->socket.inode, c) && starts_are_wanted())
			send_unanswered(connection, &room->command, MYSQL_STARTED);
	} else {
		if (!shortcut_reply(c, room->bytes, size, &room->command.command))
			return false;
		send_outcome(connection, &room->command, MYSQL_COMMAND);
		note_session_change(connection, call->socket.inode, &room->command.command);
	}
	return true;
}
