/*
 * Splits the bytes of a connection into messages, however they are spread over calls, and writes the
 * transcript that events.h describes. Only what is chosen here leaves the kernel.
 */
#pragma once

#include "probes/sets/postgres/framer_state.h"

/* A call has FRAMER_LOOP squared steps. A step is a message, a run of rows, or a byte of a name. */
#define FRAMER_LOOP 256
#define FRAMER_ROWS_PER_STEP 16
/* The most that a step adds to the transcript, but for a copy. */
#define FRAMER_STEP_BYTES 8
/* A connection is not joined at a longer message. */
#define FRAMER_JOIN_MAX 0xffffff
/* A standby's report of its progress, in the first six bytes of its message. */
#define STANDBY_REPORT 0x640000002672

enum framer_key {
	KEY_OTHER,
	KEY_USER,
	KEY_DATABASE,
	KEY_REPLICATION,
};

/* Stops the compiler from dropping a bound that it can prove and the verifier cannot. */
#define framer_opaque(value) __asm__ volatile("" : "+r"(value))

POSTGRES_INLINE __u32 framer_least(__u32 a, __u32 b)
{
	return a < b ? a : b;
}

POSTGRES_INLINE struct framer_stream *framer_stream(struct framer *f)
{
	return f->is_reply ? &f->conversation.replies : &f->conversation.requests;
}

POSTGRES_INLINE __u8 framer_peek(const struct framer *f, __u64 ahead)
{
	ahead += f->window_at;
	framer_opaque(ahead);
	return f->window[ahead & (FRAMER_WINDOW - 1)];
}

POSTGRES_INLINE __u32 framer_peek_length(const struct framer *f)
{
	return (__u32)framer_peek(f, 1) << 24 | framer_peek(f, 2) << 16 | framer_peek(f, 3) << 8 |
	       framer_peek(f, 4);
}

POSTGRES_INLINE bool framer_has(const struct framer *f, __u32 bytes)
{
	return f->window_at + bytes <= f->window_end;
}

POSTGRES_INLINE void framer_pass(struct framer *f, __u32 bytes)
{
	f->address += bytes;
	f->left -= bytes;
	f->window_at += bytes;
}

POSTGRES_INLINE void framer_put(struct framer *f, __u8 byte)
{
	__u64 at = f->out.size++;

	framer_opaque(at);
	f->out.bytes[at & (POSTGRES_TRANSCRIPT_MAX - 1)] = byte;
}

POSTGRES_INLINE void framer_put_head(struct framer *f, const struct framer_stream *s, __u8 type, __u32 number)
{
	if (!f->out.first_at) {
		f->out.first_ns = s->began_ns;
		f->out.first_at = f->out.size + 1;
	}
	framer_put(f, type);
	for (int shift = 0; shift < 32; shift += 8)
		framer_put(f, number >> shift);
}

POSTGRES_INLINE int framer_end(struct framer *f, enum framer_verdict verdict)
{
	f->verdict = verdict;
	f->stopped = true;
	return false;
}

POSTGRES_INLINE void framer_seek_anew(struct framer_conversation *c, bool mid_turn)
{
	c->shared.phase = PHASE_SEEKING;
	c->shared.mid_turn = mid_turn;
	c->shared.waiting = c->shared.copying = 0;
	c->requests.stage = c->replies.stage = STAGE_HEADER;
	c->requests.count = c->replies.count = c->requests.untyped = 0;
	c->replies.rows = 0;
}

/* Gives up on all that is under way. Guessing instead could take a row for a statement. */
POSTGRES_INLINE int framer_lose(struct framer *f, enum postgres_gap why)
{
	f->gap = why | (f->is_reply ? 0 : GAP_PARSE);
	f->ends_work = true;
	f->brings_work = false;
	framer_seek_anew(&f->conversation, !f->is_reply);
	return framer_end(f, f->conversation.shared.known ? VERDICT_FOLLOW : VERDICT_FOREIGN);
}

