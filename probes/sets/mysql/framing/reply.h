/*
 * The framer's part for replies. It goes by what packets look like rather than by the login's capabilities
 * wherever it can, because a connection that is joined late never shows those again.
 */
#pragma once

#include "probes/sets/mysql/framing/request.h"

/* An OK packet up to its status: the marker, two length-encoded integers and two bytes. */
#define OK_HEAD 21
/* Every column definition opens with the length-encoded string "def". */
#define DEFINITION_START 0x66656403
#define DEFINITION_HEAD 4

/* The step reports it, which keeps the calls within the verifier's eight frames. */
FRAMER_INLINE int reply_complete(struct framer_conversation *c)
{
	c->expect = EXPECT_NOTHING;
	return 0;
}

FRAMER_INLINE void reply_begin(struct framer_conversation *c)
{
	__u8 command = answered_command(c);

	c->replying = 1;
	c->sequence = c->waiting ? queue_at(c, c->serial)->reply_sequence : 1;
	if (command == COM_STMT_FETCH || command == COM_FIELD_LIST)
		c->expect = EXPECT_ROWS;
	else if (command == COM_CHANGE_USER)
		c->expect = EXPECT_LOGIN;
}

FRAMER_INLINE int reply_header(struct framer *f, __u32 slot)
{
	struct framer_conversation *c = &f->conversation;
	struct framer_stream *s = &c->streams[FRAMER_REPLY];
	bool early = false;

	if (c->stray_eof) {
		if (s->length == MYSQL_EOF_SIZE && s->sequence == c->sequence) {
			c->stray_eof--;
			c->sequence++;
			c->old_eof = ANSWER_YES;
			s->ignored = 1;
			return 0;
		}
		c->stray_eof = 0;
	}
	if (!c->waiting && !c->untracked) {
		if (!c->receiving)
			return framer_reject(slot);
		/* A server refuses a command that is too large without reading it to the end. */
		c->request.truncated |= c->field != FIELD_NONE;
		c->field = FIELD_NONE;
		request_enqueue(c, slot);
		early = true;
	}
	if (!c->replying)
		reply_begin(c);
	/* Compression renumbers the packets, and the client's are not seen. */
	if (c->inside)
		c->sequence = s->sequence;
	s->unexpected = early || (s->sequence != c->sequence && c->waiting);
	c->sequence = s->sequence + 1;
	if (s->continued ? s->unexpected : !s->length || (s->unexpected && !c->proven))
		return framer_reject(slot);
	return 0;
}

FRAMER_INLINE __u32 reply_head_size(const struct framer_conversation *c, __u8 first)
{
	if (first == MYSQL_ERR)
		return MYSQL_ERR_HEAD;
	if (c->expect == EXPECT_RESULT)
		return OK_HEAD;
	if (c->expect == EXPECT_DEFINITIONS)
		return DEFINITION_HEAD;
	return first == MYSQL_EOF ? OK_HEAD : 1;
}

FRAMER_INLINE bool is_error(const struct framer_stream *s)
{
	return s->head[0] == MYSQL_ERR && s->have >= 3 && head_u16(s, 1) != MYSQL_PROGRESS;
}

FRAMER_INLINE bool has_sql_state(const struct framer_stream *s)
{
	return s->have == MYSQL_ERR_HEAD && s->head[3] == '#';
}

/* A row can begin with the same byte, but only if its first value alone is 16 MiB long. */
FRAMER_INLINE bool is_terminator(const struct framer_stream *s)
{
	return s->head[0] == MYSQL_EOF && !s->long_head;
}

FRAMER_INLINE bool is_old_eof(const struct framer_stream *s)
{
	return is_terminator(s) && s->length == MYSQL_EOF_SIZE;
}

FRAMER_INLINE bool may_be_prepared(const struct framer_stream *s)
{
	return s->head[0] == MYSQL_OK && s->length >= MYSQL_PREPARED_SIZE && !s->head[9];
}

/* The status, and then the number of warnings, follow the affected rows and the last insert id. */
FRAMER_INLINE __u32 ok_status_at(const struct framer_stream *s)
{
	__u32 id_at = 1 + lenenc_size(s->head[1]);

	return id_at + lenenc_size(head_byte(s, id_at));
}

