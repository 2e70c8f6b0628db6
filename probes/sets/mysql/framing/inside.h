/*
 * The framer's part for a connection that is read from inside the server. A command comes already taken
 * apart, one at a time, and only its reply is a stream of packets.
 */
#pragma once

#include "probes/sets/mysql/framing/common.h"

/* Gives up whatever is under way, without counting it, and is ready for a command. */
FRAMER_INLINE void inside_reset(struct framer_conversation *c)
{
	/* The decoder takes a gap in the serial numbers for a lost command. */
	c->serial += c->waiting + c->receiving;
	c->waiting = c->receiving = 0;
	c->untracked = 0;
	c->stray_eof = 0;
	c->field = FIELD_NONE;
	c->phase = PHASE_COMMANDS;
	c->client = false;
	c->inside = true;
	reset_reply(c);
	reset_stream(&c->streams[FRAMER_REQUEST]);
	reset_stream(&c->streams[FRAMER_REPLY]);
}

/* After inside_reset(). The caller passes the first `request.text_length` bytes of its text on. */
FRAMER_INLINE void inside_command(struct framer_conversation *c, __u8 command, __u32 statement_id,
				  __u32 text_size, __u32 text_limit, __u64 start_ns)
{
	c->request = (struct framer_request){
		.start_ns = start_ns,
		.statement_id = mysql_names_statement(command) ? statement_id : 0,
		.command = command,
		.reply_sequence = 1,
	};
	if (mysql_carries_text(command)) {
		c->request.text_length = framer_min(text_size, text_limit);
		c->request.truncated = text_size > text_limit;
	}
	*queue_at(c, c->serial) = c->request;
	c->waiting = 1;
	c->known = c->proven = c->inbound = true;
}