POSTGRES_INLINE void framer_prove(struct framer *f, __u32 slot)
{
	if (f->conversation.shared.counted)
		return;
	f->conversation.shared.known = f->conversation.shared.counted = true;
	framer_send_notice(slot, POSTGRES_DECODED);
}

POSTGRES_INLINE void framer_skip_rest(struct framer_stream *s)
{
	s->stage = s->left ? STAGE_SKIP : STAGE_HEADER;
	s->count = 0;
}

/* Starts an entry that has up to `limit` bytes of the message. */
POSTGRES_INLINE void framer_keep(struct framer *f, struct framer_stream *s, __u8 type, __u32 limit)
{
	s->keep = framer_least(s->left, limit);
	framer_put_head(f, s, type, s->keep);
	if (s->keep)
		s->stage = STAGE_COPY;
}

POSTGRES_INLINE int framer_leave_replication(struct framer *f)
{
	framer_put_head(f, &f->conversation.requests, REQUEST_REPLICATION, 0);
	return framer_end(f, VERDICT_FINISHED);
}

/* ---- Joining ---- */

POSTGRES_INLINE bool framer_joins_at(__u8 type)
{
	return type == REQUEST_QUERY || type == REQUEST_PARSE || type == REQUEST_BIND;
}

POSTGRES_INLINE bool framer_is_opening(__u32 length, __u32 code)
{
	if (code == OPENING_TLS || code == OPENING_GSS)
		return length == POSTGRES_OPENING_SIZE;
	return length > POSTGRES_OPENING_SIZE && length <= POSTGRES_OPENING_MAX &&
	       (code >> 16 == OPENING_MAJOR || code == OPENING_CANCEL);
}

/* Whether a client's turn can start with `size` bytes, up to eight. Zeros follow them. */
POSTGRES_INLINE bool framer_may_begin(const __u8 *bytes, __u32 size)
{
	__u32 length = bytes[2] << 16 | bytes[3] << 8 | bytes[4];

	/* Another SQL set's servers read four bytes at a time, and greet with what can pass for a message of
	 * ten. */
	if (!size || size == 4 || bytes[1])
		return false;
	if (bytes[0])
		return framer_joins_at(bytes[0]) &&
		       (size < POSTGRES_HEADER_SIZE || (length > POSTGRES_LENGTH_SIZE &&
							(length != 10 || bytes[5] < '0' || bytes[5] > '9')));
	return size < POSTGRES_OPENING_SIZE ||
	       framer_is_opening(length >> 8,
				 (__u32)bytes[4] << 24 | bytes[5] << 16 | bytes[6] << 8 | bytes[7]);
}

/* At the first byte of a call, or the first after a message that left it seeking. */
FRAMER_FUNCTION int framer_seek(__u32 slot)
{
	struct framer *f = framer_at(slot);
	union framer_shared *shared;
	__u8 first;

	if (!f)
		return false;
	shared = &f->conversation.shared;
	first = framer_peek(f, 0);
	if (!f->is_reply && !shared->mid_turn && (!first || framer_joins_at(first))) {
		f->conversation.requests.untyped = !first;
		shared->phase = PHASE_COMMANDS;
		return true;
	}
	if (!f->is_reply && framer_has(f, POSTGRES_HEADER_SIZE + 1) &&
	    ((__u64)first << 40 | (__u64)framer_peek_length(f) << 8 | framer_peek(f, 5)) == STANDBY_REPORT)
		return framer_leave_replication(f);
	shared->mid_turn = !f->is_reply;
	return framer_end(f, shared->known ? VERDICT_FOLLOW : VERDICT_FOREIGN);
}

/* The answer to a request for TLS, or for GSSAPI's encryption. */
FRAMER_FUNCTION int framer_negotiate(__u32 slot)
{
	struct framer *f = framer_at(slot);
	__u8 answer;

	if (!f)
		return false;
	if (!f->is_reply)
		return framer_lose(f, GAP_FRAMING);
	answer = framer_peek(f, 0);
	framer_seek_anew(&f->conversation, false);
	if (answer == 'N')
		return framer_end(f, VERDICT_FOLLOW);
	if (answer != 'S' && answer != 'G')
		return framer_end(f, VERDICT_FINISHED);
	f->conversation.shared.encrypted = true;
	framer_send_notice(slot, answer == 'S' ? POSTGRES_TLS_STARTED : POSTGRES_UNREADABLE);
	return framer_end(f, answer == 'S' ? VERDICT_FOLLOW : VERDICT_FINISHED);
}

