/* The kernel's framer and the decoder behind it, run in user space on one connection. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "base/buffer.h"
#include "probes/sets/mysql/decoder.h"

#define FRAMER_FUNCTION static
#define FRAMER_INLINE static inline

#include "probes/sets/mysql/framing/state.h"

#define NAME_SIZE MYSQL_HELD_MAX
#define OUTCOME_SIZE offsetof(struct mysql_command_event, text)

struct outcome {
	struct mysql_command command;
	char *statement; /* NULL if it has none */
	char *message;
	char user[NAME_SIZE], schema[NAME_SIZE]; /* "?" if unknown */
};

struct rig {
	struct framer framer;
	struct mysql_text_event piece;
	struct decoder *decoder;
	bool client;
	bool shortcuts;
	unsigned shortcuts_taken;
	enum {
		RIG_UNSEEN,
		RIG_UNDECIDED,
		RIG_FOLLOWED,
		RIG_FINISHED
	} class;
	bool last_inbound;
	const struct iovec *vectors; /* of the current call */
	size_t vector_count;
	uint64_t now_ns;
	struct framer_request spilled[MYSQL_PIPELINE_MAX]; /* by serial */
	bool spill_is_full;

	struct outcome *outcomes;
	size_t count;
	unsigned decoded, undecoded, lost[FRAMER_QUEUE_FULL + 1];
	struct buffer logins; /* their results, each followed by a space */
	struct buffer sent;   /* all text that left the kernel */
};

static struct rig rig;

static inline struct framer *framer_at(__u32 slot _unused_)
{
	return &rig.framer;
}

static inline int framer_read(void *to, __u64 size, __u64 address)
{
	if (!address)
		return -1;
	memcpy(to, (const void *)address, size);
	return 0;
}

static inline bool framer_next_segment(__u32 slot _unused_)
{
	rig.framer.address = (uintptr_t)rig.vectors->iov_base;
	rig.framer.left = rig.vectors->iov_len;
	rig.framer.last_segment = !--rig.vector_count;
	rig.vectors++;
	return true;
}

static inline __u64 framer_clock(void)
{
	return rig.now_ns;
}

static inline char *framer_text(struct framer *f _unused_)
{
	return rig.piece.text;
}

static inline struct mysql_event rig_event(__u32 kind)
{
	const struct framer_conversation *c = &rig.framer.conversation;

	return (struct mysql_event){ rig.now_ns, 1, kind, c->client ? MYSQL_CLIENT : MYSQL_SERVER,
				     c->encrypted };
}

static inline void framer_send_text(__u32 slot _unused_, __u32 kind, __u32 serial, __u32 offset, __u32 length)
{
	rig.piece.event = rig_event(kind);
	rig.piece.serial = serial;
	rig.piece.offset = offset;
	rig.piece.length = length;
	buffer_append(&rig.sent, rig.piece.text, length);
	decoder_feed(rig.decoder, &rig.piece, offsetof(struct mysql_text_event, text) + length);
}

static inline void framer_send_command(__u32 slot _unused_, __u32 kind)
{
	struct mysql_command_event event = { rig_event(kind), rig.framer.result };

	decoder_feed(rig.decoder, &event, OUTCOME_SIZE);
}

static inline void framer_send_notice(__u32 slot _unused_, __u32 kind)
{
	struct mysql_notice notice = { rig_event(kind) };

	decoder_feed(rig.decoder, &notice, sizeof(notice));
}

static inline void framer_send_login(__u32 slot _unused_, __u32 login)
{
	struct mysql_notice notice = { rig_event(MYSQL_LOGIN), .login = login };

	decoder_feed(rig.decoder, &notice, sizeof(notice));
}

