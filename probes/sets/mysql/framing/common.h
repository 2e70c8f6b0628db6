/* What the framer's parts share: the cursor, the queue of waiting commands, and giving up. */
#pragma once

#include "probes/sets/mysql/framing/state.h"

/* Stops the compiler from dropping a bound that it can prove and the verifier cannot. */
#define framer_opaque(value) __asm__ volatile("" : "+r"(value))

FRAMER_INLINE __u32 framer_min(__u32 a, __u32 b)
{
	return a < b ? a : b;
}

FRAMER_INLINE __u64 framer_now(struct framer *f)
{
	if (!f->now_ns)
		f->now_ns = framer_clock();
	return f->now_ns;
}

FRAMER_INLINE struct framer_stream *framer_stream(struct framer *f)
{
	return &f->conversation.streams[f->direction & 1];
}

FRAMER_INLINE void framer_advance(struct framer *f, __u32 bytes)
{
	f->address += bytes;
	f->left -= bytes;
	f->window_at += bytes;
}

FRAMER_INLINE __u32 framer_available(const struct framer *f)
{
	return f->window_at < f->window_end ? f->window_end - f->window_at : 0;
}

FRAMER_INLINE __u8 window_byte(const struct framer *f, __u64 at)
{
	framer_opaque(at);
	return f->window[at & (FRAMER_WINDOW - 1)];
}

FRAMER_INLINE __u32 window_u24(const struct framer *f, __u32 at)
{
	return window_byte(f, at) | window_byte(f, at + 1) << 8 | window_byte(f, at + 2) << 16;
}

FRAMER_INLINE __u8 head_byte(const struct framer_stream *s, __u64 at)
{
	return s->head[at & (FRAMER_HEAD - 1)];
}

FRAMER_INLINE __u32 head_u16(const struct framer_stream *s, __u32 at)
{
	return head_byte(s, at) | head_byte(s, at + 1) << 8;
}

FRAMER_INLINE __u32 head_u24(const struct framer_stream *s, __u32 at)
{
	return head_u16(s, at) | head_byte(s, at + 2) << 16;
}

FRAMER_INLINE __u32 head_u32(const struct framer_stream *s, __u32 at)
{
	return head_u16(s, at) | head_u16(s, at + 2) << 16;
}

/* The size of a length-encoded integer, its first byte included. */
FRAMER_INLINE __u32 lenenc_size(__u8 first)
{
	if (first < MYSQL_LENENC_2)
		return 1;
	if (first == MYSQL_LENENC_2)
		return 3;
	return first == MYSQL_LENENC_3 ? 4 : 9;
}

FRAMER_INLINE __u64 head_lenenc(const struct framer_stream *s, __u32 at)
{
	__u8 first = head_byte(s, at);

	if (first < MYSQL_LENENC_2)
		return first;
	if (first == MYSQL_LENENC_2)
		return head_u16(s, at + 1);
	if (first == MYSQL_LENENC_3)
		return head_u24(s, at + 1);
	return head_u32(s, at + 1) | (__u64)head_u32(s, at + 5) << 32;
}

/* The commands that a connection can be joined at. */
FRAMER_INLINE bool command_is_known(__u8 command)
{
	const __u64 known = 1ULL << COM_QUIT | 1ULL << COM_INIT_DB | 1ULL << COM_QUERY |
			    1ULL << COM_FIELD_LIST | 1ULL << COM_REFRESH | 1ULL << COM_STATISTICS |
			    1ULL << COM_PROCESS_INFO | 1ULL << COM_PROCESS_KILL | 1ULL << COM_PING |
			    1ULL << COM_CHANGE_USER | 1ULL << COM_STMT_PREPARE | 1ULL << COM_STMT_EXECUTE |
			    1ULL << COM_STMT_SEND_LONG_DATA | 1ULL << COM_STMT_CLOSE |
			    1ULL << COM_STMT_RESET | 1ULL << COM_SET_OPTION | 1ULL << COM_STMT_FETCH |
			    1ULL << COM_RESET_CONNECTION;

	return command == COM_STMT_BULK_EXECUTE || (command < 64 && (known >> command & 1));
}

FRAMER_INLINE bool command_has_reply(__u8 command)
{
	return command != COM_QUIT && command != COM_STMT_SEND_LONG_DATA && command != COM_STMT_CLOSE;
}

FRAMER_INLINE struct framer_request *queue_at(struct framer_conversation *c, __u64 serial)
{
	framer_opaque(serial);
	return &c->queue[serial & (MYSQL_PIPELINE_DEPTH - 1)];
}

/* The command that is being answered. One that found the queue full is taken for a query. */
FRAMER_INLINE __u8 answered_command(struct framer_conversation *c)
{
	return c->waiting ? queue_at(c, c->serial)->command : COM_QUERY;
}

FRAMER_INLINE bool queue_is_full(const struct framer_conversation *c)
{
	return c->waiting >= MYSQL_PIPELINE_MAX || c->untracked;
}

