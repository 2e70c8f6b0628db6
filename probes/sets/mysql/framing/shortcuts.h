/*
 * Short cuts past the framer for the commonest calls: a lone header, a whole query or execution, and a whole
 * simple reply. They work in place and call nothing, which makes them several times cheaper. Each leaves the
 * conversation as the framer would have, or declines and leaves it untouched; the tests hold the two equal.
 */
#pragma once

#include "probes/sets/mysql/framing/request.h"

#define SHORTCUT_PACKETS 40

/* Told the truth, clang would load a byte at a time. Both of BPF's targets load from any address. */
#ifdef __bpf__
#define UNALIGNED 4
#else
#define UNALIGNED 1
#endif

enum shortcut {
	SHORTCUT_DECLINED,
	SHORTCUT_HEADER,
	SHORTCUT_COMMAND, /* its text, if any, is the end of the call */
};

typedef __u32 __attribute__((may_alias, aligned(UNALIGNED))) unaligned_u32;

FRAMER_INLINE __u32 load_u32(const __u8 *bytes)
{
	return *(const unaligned_u32 *)bytes;
}

/* Whether it is worth reading the call's bytes for a short cut. */
FRAMER_INLINE bool shortcut_may_apply(struct framer_conversation *c, bool inbound, __u32 size)
{
	const struct framer_stream *request = &c->streams[FRAMER_REQUEST];

	if (size > SHORTCUT_BYTES || size < MYSQL_HEADER_SIZE || !c->proven ||
	    (c->phase | c->names | c->untracked | c->stray_eof | c->replying | c->receiving) ||
	    !is_between_packets(&c->streams[FRAMER_REPLY]))
		return false;
	if (inbound == c->client)
		return c->waiting == 1 && is_between_packets(request) &&
		       mysql_runs_statement(answered_command(c));
	return !c->waiting &&
	       (is_between_packets(request) || (request->stage == STAGE_HEAD && !request->have));
}

/* Where a query's text starts in its payload, or 0 if attributes are in the way. */
FRAMER_INLINE __u32 shortcut_text_at(const struct framer_conversation *c, const __u8 *payload)
{
	if (c->has_attributes == ANSWER_NO || (c->has_attributes == ANSWER_UNKNOWN && payload[2] != 1))
		return 1;
	return payload[1] == 0 && payload[2] == 1 ? 3 : 0;
}

FRAMER_INLINE enum shortcut shortcut_request(struct framer_conversation *c, const __u8 *bytes, __u32 size,
					     __u32 text_limit, __u64 entered_ns)
{
	struct framer_stream *s = &c->streams[FRAMER_REQUEST];
	bool has_header = s->stage == STAGE_HEADER;
	__u32 length = has_header ? load_u32(bytes) : s->length; /* with a sequence id it is too long */
	const __u8 *payload = has_header ? bytes + MYSQL_HEADER_SIZE : bytes;
	bool whole = size == length + (has_header ? MYSQL_HEADER_SIZE : 0);
	__u32 text_at = length;

	if (length < STATEMENT_HEAD || length > SHORTCUT_BYTES)
		return SHORTCUT_DECLINED;
	if (whole && payload[0] != COM_STMT_EXECUTE) {
		text_at = payload[0] == COM_QUERY ? shortcut_text_at(c, payload) : 0;
		if (!text_at || length - text_at > text_limit)
			return SHORTCUT_DECLINED;
	} else if (!whole && !(has_header && size == MYSQL_HEADER_SIZE)) {
		return SHORTCUT_DECLINED;
	}

	c->inbound = !c->client;
	if (has_header) {
		c->request.start_ns = entered_ns ? entered_ns : framer_clock();
		c->request.reply_sequence = 1;
	}
	if (!whole) {
		s->length = s->left = length;
		s->have = s->ignored = s->long_head = 0;
		s->stage = STAGE_HEAD;
		return SHORTCUT_HEADER;
	}
	s->stage = STAGE_HEADER;
	c->request.command = payload[0];
	c->request.statement_id = payload[0] == COM_QUERY ? 0 : load_u32(payload + 1);
	c->request.text_length = length - text_at;
	c->request.truncated = 0;
	*queue_at(c, c->serial) = c->request;
	c->waiting = 1;
	return SHORTCUT_COMMAND;
}

/* The rows of a result that is complete in `bytes`, and where its last packet starts; or -1. */
FRAMER_INLINE int shortcut_rows(const struct framer_conversation *c, const __u8 *bytes, __u32 size,
				__u64 *last)
{
	__u32 length = load_u32(bytes) & MYSQL_PACKET_MAX, columns = bytes[MYSQL_HEADER_SIZE];
	__u32 eofs = c->old_eof == ANSWER_YES ? 2 : 1;
	__u32 others = 1 + (length == 2 && !bytes[MYSQL_HEADER_SIZE + 1] ? 0 : columns) + eofs;
	__u64 at = 0;

	if (c->old_eof == ANSWER_UNKNOWN || length > 2 || columns >= MYSQL_LOCAL_INFILE)
		return -1;
	for (__u32 packets = 1; packets <= SHORTCUT_PACKETS; packets++) {
		__u32 header;
		__u8 first;

		framer_opaque(at);
		at &= SHORTCUT_BYTES - 1;
		header = load_u32(bytes + at);
		first = bytes[at + MYSQL_HEADER_SIZE];
		length = header & MYSQL_PACKET_MAX;
		if (header >> 24 != packets || !length || first == MYSQL_ERR)
			break;
		/* Without a branch, so that the verifier has one path through the loop. */
		eofs -= (first + 2) >> 8;
		*last = at;
		at += MYSQL_HEADER_SIZE + length;
		if (at >= size)
			return at == size && first == MYSQL_EOF && !eofs ? (int)(packets - others) : -1;
	}
	return -1;
}

/* Returns false if it declines. Otherwise the command is over, and `result` describes it. */
FRAMER_INLINE bool shortcut_reply(struct framer_conversation *c, const __u8 *bytes, __u32 size,
				  struct mysql_command *result)
{
	const struct framer_request *request = queue_at(c, c->serial);
	__u32 status_at = 3;
	const __u8 *payload;
	__u64 last = 0;
	int rows;

	if (request->reply_sequence != 1)
		return false;
	if (bytes[MYSQL_HEADER_SIZE] == MYSQL_OK) {
		rows = load_u32(bytes) == (1 << 24 | (size - MYSQL_HEADER_SIZE))
			       ? bytes[MYSQL_HEADER_SIZE + 1]
			       : -1;
	} else {
		rows = shortcut_rows(c, bytes, size, &last);
		framer_opaque(last);
		last &= SHORTCUT_BYTES - 1;
	}
	if (rows < 0)
		return false;
	payload = bytes + last + MYSQL_HEADER_SIZE;
	size -= last + MYSQL_HEADER_SIZE;
	if (!last || size != MYSQL_EOF_SIZE) {
		status_at = 2 + lenenc_size(payload[2]);
		if (payload[1] >= MYSQL_LENENC_2 || size < status_at + 4)
			return false;
	}
	if (payload[status_at] & SERVER_MORE_RESULTS)
		return false;

	*result = (struct mysql_command){ .end_ns = framer_clock(), .rows = rows };
	result->status = add_status(0, payload[status_at], last);
	describe_command(c, result);
	c->logged_in = true;
	c->inbound = c->client;
	c->serial++;
	c->waiting = 0;
	return true;
}
