/* The framer's part for the greeting and the login. */
#pragma once

#include "probes/sets/mysql/framing/names.h"

#define GREETING_MIN 30
#define GREETING_MAX 512

/* Between the connection's id and the server's capabilities lie a salt and a filler. */
#define GREETING_GAP 9
/* Between the two halves of the capabilities lie a character set and a status. */
#define CAPABILITIES_GAP 3

FRAMER_INLINE bool greeting_fits(__u32 length)
{
	return length >= GREETING_MIN && length <= GREETING_MAX;
}

/* Whether a server sends this error in place of a greeting. */
FRAMER_INLINE bool is_refusal(__u32 code)
{
	return code == ER_TOO_MANY_CONNECTIONS || code == ER_OUT_OF_RESOURCES || code == ER_SERVER_SHUTDOWN ||
	       code == ER_HOST_IS_BLOCKED || code == ER_HOST_NOT_PRIVILEGED || code == ER_CANT_CREATE_THREAD;
}

/*
 * Whoever speaks first is taken for the client, because a header does not tell. If the first byte of the
 * payload then shows a greeting, the roles are exchanged.
 */
FRAMER_INLINE void login_notice_greeting(struct framer *f, __u8 first)
{
	struct framer_conversation *c = &f->conversation;
	struct framer_stream *s = &c->streams[FRAMER_REQUEST];

	if (c->known || c->waiting || c->phase != PHASE_COMMANDS || f->direction != FRAMER_REQUEST ||
	    (first != MYSQL_ERR && (first != MYSQL_GREETING || !greeting_fits(s->length))))
		return;
	c->streams[FRAMER_REPLY].length = s->length;
	c->streams[FRAMER_REPLY].left = s->left;
	c->streams[FRAMER_REPLY].stage = STAGE_HEAD;
	reset_stream(s);
	c->client = !c->client;
	c->phase = PHASE_GREETING;
	c->sequence = 1;
	f->direction = FRAMER_REPLY;
}

FRAMER_INLINE bool hello_is_due(const struct framer *f)
{
	return f->conversation.phase == PHASE_HELLO && f->direction == FRAMER_REQUEST;
}

/* Before the first command the two sides take turns, and count their packets together. */
FRAMER_INLINE int login_header(struct framer *f, __u32 slot)
{
	struct framer_conversation *c = &f->conversation;
	struct framer_stream *s = framer_stream(f);

	if (s->sequence != c->sequence)
		return framer_reject(slot);
	c->sequence++;
	if (c->phase == PHASE_GREETING)
		return framer_reject(slot);
	if (c->phase == PHASE_HELLO && (f->direction != FRAMER_REQUEST || s->length < MYSQL_TLS_REQUEST_SIZE))
		return framer_reject(slot);
	s->ignored = c->phase == PHASE_LOGIN && f->direction == FRAMER_REQUEST;
	return 0;
}

FRAMER_INLINE __u32 login_head_size(const struct framer *f)
{
	return hello_is_due(f) ? sizeof(f->conversation.capabilities) : MYSQL_ERR_CODE_END;
}

FRAMER_INLINE int login_refused(struct framer *f, __u32 slot)
{
	framer_send_login(slot, head_u16(framer_stream(f), 1));
	framer_stop(f, VERDICT_FINISHED);
	return 0;
}

FRAMER_INLINE int login_head(struct framer *f, __u32 slot)
{
	struct framer_conversation *c = &f->conversation;
	struct framer_stream *s = framer_stream(f);

	if (c->phase != PHASE_GREETING)
		return 0;
	if (s->head[0] == MYSQL_ERR) {
		if (s->have == MYSQL_ERR_CODE_END && is_refusal(head_u16(s, 1)) && framer_side_is_watched(f))
			return login_refused(f, slot);
		return framer_reject(slot);
	}
	if (!framer_side_is_watched(f) || s->head[1] < '0' || s->head[1] > '9')
		return framer_reject(slot);
	c->field = s->head[2] ? FIELD_SERVER_VERSION : FIELD_CONNECTION_ID;
	c->attributes.index = 0;
	c->skip = 0;
	return 0;
}

FRAMER_INLINE void greeting_byte(struct framer_conversation *c, __u8 byte)
{
	__u8 *index = &c->attributes.index;

	if (c->field == FIELD_SERVER_VERSION) {
		if (!byte)
			c->field = FIELD_CONNECTION_ID;
		return;
	}
	if (c->field == FIELD_CONNECTION_ID) {
		c->connection_id |= (__u32)byte << (*index & 3) * 8;
		if (++*index < sizeof(c->connection_id))
			return;
		c->field = FIELD_SERVER_CAPABILITIES;
		c->skip = GREETING_GAP;
		*index = 0;
		return;
	}
	c->capabilities |= (__u32)byte << (*index & 3) * 8;
	if (++*index == 2)
		c->skip = CAPABILITIES_GAP;
	else if (*index == 4)
		c->field = FIELD_NONE;
}

FRAMER_INLINE int hello_end(struct framer *f, __u32 slot)
{
	struct framer_conversation *c = &f->conversation;
	struct framer_stream *s = framer_stream(f);
	__u32 client = head_u32(s, 0);
	__u32 agreed = client & c->capabilities;
	bool compressed = agreed & (CLIENT_COMPRESS | CLIENT_ZSTD);
	bool starts_tls = !c->encrypted && (client & CLIENT_SSL) && s->length == MYSQL_TLS_REQUEST_SIZE;

	if (!(agreed & CLIENT_PROTOCOL_41))
		return framer_reject(slot);
	c->known = 1;
	c->encrypted |= starts_tls;
	c->old_eof = agreed & CLIENT_DEPRECATE_EOF ? ANSWER_NO : ANSWER_YES;
	c->has_attributes = agreed & CLIENT_QUERY_ATTRIBUTES ? ANSWER_YES : ANSWER_NO;
	framer_send_login(slot, starts_tls || compressed ? LOGIN_BEGUN_UNSEEN : LOGIN_BEGUN);
	if (compressed) {
		framer_send_notice(slot, MYSQL_COMPRESSED);
		framer_stop(f, VERDICT_FINISHED);
	} else if (starts_tls) {
		/* The whole answer follows inside TLS. */
		framer_send_notice(slot, MYSQL_TLS_STARTED);
		framer_stop(f, VERDICT_FOLLOW);
	} else {
		c->phase = PHASE_LOGIN;
		framer_prove(c, slot);
	}
	return 0;
}

FRAMER_FUNCTION int login_end(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	struct framer_stream *s;

	if (!f)
		return 0;
	c = &f->conversation;
	s = framer_stream(f);
	if (c->phase == PHASE_HELLO)
		return hello_end(f, slot);
	if (c->phase == PHASE_GREETING) {
		c->phase = PHASE_HELLO;
		c->field = FIELD_NONE;
	} else if (s->have && s->head[0] == MYSQL_OK) {
		c->phase = PHASE_COMMANDS;
		c->logged_in = true;
		framer_send_login(slot, LOGIN_OK);
		framer_send_names(slot);
		c->names = 0;
	} else if (s->have == MYSQL_ERR_CODE_END && s->head[0] == MYSQL_ERR) {
		login_refused(f, slot);
	}
	return 0;
}
