/* The framer's part for commands. Statement text is passed on; parameters and attributes are passed over. */
#pragma once

#include "probes/sets/mysql/framing/common.h"

#define STATEMENT_HEAD 5
/* The rest of a compressed frame's header, and the header and command of the packet inside. */
#define STORED_FRAME_HEAD 8
#define SIZE_IS_SENT 0xff

FRAMER_INLINE void request_enqueue(struct framer_conversation *c, __u32 slot)
{
	c->receiving = 0;
	if (!queue_is_full(c) && c->waiting < MYSQL_PIPELINE_DEPTH) {
		*queue_at(c, c->serial + c->waiting++) = c->request;
		return;
	}
	if (!queue_is_full(c) && framer_spill(slot, c->serial + c->waiting)) {
		c->waiting++;
		return;
	}
	if (c->proven)
		framer_count_lost(FRAMER_QUEUE_FULL, 1);
	c->untracked += command_has_reply(c->request.command);
}

FRAMER_INLINE int request_header(struct framer *f, __u32 slot)
{
	struct framer_conversation *c = &f->conversation;
	struct framer_stream *s = &c->streams[FRAMER_REQUEST];

	if (c->expect == EXPECT_UPLOAD || c->expect == EXPECT_LOGIN) {
		if (s->sequence != c->sequence)
			return framer_reject(slot);
		c->sequence++;
		s->ignored = 1;
		/* The file ends with an empty packet. */
		if (c->expect == EXPECT_UPLOAD && !s->length && !s->continued)
			c->expect = EXPECT_RESULT;
		return 0;
	}
	if (s->sequence != (s->continued ? c->request.reply_sequence : 0) || (!s->length && !s->continued))
		return framer_reject(slot);
	c->request.reply_sequence = s->sequence + 1;
	return 0;
}

FRAMER_INLINE __u32 request_head_size(const struct framer_conversation *c, __u8 command)
{
	if (command == COM_SLEEP && !c->known)
		return STORED_FRAME_HEAD;
	return mysql_names_statement(command) ? STATEMENT_HEAD : 1;
}

/*
 * A compressed connection sends short commands as they are, behind a header of seven bytes. That is how one
 * whose login was not seen gives itself away.
 */
FRAMER_INLINE bool is_stored_frame(const struct framer_stream *s)
{
	return s->have == STORED_FRAME_HEAD && head_u24(s, 0) == 0 &&
	       head_u32(s, 3) == s->length - MYSQL_HEADER_SIZE && command_is_known(s->head[7]);
}

FRAMER_INLINE int request_head(struct framer *f, __u32 slot)
{
	struct framer_conversation *c = &f->conversation;
	struct framer_stream *s = &c->streams[FRAMER_REQUEST];
	__u8 command = s->head[0];

	if (!framer_side_is_watched(f))
		return framer_reject(slot);
	if (!c->proven && !command_is_known(command)) {
		if (c->known || !is_stored_frame(s))
			return framer_reject(slot);
		framer_send_notice(slot, MYSQL_COMPRESSED);
		framer_stop(f, VERDICT_FINISHED);
		return 0;
	}
	c->receiving = 1;
	c->request.command = command;
	c->request.statement_id = s->have == STATEMENT_HEAD ? head_u32(s, 1) : 0;
	c->request.text_length = 0;
	c->request.truncated = 0;
	c->skip = 0;
	c->field = FIELD_NONE;
	if (!mysql_carries_text(command))
		return 0;
	if (queue_is_full(c))
		c->request.truncated = 1; /* in case a place is free by its end */
	else if (command == COM_STMT_PREPARE || c->has_attributes == ANSWER_NO)
		c->field = FIELD_TEXT;
	else
		c->field = c->has_attributes == ANSWER_YES ? FIELD_ATTRIBUTE_COUNT : FIELD_QUERY_START;
	return 0;
}

FRAMER_INLINE int request_end(struct framer *f, __u32 slot)
{
	struct framer_conversation *c = &f->conversation;

	c->field = FIELD_NONE;
	if (!c->receiving)
		return 0;
	/* No reply will tell whether this was a command at all. */
	if (!c->proven && !c->waiting && !command_has_reply(c->request.command)) {
		c->receiving = 0;
		return 0;
	}
	request_enqueue(c, slot);
	return 0;
}

