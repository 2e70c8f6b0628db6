/*
 * Cuts the bytes of a connection into packets, and pairs commands with their replies.
 *
 * This is plain C, built both into the BPF program and into the unit tests. The verifier sets its shape. The
 * work is done in small steps, and FRAMER_FUNCTIONs are global in BPF so that each is verified once, not once
 * per step. On Linux 5.10 those take only scalars, so they pass a slot number and look the state up.
 *
 * Whoever includes this defines FRAMER_FUNCTION and FRAMER_INLINE, and after state.h:
 *
 *   framer_at(slot)                   the struct framer, or NULL
 *   framer_read(to, size, address)    copies watched bytes; 0 on success
 *   framer_next_segment(slot)         sets address, left and last_segment; false if they cannot be read
 *   framer_clock()                    monotonic nanoseconds
 *   framer_text(framer)               a buffer of MYSQL_PIECE_MAX bytes
 *   framer_send_text(slot, kind, serial, offset, length)   passes that buffer on
 *   framer_send_command(slot, kind)   passes `result` on
 *   framer_send_notice(slot, kind)
 *   framer_send_login(slot, login)    an enum mysql_login, or an error's number
 *   framer_send_names(slot)           passes on the names that were kept, and the connection's id
 *   framer_count_lost(reason, commands)
 *   framer_spill(slot, serial)        keeps `request`, for which the queue has no room; false if it cannot
 *   framer_unspill(slot, serial)      moves that into its place in the queue; false if it has gone
 */
#pragma once

#include "probes/sets/mysql/framing/login.h"
#include "probes/sets/mysql/framing/reply.h"
#include "probes/sets/mysql/framing/shortcuts.h"

/* The budget of one call is 8,192 steps. A step takes a packet, or a run of rows. */
#define FRAMER_BURSTS 64
#define FRAMER_BURST_STEPS 128
#define FRAMER_RUN_ROWS 32

/* The longest packet that can end a reply. */
#define FRAMER_TAIL (MYSQL_HEADER_SIZE + MYSQL_ERR_HEAD + MYSQL_MESSAGE_MAX)

/* The first bytes of a turn that framer_may_begin() wants to see. */
#define FRAMER_OPENING 5

/* A quick test that spares other protocols a place in the table of connections. */
FRAMER_INLINE bool framer_may_begin(const __u8 *bytes, __u32 size)
{
	if (size < MYSQL_HEADER_SIZE)
		return true;
	if (bytes[3] || !(bytes[0] | bytes[1] | bytes[2]))
		return false;
	return size < FRAMER_OPENING || bytes[4] == MYSQL_GREETING || bytes[4] == MYSQL_ERR ||
	       bytes[4] == COM_SLEEP || command_is_known(bytes[4]);
}

/* Starts a zeroed conversation with a turn in the given direction. */
FRAMER_INLINE void framer_begin(struct framer_conversation *c, bool inbound, bool encrypted)
{
	c->inbound = inbound;
	c->client = !inbound;
	c->encrypted = encrypted;
}

/* Makes sure that the window holds the byte at the cursor. */
FRAMER_INLINE bool framer_fill(struct framer *f, __u32 slot)
{
	__u32 size = framer_min(f->left, FRAMER_WINDOW);

	if (framer_available(f))
		return true;
	if (framer_read(f->window, size, f->address)) {
		framer_lose(slot, FRAMER_UNREADABLE);
		return false;
	}
	f->window_at = 0;
	f->window_end = size;
	return true;
}

/* Moves bytes from the window to the stream's head, until that holds `want`. Returns how many. */
FRAMER_FUNCTION int framer_collect(__u32 slot, __u32 want)
{
	struct framer *f = framer_at(slot);
	struct framer_stream *s;
	__u32 count, have, at;

	if (!f)
		return 0;
	s = framer_stream(f);
	have = s->have;
	at = f->window_at;
	count = framer_min(want - have, framer_available(f));
	s->have += count;
	framer_advance(f, count);
	for (__u32 i = 0; i < OK_HEAD && i < count; i++)
		s->head[(have + i) & (FRAMER_HEAD - 1)] = window_byte(f, at + i);
	return count;
}