/* ---- Messages ---- */

FRAMER_FUNCTION int framer_open(__u32 slot, __u32 length, __u32 code)
{
	struct framer *f = framer_at(slot);
	struct framer_stream *s;

	if (!f)
		return false;
	if (!framer_is_opening(length, code))
		return framer_lose(f, GAP_FRAMING);
	s = &f->conversation.requests;
	s->untyped = false;
	s->left = length - POSTGRES_OPENING_SIZE;
	f->conversation.shared.known = true;
	if (code == OPENING_TLS || code == OPENING_GSS) {
		f->conversation.shared.phase = PHASE_NEGOTIATING;
	} else if (code == OPENING_CANCEL) {
		framer_prove(f, slot);
		framer_put_head(f, s, REQUEST_CANCEL, 0);
		f->commands++;
		return framer_end(f, VERDICT_FINISHED);
	} else {
		f->conversation.shared.phase = PHASE_LOGIN;
		s->stage = STAGE_KEY;
		s->word = 0;
	}
	return true;
}

FRAMER_FUNCTION int framer_request(__u32 slot, __u32 type)
{
	struct framer *f = framer_at(slot);
	union framer_shared *shared;
	struct framer_stream *s;

	if (!f)
		return false;
	shared = &f->conversation.shared;
	s = &f->conversation.requests;
	switch (type) {
	case REQUEST_QUERY:
	case REQUEST_PARSE:
		/* With the name before it, and a byte more to show whether it goes on. */
		framer_keep(f, s, type, f->text_limit + 1 + (type == REQUEST_PARSE ? POSTGRES_NAME_SIZE : 0));
		break;
	case REQUEST_BIND:
	case REQUEST_EXECUTE:
	case REQUEST_CLOSE:
		framer_put_head(f, s, type, 0);
		s->stage = STAGE_NAMES;
		s->count = postgres_names_in(type);
		s->keep = POSTGRES_NAME_SIZE;
		break;
	case REQUEST_SYNC:
	case REQUEST_TERMINATE:
	case REQUEST_COPY_DONE:
		if (s->left)
			return framer_lose(f, GAP_FRAMING);
		/* fall through */
	case REQUEST_DESCRIBE:
	case REQUEST_FUNCTION:
	case REQUEST_COPY_FAIL:
		framer_put_head(f, s, type, 0);
		break;
	case REQUEST_FLUSH:
	case REQUEST_COPY_DATA:
	case REQUEST_PASSWORD:
		return true;
	default:
		return framer_lose(f, GAP_FRAMING);
	}
	f->commands += postgres_is_command(type);
	f->has_parse |= type == REQUEST_PARSE;
	if (shared->sure)
		framer_prove(f, slot);
	if (type == REQUEST_TERMINATE && !shared->waiting)
		return framer_end(f, VERDICT_FINISHED);
	if (!shared->client) {
		shared->waiting += postgres_is_sync_point(type);
		f->brings_work |= postgres_is_work(type);
	}
	return true;
}

POSTGRES_INLINE void framer_ready(struct framer *f, __u32 slot)
{
	union framer_shared *shared = &f->conversation.shared;

	if (shared->phase == PHASE_LOGIN) {
		shared->phase = PHASE_COMMANDS;
		framer_send_names(slot);
	} else if (shared->waiting) {
		shared->waiting--;
	}
	f->ends_work = true;
}