static inline void framer_send_names(__u32 slot _unused_)
{
	const struct framer_conversation *c = &rig.framer.conversation;
	struct mysql_names_event event = { rig_event(MYSQL_NAMES), c->connection_id, c->names };

	if (c->names)
		snprintf(event.user, sizeof(event.user), "%s", rig.framer.names);
	if (c->names & NAMES_SCHEMA)
		snprintf(event.schema, sizeof(event.schema), "%s", rig.framer.names + strlen(event.user) + 1);
	buffer_puts(&rig.sent, event.user);
	buffer_puts(&rig.sent, event.schema);
	decoder_feed(rig.decoder, &event, sizeof(event));
}

static inline void framer_count_lost(enum framer_loss reason, __u32 commands)
{
	rig.lost[reason] += commands;
}

static inline bool framer_spill(__u32 slot _unused_, __u32 serial)
{
	rig.spilled[serial % MYSQL_PIPELINE_MAX] = rig.framer.conversation.request;
	return !rig.spill_is_full;
}

static inline bool framer_unspill(__u32 slot _unused_, __u32 serial)
{
	rig.framer.conversation.queue[serial % MYSQL_PIPELINE_DEPTH] =
		rig.spilled[serial % MYSQL_PIPELINE_MAX];
	return true;
}

#include "probes/sets/mysql/framing/framer.h"

static inline void rig_on_command(void *user _unused_, const struct mysql_decoded *decoded)
{
	const struct sql_statement *statement = decoded->statement;

	if (!(rig.count & (rig.count + 1)))
		rig.outcomes = reallocarray(rig.outcomes, 2 * rig.count + 1, sizeof(*rig.outcomes));
	rig.outcomes[rig.count++] = (struct outcome){
		*decoded->command,
		statement ? strndup(statement->text, statement->length) : NULL,
		decoded->message ? strndup(decoded->message, decoded->message_length) : NULL,
	};
	snprintf(rig.outcomes[rig.count - 1].user, NAME_SIZE, "%s", decoded->connection->session.user ?: "?");
	snprintf(rig.outcomes[rig.count - 1].schema, NAME_SIZE, "%s",
		 decoded->connection->session.schema ?: "?");
}

static inline void rig_on_start(void *user _unused_, const struct mysql_decoded *decoded _unused_)
{
}

static inline void rig_on_connection(void *user _unused_, struct mysql_connection *connection _unused_,
				     bool decoded)
{
	++*(decoded ? &rig.decoded : &rig.undecoded);
}

static inline void rig_on_login(void *user _unused_, const struct mysql_connection *connection _unused_,
				const char *result)
{
	buffer_printf(&rig.logins, "%s ", result);
}

static inline void rig_on_end(void *user _unused_, struct mysql_connection *connection _unused_,
			      uint64_t time_ns _unused_)
{
}

static inline void rig_on_wake(void *user _unused_, struct mysql_connection *connection _unused_,
			       const struct mysql_waits_event *event _unused_,
			       const struct mysql_connection *waker _unused_)
{
}

static inline void rig_on_process(void *user _unused_, struct mysql_connection *connection _unused_,
				  bool needs_probes _unused_)
{
}

static inline void rig_stop(void)
{
	for (size_t i = 0; i < rig.count; i++) {
		free(rig.outcomes[i].statement);
		free(rig.outcomes[i].message);
	}
	free(rig.outcomes);
	buffer_free(&rig.sent);
	buffer_free(&rig.logins);
	decoder_free(rig.decoder);
	memset(&rig, 0, sizeof(rig));
}

static inline struct decoder_options rig_options(void)
{
	return (struct decoder_options){
		.max_connections = 4,
		.max_prepared = 16,
		.max_shown = SIZE_MAX,
		.raw = true,
		.on_command = rig_on_command,
		.on_start = rig_on_start,
		.on_connection = rig_on_connection,
		.on_login = rig_on_login,
		.on_end = rig_on_end,
		.on_wake = rig_on_wake,
		.on_process = rig_on_process,
	};
}