/* Counts the plain rows that begin in the window and end in this segment. Returns how many. */
FRAMER_FUNCTION int framer_rows(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	__u32 rows;

	if (!f)
		return 0;
	c = &f->conversation;
	for (rows = 0; rows < FRAMER_RUN_ROWS; rows++) {
		__u32 at = f->window_at;
		__u32 length = window_u24(f, at);

		if (at + MYSQL_HEADER_SIZE >= f->window_end || length - 1 >= MYSQL_PACKET_MAX - 1 ||
		    MYSQL_HEADER_SIZE + length > f->left || window_byte(f, at + 3) != c->sequence ||
		    window_byte(f, at + MYSQL_HEADER_SIZE) >= MYSQL_EOF)
			break;
		framer_advance(f, MYSQL_HEADER_SIZE + length);
		c->sequence++;
		c->rows++;
	}
	return rows;
}

FRAMER_FUNCTION int framer_header(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	struct framer_stream *s;
	__u32 header;

	if (!f)
		return 0;
	c = &f->conversation;
	s = framer_stream(f);
	/* The head of a continued message is still needed, so the header is gathered in `left`. */
	header = s->left;
	s->length = header & MYSQL_PACKET_MAX;
	s->left = s->length;
	s->sequence = header >> 24;
	s->stage = STAGE_BODY;
	if (!s->continued) {
		s->long_head = s->length == MYSQL_PACKET_MAX;
		s->ignored = 0;
		s->have = 0;
	}
	/* The end of the login went unseen, as it does when TLS is probed from the middle of it. */
	if (c->phase != PHASE_COMMANDS && c->known && f->direction == FRAMER_REQUEST && !s->sequence) {
		c->phase = PHASE_COMMANDS;
		c->proven = c->names = 0;
	}
	if (c->phase != PHASE_COMMANDS)
		login_header(f, slot);
	else if (f->direction == FRAMER_REQUEST)
		request_header(f, slot);
	else
		reply_header(f, slot);
	if (!f->stopped && !s->continued && !s->ignored && s->length)
		s->stage = STAGE_HEAD;
	return 0;
}

/* Gathers the four bytes of a header, which may come one at a time. */
FRAMER_INLINE void framer_take_header(struct framer *f, __u32 slot)
{
	struct framer_stream *s = framer_stream(f);

	if (!s->header_bytes && !s->continued && f->direction == FRAMER_REQUEST)
		f->conversation.request.start_ns = f->entered_ns ? f->entered_ns : framer_now(f);
	if (!s->header_bytes && framer_available(f) >= MYSQL_HEADER_SIZE) {
		s->left = window_u24(f, f->window_at) | (__u32)window_byte(f, f->window_at + 3) << 24;
		framer_advance(f, MYSQL_HEADER_SIZE);
	} else {
		s->left = s->left >> 8 | (__u32)window_byte(f, f->window_at) << 24;
		framer_advance(f, 1);
		if (++s->header_bytes < MYSQL_HEADER_SIZE)
			return;
		s->header_bytes = 0;
	}
	framer_header(slot);
}

FRAMER_FUNCTION int framer_take_head(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	struct framer_stream *s;

	if (!f)
		return 0;
	c = &f->conversation;
	if (!c->known && !framer_stream(f)->have)
		login_notice_greeting(f, window_byte(f, f->window_at));
	s = framer_stream(f);
	if (!s->have) {
		__u8 first = window_byte(f, f->window_at);
		__u32 size;

		if (c->phase != PHASE_COMMANDS)
			size = login_head_size(f);
		else if (f->direction == FRAMER_REQUEST)
			size = request_head_size(c, first);
		else
			size = reply_head_size(c, first);
		s->want = framer_min(size, s->length);
		if (hello_is_due(f))
			names_read(slot, COM_SLEEP);
		else if (c->phase == PHASE_COMMANDS && f->direction == FRAMER_REQUEST &&
			 (first == COM_INIT_DB || first == COM_CHANGE_USER))
			names_read(slot, first);
	}
	s->left -= framer_collect(slot, s->want);
	if (s->have < s->want)
		return 0;
	s->stage = STAGE_BODY;
	if (c->phase != PHASE_COMMANDS)
		return login_head(f, slot);
	return f->direction == FRAMER_REQUEST ? request_head(f, slot) : 0;
}

/* Passes on up to `size` bytes at the cursor, as part of a statement or of an error's text. */
FRAMER_FUNCTION int framer_take_text(__u32 slot, __u32 kind, __u32 offset, __u32 size)
{
	struct framer *f = framer_at(slot);
	__u32 piece = framer_min(size, MYSQL_PIECE_MAX);

	if (!f)
		return 0;
	if (framer_read(framer_text(f), piece, f->address))
		return framer_lose(slot, FRAMER_UNREADABLE);
	framer_send_text(slot, kind,
			 f->conversation.serial + (kind == MYSQL_TEXT ? f->conversation.waiting : 0), offset,
			 piece);
	return piece;
}