/* Takes the OK or EOF packet that ends a result. */
FRAMER_FUNCTION int reply_result_end(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	struct framer_stream *s;
	__u32 status_at = 3;
	__u8 flags;

	if (!f)
		return 0;
	c = &f->conversation;
	s = &c->streams[FRAMER_REPLY];
	if (!is_old_eof(s)) {
		status_at = ok_status_at(s);
		if (s->length < MYSQL_OK_MIN || status_at + 2 > s->have)
			return framer_reject(slot);
		if (s->head[0] == MYSQL_OK)
			c->rows += head_lenenc(s, 1);
	}
	flags = head_byte(s, status_at);
	/* Only a statement can have more results, whatever flags an earlier one left in the status. */
	if (!mysql_runs_statement(answered_command(c)))
		flags &= ~SERVER_MORE_RESULTS;
	c->status = add_status(c->status, flags, s->head[0] != MYSQL_OK);
	if (!(flags & SERVER_MORE_RESULTS))
		return reply_complete(c);
	c->expect = EXPECT_RESULT;
	return 0;
}

/* Moves on after a group of definitions, and after its EOF if it has one. */
FRAMER_INLINE int prepared_next_group(struct framer_conversation *c)
{
	if (!c->next_group)
		return reply_complete(c);
	c->definitions = c->next_group;
	c->next_group = 0;
	c->expect = EXPECT_DEFINITIONS;
	return 0;
}

/* The last definition of a group has come, or the group has none. */
FRAMER_FUNCTION int reply_definitions_end(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;

	if (!f)
		return 0;
	c = &f->conversation;
	c->expect = EXPECT_DEFINITIONS_EOF;
	if (answered_command(c) != COM_STMT_PREPARE || c->old_eof == ANSWER_YES)
		return 0;
	if (c->no_definitions && c->old_eof == ANSWER_NO)
		return reply_complete(c);
	if (c->old_eof == ANSWER_NO)
		return prepared_next_group(c);
	if (c->next_group && !c->no_definitions)
		return 0;
	/* Waiting for an EOF that may never come would lose the command. */
	c->stray_eof = c->next_group ? 2 : 1;
	return reply_complete(c);
}

FRAMER_INLINE int reply_group(struct framer_conversation *c, __u32 slot, __u32 definitions)
{
	c->definitions = definitions;
	c->expect = EXPECT_DEFINITIONS;
	return c->no_definitions ? reply_definitions_end(slot) : 0;
}

FRAMER_INLINE int reply_prepared(struct framer_conversation *c, __u32 slot)
{
	const struct framer_stream *s = &c->streams[FRAMER_REPLY];
	__u32 columns = head_u16(s, 5);
	__u32 parameters = head_u16(s, 7);

	if (!may_be_prepared(s))
		return framer_reject(slot);
	queue_at(c, c->serial)->statement_id = head_u32(s, 1);
	if (!columns && !parameters)
		return reply_complete(c);
	c->no_definitions = s->have > MYSQL_PREPARED_SIZE && !s->head[MYSQL_PREPARED_SIZE];
	c->next_group = parameters ? columns : 0;
	return reply_group(c, slot, parameters ? parameters : columns);
}

/* Takes the first packet of a result. */
FRAMER_FUNCTION int reply_result(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	struct framer_stream *s;
	__u32 size;
	__u8 command;

	if (!f)
		return 0;
	c = &f->conversation;
	s = &c->streams[FRAMER_REPLY];
	command = answered_command(c);
	if (command == COM_STATISTICS || mysql_starts_stream(command))
		return reply_complete(c);
	if (command == COM_STMT_PREPARE)
		return reply_prepared(c, slot);
	/* The connection may have been joined between a PREPARE and the EXECUTE that was sent along with it.
	 */
	if (!c->proven && mysql_names_statement(command) && may_be_prepared(s) &&
	    s->length <= MYSQL_PREPARED_SIZE + 1 && s->length != ok_status_at(s) + 4)
		return framer_reject(slot);
	if (s->head[0] == MYSQL_OK || is_terminator(s))
		return reply_result_end(slot);
	if (!mysql_runs_statement(command) && command != COM_PROCESS_INFO)
		return framer_reject(slot);
	if (s->head[0] == MYSQL_LOCAL_INFILE) {
		c->expect = EXPECT_UPLOAD;
		return 0;
	}
	/* The number of columns, and with optional or cached metadata a byte that says if they are described.
	 */
	size = lenenc_size(s->head[0]);
	if (s->long_head || size > 3 || (s->length != size && s->length != size + 1) || !head_lenenc(s, 0))
		return framer_reject(slot);
	c->no_definitions = s->length > size && !head_byte(s, size);
	return reply_group(c, slot, head_lenenc(s, 0));
}