FRAMER_INLINE __u8 attribute_size(__u8 type)
{
	switch (type) {
	case MYSQL_TYPE_NULL:
		return 0;
	case MYSQL_TYPE_TINY:
		return 1;
	case MYSQL_TYPE_SHORT:
	case MYSQL_TYPE_YEAR:
		return 2;
	case MYSQL_TYPE_LONG:
	case MYSQL_TYPE_INT24:
	case MYSQL_TYPE_FLOAT:
		return 4;
	case MYSQL_TYPE_LONGLONG:
	case MYSQL_TYPE_DOUBLE:
		return 8;
	default:
		return SIZE_IS_SENT;
	}
}

/* Takes one byte of a length. With the last one it arranges to skip that many bytes, and returns true. */
FRAMER_INLINE bool attribute_length(struct framer_conversation *c, __u8 byte)
{
	struct framer_attributes *a = &c->attributes;

	if (!a->length_bytes) {
		a->length_bytes = lenenc_size(byte) - 1;
		a->length_index = 0;
		a->length = a->length_bytes ? 0 : byte;
	} else {
		if (a->length_index < sizeof(a->length))
			a->length |= (__u32)byte << a->length_index * 8;
		if (++a->length_index == a->length_bytes)
			a->length_bytes = 0;
	}
	if (a->length_bytes)
		return false;
	c->skip = a->length;
	return true;
}

FRAMER_INLINE void attribute_sets(struct framer_conversation *c, __u8 byte)
{
	struct framer_attributes *a = &c->attributes;

	a->index = 0;
	a->nulls = 0;
	a->length_bytes = 0;
	if (byte == 1 && a->count <= FRAMER_ATTRIBUTES) {
		c->field = a->count ? FIELD_ATTRIBUTE_NULLS : FIELD_TEXT;
		return;
	}
	/* Where the text begins cannot be told, so none is taken. */
	c->request.truncated = 1;
	c->field = FIELD_NONE;
}

/*
 * Takes one byte of the attributes that MySQL puts before a query's text: a count, the byte 1, a bitmap of
 * nulls, a flag, a type and a name for each, then the values. Returns the number of bytes used, 0 or 1.
 */
FRAMER_FUNCTION int attribute_byte(__u32 slot, __u32 byte)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	struct framer_attributes *a;
	__u8 *size;

	if (!f)
		return 1;
	c = &f->conversation;
	a = &c->attributes;
	size = &a->sizes[a->index & (FRAMER_ATTRIBUTES - 1)];
	switch (c->field) {
	case FIELD_QUERY_START:
		/* No statement has the byte 1 in second place. */
		if (framer_available(f) > 1 && framer_stream(f)->left > 1 &&
		    window_byte(f, f->window_at + 1) != 1) {
			c->field = FIELD_TEXT;
			return 0;
		}
		a->count = byte;
		c->field = FIELD_QUERY_SECOND;
		return 1;
	case FIELD_QUERY_SECOND:
		if (byte == 1) {
			attribute_sets(c, byte);
			return 1;
		}
		framer_text(f)[0] = a->count;
		framer_send_text(slot, MYSQL_TEXT, c->serial + c->waiting, 0, 1);
		c->request.text_length = 1;
		c->field = FIELD_TEXT;
		return 0;
	case FIELD_ATTRIBUTE_COUNT:
		a->count = byte;
		c->field = FIELD_ATTRIBUTE_SETS;
		return 1;
	case FIELD_ATTRIBUTE_SETS:
		attribute_sets(c, byte);
		return 1;
	case FIELD_ATTRIBUTE_NULLS:
		a->nulls |= byte << (a->index & 3) * 8;
		if (++a->index * 8 >= a->count) {
			a->index = 0;
			c->skip = 1;
			c->field = FIELD_ATTRIBUTE_TYPE;
		}
		return 1;
	case FIELD_ATTRIBUTE_TYPE:
		*size = a->nulls >> (a->index & (FRAMER_ATTRIBUTES - 1)) & 1 ? 0 : attribute_size(byte);
		c->skip = 1;
		c->field = FIELD_ATTRIBUTE_NAME;
		return 1;
	case FIELD_ATTRIBUTE_NAME:
		if (!attribute_length(c, byte))
			return 1;
		c->field = FIELD_ATTRIBUTE_TYPE;
		if (++a->index == a->count) {
			a->index = 0;
			c->field = FIELD_ATTRIBUTE_VALUE;
		}
		return 1;
	default:
		if (*size != SIZE_IS_SENT)
			c->skip = *size;
		else if (!attribute_length(c, byte))
			return 1;
		if (++a->index == a->count)
			c->field = FIELD_TEXT;
		return *size == SIZE_IS_SENT;
	}
}