FRAMER_FUNCTION int framer_reply(__u32 slot, __u32 type)
{
	struct framer *f = framer_at(slot);
	struct framer_stream *s;

	if (!f)
		return false;
	s = &f->conversation.replies;
	/* As proof, a reply must follow a request that ended just where its length said. */
	if (!f->conversation.shared.known &&
	    (f->conversation.requests.stage != STAGE_HEADER || f->conversation.requests.count))
		return framer_lose(f, GAP_FRAMING);
	switch (type) {
	case REPLY_READY:
		if (s->left != 1)
			return framer_lose(f, GAP_FRAMING);
		framer_keep(f, s, type, 1);
		framer_ready(f, slot);
		break;
	case REPLY_COMPLETE:
	case REPLY_EMPTY:
	case REPLY_SUSPENDED:
	case REPLY_ERROR:
		if (type == REPLY_COMPLETE)
			framer_keep(f, s, type, POSTGRES_TAG_MAX);
		else
			framer_put_head(f, s, type, type == REPLY_EMPTY ? 0 : s->rows);
		if (type == REPLY_ERROR)
			s->stage = STAGE_FIELD_CODE;
		s->rows = 0;
		f->ends_work |= !f->conversation.shared.waiting && !f->conversation.shared.copying;
		f->conversation.shared.copying = false;
		break;
	case REPLY_KEY: /* the secret that follows the PID stays here */
		framer_keep(f, s, type, POSTGRES_PID_SIZE);
		break;
	case REPLY_COPY_IN: /* the server ignores a Sync that has come already */
		f->conversation.shared.waiting = 0;
		f->conversation.shared.copying = !f->conversation.shared.client;
		/* fall through */
	case REPLY_PARSED:
	case REPLY_BOUND:
	case REPLY_CLOSED:
	case REPLY_COLUMNS:
	case REPLY_NO_COLUMNS:
		framer_put_head(f, s, type, 0);
		break;
	case REPLY_COPY_BOTH:
		framer_put_head(f, s, type, 0);
		return framer_end(f, VERDICT_FINISHED);
	case REPLY_ROW:
	case REPLY_COPY_DATA:
		s->rows++;
		break;
	case REPLY_NOTIFICATION:
	case REPLY_COPY_OUT:
	case REPLY_NOTICE:
	case REPLY_AUTHENTICATION:
	case REPLY_SETTING:
	case REPLY_FUNCTION:
	case REPLY_COPY_DONE:
	case REPLY_PARAMETERS:
	case REPLY_VERSION:
		break;
	default:
		return framer_lose(f, GAP_FRAMING);
	}
	framer_prove(f, slot);
	return true;
}

/* Passes over rows that are whole in this segment. Returns whether there was one. */
FRAMER_FUNCTION int framer_skip_rows(__u32 slot)
{
	struct framer *f = framer_at(slot);
	int count = 0;

	if (!f)
		return false;
	for (; count < FRAMER_ROWS_PER_STEP && framer_has(f, POSTGRES_HEADER_SIZE); count++) {
		__u32 length = framer_peek_length(f);

		if (framer_peek(f, 0) != REPLY_ROW || length < POSTGRES_LENGTH_SIZE || length >= f->left)
			break;
		framer_pass(f, 1 + length);
		f->conversation.replies.rows++;
	}
	return count;
}

FRAMER_FUNCTION int framer_header(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_stream *s;
	__u32 length;

	if (!f)
		return false;
	s = framer_stream(f);
	if (!s->count)
		s->began_ns = f->out.start_ns;
	if (!s->count && !s->untyped && framer_has(f, POSTGRES_HEADER_SIZE)) {
		if (f->is_reply && framer_peek(f, 0) == REPLY_ROW && framer_skip_rows(slot))
			return true;
		s->word = (__u64)framer_peek(f, 0) << 32 | framer_peek_length(f);
		framer_pass(f, POSTGRES_HEADER_SIZE);
	} else {
		s->word = s->word << 8 | framer_peek(f, 0);
		framer_pass(f, 1);
		if (++s->count < (s->untyped ? POSTGRES_OPENING_SIZE : POSTGRES_HEADER_SIZE))
			return true;
		s->count = 0;
	}
	length = s->word;
	if (s->untyped)
		return framer_open(slot, s->word >> 32, s->word);
	if (length < POSTGRES_LENGTH_SIZE ||
	    length > (f->conversation.shared.known ? POSTGRES_LENGTH_MAX : FRAMER_JOIN_MAX))
		return framer_lose(f, GAP_FRAMING);
	s->left = length - POSTGRES_LENGTH_SIZE;
	framer_skip_rest(s);
	return f->is_reply ? framer_reply(slot, s->word >> 32 & 0xff)
			   : framer_request(slot, s->word >> 32 & 0xff);
}