/* Commands that have begun and were not reported. */
FRAMER_INLINE __u32 framer_unfinished(const struct framer_conversation *c)
{
	return c->proven ? c->waiting + c->receiving : 0;
}

FRAMER_INLINE bool is_between_packets(const struct framer_stream *s)
{
	return s->stage == STAGE_HEADER && !s->header_bytes && !s->continued;
}

FRAMER_INLINE void reset_stream(struct framer_stream *s)
{
	s->stage = STAGE_HEADER;
	s->header_bytes = 0;
	s->continued = 0;
}

FRAMER_INLINE void reset_reply(struct framer_conversation *c)
{
	c->expect = EXPECT_RESULT;
	c->replying = 0;
	c->rows = 0;
	c->rows_unknown = 0;
	c->message_length = 0;
	c->status = 0;
}

/* Takes the flags at the end of a result into what is known of its command. */
FRAMER_INLINE __u8 add_status(__u8 so_far, __u8 flags, bool has_rows)
{
	__u8 status = (so_far & (STATUS_SEVERAL | STATUS_LEFT)) | STATUS_KNOWN |
		      (has_rows ? 0 : STATUS_NO_ROWS) | (flags & (SERVER_IN_TRANSACTION | SERVER_AUTOCOMMIT));

	if (flags & SERVER_MORE_RESULTS)
		status |= STATUS_SEVERAL | (flags & SERVER_IN_TRANSACTION ? 0 : STATUS_LEFT);
	return status;
}

FRAMER_INLINE void framer_stop(struct framer *f, enum framer_verdict verdict)
{
	f->verdict = verdict;
	f->stopped = 1;
}

/* Gives up on everything under way. Guessing instead could pair a reply with the wrong command. */
FRAMER_FUNCTION int framer_lose(__u32 slot, __u32 reason)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;

	if (!f)
		return 0;
	c = &f->conversation;
	if (framer_unfinished(c))
		framer_count_lost(reason, framer_unfinished(c));
	c->serial += c->waiting + 1;
	c->waiting = 0;
	c->receiving = 0;
	c->untracked = 0;
	c->stray_eof = 0;
	c->proven = 0;
	c->names = 0;
	c->field = FIELD_NONE;
	c->phase = PHASE_SEEKING;
	reset_reply(c);
	reset_stream(&c->streams[FRAMER_REQUEST]);
	reset_stream(&c->streams[FRAMER_REPLY]);
	framer_stop(f, c->known ? VERDICT_FOLLOW : VERDICT_FOREIGN);
	return 0;
}

FRAMER_INLINE int framer_reject(__u32 slot)
{
	return framer_lose(slot, FRAMER_UNMATCHED);
}

FRAMER_INLINE void framer_prove(struct framer_conversation *c, __u32 slot)
{
	c->known = 1;
	c->proven = 1;
	if (!c->counted) {
		c->counted = 1;
		framer_send_notice(slot, MYSQL_DECODED);
	}
}

FRAMER_INLINE bool framer_side_is_watched(const struct framer *f)
{
	return f->sides & (f->conversation.client ? MYSQL_CLIENT : MYSQL_SERVER);
}

/* Fills in what the oldest waiting command said about itself. */
FRAMER_INLINE void describe_command(struct framer_conversation *c, struct mysql_command *result)
{
	const struct framer_request *request = queue_at(c, c->serial);

	result->start_ns = request->start_ns;
	result->serial = c->serial;
	result->statement_id = request->statement_id;
	result->text_length = request->text_length;
	result->truncated = request->truncated;
	result->command = request->command;
}

/* Reports the oldest waiting command. The caller has put the error, if any, in f->result. */
FRAMER_FUNCTION int framer_finish(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;

	if (!f)
		return 0;
	c = &f->conversation;
	if (c->waiting) {
		framer_prove(c, slot);
		describe_command(c, &f->result);
		f->result.end_ns = c->expect == EXPECT_TAIL ? c->reply_ns : framer_now(f);
		f->result.rows = c->rows;
		f->result.rows_unknown = c->rows_unknown;
		f->result.message_length = c->message_length;
		f->result.status = c->status;
		c->logged_in |= !f->result.error_code;
		framer_send_command(slot, MYSQL_COMMAND);
		if (c->names && c->names_serial == c->serial && !f->result.error_code)
			framer_send_names(slot);
		if (c->names_serial == c->serial)
			c->names = 0;
		c->serial++;
		c->waiting--;
		if (f->result.command == COM_QUIT ||
		    (mysql_starts_stream(f->result.command) && !f->result.error_code))
			framer_stop(f, VERDICT_FINISHED);
		else if (c->waiting >= MYSQL_PIPELINE_DEPTH &&
			 !framer_unspill(slot, c->serial + MYSQL_PIPELINE_DEPTH - 1))
			framer_lose(slot, FRAMER_QUEUE_FULL);
	} else if (c->untracked) {
		c->untracked--;
	}
	f->result.error_code = 0;
	f->result.sql_state[0] = 0;
	reset_reply(c);
	return 0;
}