/* Deals with some of the `size` bytes of body at the cursor. Returns how many. */
FRAMER_FUNCTION int framer_take_body(__u32 slot, __u32 size)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	struct framer_stream *s;
	__u32 used;

	if (!f)
		return 0;
	c = &f->conversation;
	s = framer_stream(f);
	if (f->direction == FRAMER_REPLY && c->phase != PHASE_GREETING) {
		if (!f->wants_messages || !c->waiting || s->ignored || !is_error(s) || !has_sql_state(s) ||
		    c->message_length >= MYSQL_MESSAGE_MAX)
			return size;
		used = framer_take_text(slot, MYSQL_MESSAGE, c->message_length,
					framer_min(size, MYSQL_MESSAGE_MAX - c->message_length));
		c->message_length += used;
		return used;
	}
	if (c->field == FIELD_NONE)
		return size;
	if (c->skip) {
		used = framer_min(size, c->skip);
		c->skip -= used;
		return used;
	}
	if (c->field != FIELD_TEXT) {
		if (!framer_fill(f, slot))
			return 0;
		if (c->phase != PHASE_GREETING)
			return attribute_byte(slot, window_byte(f, f->window_at));
		greeting_byte(c, window_byte(f, f->window_at));
		return 1;
	}
	if (c->request.text_length >= f->text_limit) {
		c->request.truncated = 1;
		c->field = FIELD_NONE;
		return size;
	}
	used = framer_take_text(slot, MYSQL_TEXT, c->request.text_length,
				framer_min(size, f->text_limit - c->request.text_length));
	c->request.text_length += used;
	return used;
}

FRAMER_INLINE void framer_packet_end(struct framer *f, __u32 slot)
{
	struct framer_stream *s = framer_stream(f);

	s->stage = STAGE_HEADER;
	s->continued = s->length == MYSQL_PACKET_MAX;
	if (s->continued || s->ignored)
		return;
	if (f->conversation.phase != PHASE_COMMANDS)
		login_end(slot);
	else if (f->direction == FRAMER_REQUEST)
		request_end(f, slot);
	else
		reply_end(slot);
}

/* Whether a packet that ends a reply starts at `at` and ends with the window. */
FRAMER_FUNCTION int framer_ends_reply(__u32 slot, __u32 at)
{
	struct framer *f = framer_at(slot);
	__u32 length;

	if (!f || at + MYSQL_HEADER_SIZE + MYSQL_EOF_SIZE > f->window_end)
		return 0;
	length = window_u24(f, at);
	if (at + MYSQL_HEADER_SIZE + length != f->window_end)
		return 0;
	if (window_byte(f, at + MYSQL_HEADER_SIZE) == MYSQL_ERR)
		return length >= MYSQL_ERR_HEAD && window_byte(f, at + MYSQL_HEADER_SIZE + 3) == '#';
	return window_byte(f, at + MYSQL_HEADER_SIZE) == MYSQL_EOF &&
	       (length == MYSQL_EOF_SIZE || !window_byte(f, at + MYSQL_HEADER_SIZE + 1));
}

/* Finds the framing again, backwards from the end of the call: a server's last packet ends a write. */
FRAMER_FUNCTION int framer_take_tail(__u32 slot)
{
	struct framer *f = framer_at(slot);

	if (!f)
		return 0;
	f->conversation.reply_ns = framer_now(f);
	f->window_end = 0;
	framer_advance(f, f->left - framer_min(f->left, f->last_segment ? FRAMER_TAIL : 0));
	if (!f->left || !framer_fill(f, slot))
		return 0;
	for (__u32 at = 0; at < FRAMER_TAIL; at++) {
		if (!framer_ends_reply(slot, at))
			continue;
		framer_opaque(at);
		framer_advance(f, at);
		f->conversation.sequence = window_byte(f, f->window_at + 3);
		f->conversation.expect = EXPECT_ROWS;
		return 0;
	}
	framer_advance(f, f->left);
	return 0;
}

FRAMER_INLINE bool framer_is_at_row(struct framer *f)
{
	struct framer_conversation *c = &f->conversation;
	const struct framer_stream *s = &c->streams[FRAMER_REPLY];

	return f->direction == FRAMER_REPLY && c->expect == EXPECT_ROWS && !s->header_bytes &&
	       !s->continued && answered_command(c) != COM_FIELD_LIST;
}