/* ---- Strings ---- */

POSTGRES_INLINE void framer_put_string_byte(struct framer *f, struct framer_stream *s, __u8 byte)
{
	if (byte && !s->keep)
		return;
	s->keep -= byte != 0;
	framer_put(f, byte);
}

/* An error's detail quotes rows, and its text may quote a literal or, in a login, a mistyped password. */
POSTGRES_INLINE void framer_error_byte(struct framer *f, struct framer_stream *s, __u8 byte)
{
	bool with_text = f->wants_messages && f->conversation.shared.phase != PHASE_LOGIN;

	if (s->stage == STAGE_FIELD_CODE && byte) {
		s->stage = STAGE_FIELD;
		s->field = byte == ERROR_STATE || byte == ERROR_SEVERITY || (byte == ERROR_TEXT && with_text)
				   ? byte
				   : 0;
		s->keep = byte == ERROR_TEXT ? POSTGRES_MESSAGE_MAX : POSTGRES_TAG_MAX;
		if (s->field)
			framer_put(f, byte);
		return;
	}
	if (s->stage == STAGE_FIELD) {
		if (s->field)
			framer_put_string_byte(f, s, byte);
		if (s->field == ERROR_TEXT && byte && !s->keep)
			framer_put(f, byte = 0);
		if (byte)
			return;
		s->stage = STAGE_FIELD_CODE;
		if (s->field != (with_text ? ERROR_TEXT : ERROR_STATE))
			return;
	}
	framer_put(f, 0);
	framer_skip_rest(s);
}

/* By its length and its last eight bytes. */
POSTGRES_INLINE enum framer_key framer_key_of(const struct framer_stream *s)
{
	if (s->count == 4 && s->word == 0x75736572) /* user */
		return KEY_USER;
	if (s->count == 8 && s->word == 0x6461746162617365) /* database */
		return KEY_DATABASE;
	return s->count == 11 && s->word == 0x6c69636174696f6e ? KEY_REPLICATION : KEY_OTHER;
}

/* Whether a value with this byte at this place is not false, no, 0 or off. */
POSTGRES_INLINE bool framer_may_be_true(const struct framer_stream *s, __u8 byte)
{
	__u8 letter = byte | 0x20;

	if (s->count == 0)
		return byte && letter != 'f' && letter != 'n' && letter != 'o' && byte != '0';
	return s->count == 1 && (s->word | 0x20) == 'o' && letter == 'n';
}

FRAMER_FUNCTION int framer_login_byte(__u32 slot, __u32 byte)
{
	struct framer *f = framer_at(slot);
	struct framer_stream *s;

	if (!f)
		return false;
	s = &f->conversation.requests;
	if (s->stage == STAGE_KEY && !byte && !s->count) {
		framer_prove(f, slot);
		framer_put_head(f, s, REQUEST_LOGIN, 0);
		framer_skip_rest(s);
		return true;
	}
	if (s->stage == STAGE_VALUE && s->field == KEY_REPLICATION && framer_may_be_true(s, byte))
		return framer_leave_replication(f);
	if (s->stage == STAGE_VALUE && (s->field == KEY_USER || s->field == KEY_DATABASE))
		framer_keep_name(slot, (s->field == KEY_USER ? 0 : POSTGRES_NAME_SIZE) + s->count,
				 s->count < POSTGRES_NAME_SIZE - 1 ? byte : 0);
	if (byte) {
		s->word = s->word << 8 | byte;
		s->count += s->count < POSTGRES_NAME_SIZE - 1;
		return true;
	}
	s->field = framer_key_of(s);
	s->stage = s->stage == STAGE_KEY ? STAGE_VALUE : STAGE_KEY;
	s->word = s->count = 0;
	return true;
}

