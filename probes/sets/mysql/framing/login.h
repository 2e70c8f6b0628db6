/* The framer's part for the greeting and the login. Of the client's packets it reads only the capabilities.
 */
#pragma once

#include "probes/sets/mysql/framing/common.h"

#define GREETING_MIN 30
#define GREETING_MAX 512

/* Between the server's version and its capabilities lie a connection id, a salt and a filler. */
#define GREETING_GAP 13
/* Between the two halves of the capabilities lie a character set and a status. */
#define CAPABILITIES_GAP 3

FRAMER_INLINE bool greeting_fits(__u32 length)
{
	return length >= GREETING_MIN && length <= GREETING_MAX;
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
	    first != MYSQL_GREETING || !greeting_fits(s->length))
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
	return hello_is_due(f) ? sizeof(f->conversation.capabilities) : 2;
}

FRAMER_INLINE int login_head(struct framer *f, __u32 slot)
{
	struct framer_conversation *c = &f->conversation;
	struct framer_stream *s = framer_stream(f);

	if (c->phase != PHASE_GREETING)
		return 0;
	if (!framer_side_is_watched(f) || s->head[1] < '0' || s->head[1] > '9')
		return framer_reject(slot);
	c->field = FIELD_SERVER_VERSION;
	c->skip = 0;
	return 0;
}

FRAMER_INLINE void greeting_byte(struct framer_conversation *c, __u8 byte)
{
	__u8 *index = &c->attributes.index;

	if (c->field == FIELD_SERVER_VERSION) {
		if (byte)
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
	bool starts_tls = !c->encrypted && (client & CLIENT_SSL) && s->length == MYSQL_TLS_REQUEST_SIZE;

	if (!(agreed & CLIENT_PROTOCOL_41))
		return framer_reject(slot);
	c->known = 1;
	c->encrypted |= starts_tls;
	c->old_eof = agreed & CLIENT_DEPRECATE_EOF ? ANSWER_NO : ANSWER_YES;
	c->has_attributes = agreed & CLIENT_QUERY_ATTRIBUTES ? ANSWER_YES : ANSWER_NO;
	if (agreed & (CLIENT_COMPRESS | CLIENT_ZSTD)) {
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
	} else if (s->have && s->head[0] == MYSQL_ERR) {
		framer_stop(f, VERDICT_FINISHED);
	}
	return 0;
}