/* Goes as far through one packet as the window allows. */
FRAMER_INLINE void framer_packet(struct framer *f, __u32 slot)
{
	struct framer_stream *s = framer_stream(f);

	if (s->stage != STAGE_BODY && !framer_fill(f, slot))
		return;
	if (s->stage == STAGE_HEADER) {
		if (framer_is_at_row(f) && framer_rows(slot))
			return;
		framer_take_header(f, slot);
	}
	if (s->stage == STAGE_HEAD && framer_available(f))
		framer_take_head(slot);
	s = framer_stream(f); /* a greeting changes it */
	if (s->stage == STAGE_BODY && s->left && f->left && !f->stopped) {
		__u32 used = framer_take_body(slot, framer_min(s->left, f->left));

		s->left -= used;
		framer_advance(f, used);
	}
	if (s->stage == STAGE_BODY && !s->left && !f->stopped)
		framer_packet_end(f, slot);
	if (f->conversation.expect == EXPECT_NOTHING)
		framer_finish(slot);
}

/* Returns 0 when nothing is left to do. */
FRAMER_FUNCTION int framer_step(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;

	if (!f || f->stopped)
		return 0;
	c = &f->conversation;
	/* A command with no reply waits its turn, so that a CLOSE is not reported before the EXECUTE it
	 * follows. */
	if (c->waiting && !command_has_reply(answered_command(c))) {
		framer_finish(slot);
	} else if (!f->left) {
		if (f->last_segment)
			return 0;
		f->window_end = 0;
		if (!framer_next_segment(slot))
			framer_lose(slot, FRAMER_UNREADABLE);
	} else if (c->expect == EXPECT_TAIL) {
		framer_take_tail(slot);
	} else {
		framer_packet(f, slot);
	}
	return 1;
}

FRAMER_FUNCTION int framer_burst(__u32 slot)
{
	for (int i = 0; i < FRAMER_BURST_STEPS; i++)
		if (!framer_step(slot))
			return 0;
	return 1;
}

/* Returns true if the budget ran out. */
FRAMER_INLINE bool framer_run(__u32 slot)
{
	for (int i = 0; i < FRAMER_BURSTS; i++)
		if (!framer_burst(slot))
			return false;
	return true;
}

/* Follows the conversation through the bytes of one read or write, and sets `verdict`. */
FRAMER_INLINE void framer_feed(struct framer *f, __u32 slot)
{
	struct framer_conversation *c = &f->conversation;
	bool turn = c->inbound != f->inbound;

	f->direction = f->inbound == c->client ? FRAMER_REPLY : FRAMER_REQUEST;
	f->verdict = VERDICT_FOLLOW;
	f->stopped = 0;
	f->window_end = 0;
	f->now_ns = 0;
	f->has_names = false;
	c->inbound = f->inbound;
	/* A missed reply would look like a pipeline, and pair each later reply with the command before its
	 * own. */
	if (f->gap && f->direction == FRAMER_REQUEST) {
		f->gap = false;
		if (c->waiting && c->expect != EXPECT_TAIL && c->expect != EXPECT_UPLOAD &&
		    c->expect != EXPECT_LOGIN) {
			framer_reject(slot);
			f->verdict = VERDICT_FOLLOW;
			f->stopped = 0;
			turn = true;
		}
	}
	if (c->phase == PHASE_SEEKING) {
		if (!turn || f->direction != FRAMER_REQUEST)
			return;
		c->phase = PHASE_COMMANDS;
	}
	if (!c->proven && c->phase == PHASE_COMMANDS && f->direction == FRAMER_REPLY &&
	    !(c->waiting && is_between_packets(&c->streams[FRAMER_REQUEST]))) {
		framer_reject(slot);
		return;
	}
	/* The client speaks again, so the reply whose end was not found is over. */
	if (c->expect == EXPECT_TAIL && f->direction == FRAMER_REQUEST)
		framer_finish(slot);
	if (!framer_run(slot))
		return;
	if (f->direction == FRAMER_REPLY && c->proven && c->waiting == 1 && !c->untracked) {
		reset_stream(&c->streams[FRAMER_REPLY]);
		c->expect = EXPECT_TAIL;
		c->rows_unknown = 1;
		c->reply_ns = framer_now(f);
		if (!framer_run(slot))
			return;
	}
	framer_reject(slot);
}