FRAMER_FUNCTION int framer_byte(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_stream *s;
	__u8 byte;

	if (!f)
		return false;
	s = framer_stream(f);
	if (!s->left)
		return framer_lose(f, GAP_FRAMING);
	byte = framer_peek(f, 0);
	framer_pass(f, 1);
	s->left--;
	if (s->stage >= STAGE_KEY)
		return framer_login_byte(slot, byte);
	if (s->stage != STAGE_NAMES) {
		framer_error_byte(f, s, byte);
		return true;
	}
	framer_put_string_byte(f, s, byte);
	if (!byte)
		s->keep = POSTGRES_NAME_SIZE;
	if (!byte && !--s->count)
		framer_skip_rest(s);
	return true;
}

/* ---- The loop ---- */

FRAMER_FUNCTION int framer_body(__u32 slot)
{
	struct framer *f = framer_at(slot);
	struct framer_stream *s;
	__u64 at;
	__u32 size;

	if (!f)
		return false;
	s = framer_stream(f);
	size = framer_least(s->left, f->left);
	if (s->stage == STAGE_COPY) {
		at = f->out.size;
		size = framer_least(framer_least(size, s->keep), POSTGRES_TRANSCRIPT_MAX - at);
		framer_opaque(at);
		if (size == 1 && framer_has(f, 1))
			f->out.bytes[at & (POSTGRES_TRANSCRIPT_MAX - 1)] = framer_peek(f, 0);
		else if (framer_read(f->out.bytes + (at & (POSTGRES_TRANSCRIPT_MAX - 1)), size, f->address))
			return framer_lose(f, GAP_UNREADABLE);
		f->out.size += size;
		s->keep -= size;
	}
	framer_pass(f, size);
	s->left -= size;
	if (s->stage == STAGE_SKIP || !s->keep)
		framer_skip_rest(s);
	return true;
}

/* Returns whether there is more to do. */
FRAMER_FUNCTION int framer_step(__u32 slot)
{
	struct framer *f = framer_at(slot);
	__u8 stage;

	if (!f || f->stopped)
		return false;
	if (!f->left) {
		if (f->last_segment)
			return framer_end(f, VERDICT_FOLLOW);
		f->window_at = f->window_end = 0;
		return framer_next_segment(slot) || framer_lose(f, GAP_UNREADABLE);
	}
	if (f->out.size > POSTGRES_TRANSCRIPT_MAX - FRAMER_STEP_BYTES)
		framer_send(slot);
	stage = framer_stream(f)->stage;
	if (stage == STAGE_SKIP || stage == STAGE_COPY)
		return framer_body(slot);
	if (!framer_has(f, framer_least(POSTGRES_HEADER_SIZE, f->left))) {
		f->window_at = 0;
		f->window_end = framer_least(f->left, FRAMER_WINDOW);
		if (framer_read(f->window, f->window_end, f->address))
			return framer_lose(f, GAP_UNREADABLE);
	}
	if (f->conversation.shared.phase == PHASE_SEEKING)
		return framer_seek(slot);
	if (f->conversation.shared.phase == PHASE_NEGOTIATING)
		return framer_negotiate(slot);
	return stage == STAGE_HEADER ? framer_header(slot) : framer_byte(slot);
}

/* The verifier checks a global function once, so loops that are nested through them cost it little. */
FRAMER_FUNCTION int framer_steps(__u32 slot)
{
	for (int i = 0; i < FRAMER_LOOP; i++)
		if (!framer_step(slot))
			return false;
	return true;
}

/* Takes a whole call. The host then sends what is left in `out`, and acts on `verdict` and `gap`. */
POSTGRES_INLINE void framer_feed(struct framer *f, __u32 slot)
{
	for (int i = 0; i < FRAMER_LOOP; i++)
		if (!framer_steps(slot))
			return;
	framer_lose(f, GAP_FRAMING);
}