/* Watches one end of a connection, with statements shown as they were sent. */
static inline void rig_start(bool client, __u32 text_limit)
{
	struct decoder_options options = rig_options();

	rig_stop();
	rig.decoder = decoder_new(&options);
	rig.client = client;
	rig.shortcuts = true;
	rig.framer.sides = client ? MYSQL_CLIENT : MYSQL_SERVER;
	rig.framer.text_limit = text_limit;
	rig.framer.wants_messages = true;
}

static inline bool rig_shortcut(bool inbound, const void *data, size_t size)
{
	struct framer_conversation *c = &rig.framer.conversation;
	struct mysql_command_event event = { rig_event(MYSQL_COMMAND) };
	__u8 bytes[SHORTCUT_BUFFER];
	enum shortcut taken;

	memset(bytes, (int)rig.now_ns, sizeof(bytes)); /* what earlier calls left must not matter */
	if (!shortcut_may_apply(c, inbound, size) || framer_read(bytes, size, (uintptr_t)data))
		return false;
	if (inbound == c->client) {
		if (!shortcut_reply(c, bytes, size, &event.command))
			return false;
		return decoder_feed(rig.decoder, &event, OUTCOME_SIZE);
	}
	taken = shortcut_request(c, bytes, size, rig.framer.text_limit, 0);
	if (taken == SHORTCUT_COMMAND && c->request.text_length) {
		memcpy(rig.piece.text, bytes + size - c->request.text_length, c->request.text_length);
		framer_send_text(0, MYSQL_TEXT, c->serial, 0, c->request.text_length);
	}
	return taken != SHORTCUT_DECLINED;
}

/* Returns whether the connection was dropped at the start of a turn. */
static inline bool rig_follow(bool inbound, const struct iovec *vectors, size_t count)
{
	struct framer *f = &rig.framer;
	bool turn = f->conversation.inbound != inbound;

	if (rig.shortcuts && count == 1 && !f->gap &&
	    rig_shortcut(inbound, vectors->iov_base, vectors->iov_len)) {
		rig.shortcuts_taken++;
		return false;
	}
	rig.vectors = vectors;
	rig.vector_count = count;
	f->inbound = inbound;
	f->left = 0;
	f->last_segment = false;
	framer_feed(f, 0);
	if (f->verdict == VERDICT_FOLLOW)
		return false;
	rig.class = f->verdict == VERDICT_FINISHED ? RIG_FINISHED : RIG_UNDECIDED;
	struct mysql_event closed = rig_event(MYSQL_CLOSED);
	decoder_feed(rig.decoder, &closed, sizeof(closed));
	return turn && f->verdict == VERDICT_FOREIGN;
}

/* One read or write, classified and followed as mysql.bpf.c does it, but with no limit on turns. */
static inline void rig_call(bool from_client, const struct iovec *vectors, size_t count)
{
	bool inbound = from_client != rig.client;
	bool turn = rig.class == RIG_UNSEEN || (rig.class == RIG_UNDECIDED && rig.last_inbound != inbound);
	__u8 opening[FRAMER_OPENING] = { 0 };
	__u32 size = MIN(vectors->iov_len, sizeof(opening));

	rig.last_inbound = inbound;
	if (rig.class == RIG_FOLLOWED)
		turn = rig_follow(inbound, vectors, count);
	if (!turn)
		return;
	rig.class = RIG_UNDECIDED;
	if (framer_read(opening, size, (uintptr_t)vectors->iov_base) || !framer_may_begin(opening, size))
		return;
	rig.class = RIG_FOLLOWED;
	memset(&rig.framer.conversation, 0, sizeof(rig.framer.conversation));
	framer_begin(&rig.framer.conversation, inbound, false);
	rig_follow(inbound, vectors, count);
}

static inline void rig_send(bool from_client, const void *bytes, size_t size)
{
	rig.now_ns++;
	rig_call(from_client, &(struct iovec){ (void *)bytes, size }, 1);
	rig.vectors = NULL;
}