FRAMER_INLINE int reply_definition(struct framer_conversation *c, __u32 slot)
{
	const struct framer_stream *s = &c->streams[FRAMER_REPLY];

	if (!c->proven) {
		if (s->have != DEFINITION_HEAD || head_u32(s, 0) != DEFINITION_START)
			return framer_reject(slot);
		framer_prove(c, slot);
	}
	return --c->definitions ? 0 : reply_definitions_end(slot);
}

FRAMER_INLINE int reply_row(struct framer_conversation *c, __u32 slot)
{
	if (is_terminator(&c->streams[FRAMER_REPLY]))
		return reply_result_end(slot);
	c->rows += answered_command(c) != COM_FIELD_LIST;
	return 0;
}

FRAMER_INLINE int reply_after_definitions(struct framer_conversation *c, __u32 slot)
{
	const struct framer_stream *s = &c->streams[FRAMER_REPLY];
	__u8 command = answered_command(c);
	bool eof = is_old_eof(s) && c->old_eof != ANSWER_NO;

	if (c->proven)
		c->old_eof = eof ? ANSWER_YES : ANSWER_NO;
	if (command != COM_STMT_PREPARE) {
		c->expect = EXPECT_ROWS;
		if (!eof)
			return reply_row(c, slot);
		/* The rows of a cursor come as the reply to FETCH. */
		if (command == COM_STMT_EXECUTE &&
		    (head_u16(s, 3) & (SERVER_CURSOR_EXISTS | SERVER_MORE_RESULTS)) == SERVER_CURSOR_EXISTS)
			return reply_complete(c);
		return 0;
	}
	if (!c->next_group)
		return eof ? reply_complete(c) : framer_reject(slot);
	prepared_next_group(c);
	if (!eof)
		return reply_definition(c, slot);
	return c->no_definitions ? reply_definitions_end(slot) : 0;
}

FRAMER_INLINE int reply_error(struct framer *f, __u32 slot)
{
	const struct framer_stream *s = &f->conversation.streams[FRAMER_REPLY];

	if (!head_u16(s, 1) || (!has_sql_state(s) && (!f->conversation.proven || s->unexpected)))
		return framer_reject(slot);
	f->result.error_code = head_u16(s, 1);
	if (has_sql_state(s))
		__builtin_memcpy(f->result.sql_state, &s->head[4], MYSQL_SQL_STATE_SIZE);
	return reply_complete(&f->conversation);
}

/* Takes a whole message of a reply. */
FRAMER_FUNCTION int reply_end(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	struct framer_stream *s;

	if (!f)
		return 0;
	c = &f->conversation;
	s = &c->streams[FRAMER_REPLY];
	if (is_error(s))
		return reply_error(f, slot);
	if (s->unexpected)
		return framer_reject(slot);
	if (s->head[0] == MYSQL_ERR) /* a progress report */
		return s->have >= 3 ? 0 : framer_reject(slot);
	switch (c->expect) {
	case EXPECT_RESULT:
		return reply_result(slot);
	case EXPECT_DEFINITIONS:
		return reply_definition(c, slot);
	case EXPECT_DEFINITIONS_EOF:
		return reply_after_definitions(c, slot);
	case EXPECT_ROWS:
		return reply_row(c, slot);
	case EXPECT_LOGIN:
		return s->head[0] == MYSQL_OK ? reply_complete(c) : 0;
	default:
		return framer_reject(slot);
	}
}
