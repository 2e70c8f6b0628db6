/*
 * The user and the schema that a login, CHANGE_USER or INIT_DB asks for. The proof of the password lies
 * between them, and is passed over. They are passed on only once the server has agreed.
 */
#pragma once

#include "probes/sets/mysql/framing/common.h"

/* Appends the name at `at` in the window to f->names. Returns where it ends, or 0 if it is not all there. */
FRAMER_FUNCTION int names_take(__u32 slot, __u32 at, __u32 end, __u32 to)
{
	struct framer *f = framer_at(slot);

	for (__u32 i = 0; f && i < sizeof(f->names); i++) {
		__u64 place = to + i;
		char byte = (char)window_byte(f, at + i);

		framer_opaque(place);
		if (at + i >= end || place >= sizeof(f->names))
			break;
		f->names[place] = byte;
		if (!byte)
			return (int)(at + i + 1);
	}
	return 0;
}

/* The cursor is at the start of a packet's payload. `command` is COM_SLEEP for the answer to the greeting. */
FRAMER_FUNCTION int names_read(__u32 slot, __u32 command)
{
	struct framer *f = framer_at(slot);
	struct framer_conversation *c;
	__u32 at, end, user_end, size, asked;

	if (!f)
		return 0;
	c = &f->conversation;
	size = framer_stream(f)->length;
	end = f->window_at + framer_min(size, framer_available(f));
	at = f->window_at + (command == COM_SLEEP ? MYSQL_TLS_REQUEST_SIZE : 1);
	asked = command == COM_SLEEP ? window_u24(f, f->window_at)
				     : CLIENT_SECURE_CONNECTION | CLIENT_WITH_DATABASE;
	c->names = 0;
	c->names_serial = c->serial + c->waiting;
	f->has_names = true;
	if (command == COM_INIT_DB) {
		/* Its name has no terminator, so the copy runs out at the end of the packet. */
		__builtin_memset(f->names, 0, sizeof(f->names));
		names_take(slot, at, end, 1);
		c->names = size <= framer_available(f) && size < sizeof(f->names) ? NAMES_SCHEMA : 0;
		return 0;
	}
	user_end = names_take(slot, at, end, 0);
	if (!user_end)
		return 0;
	c->names = NAMES_USER;
	if (!(asked & CLIENT_WITH_DATABASE))
		c->names |= NAMES_NO_SCHEMA;
	else if ((asked & CLIENT_SECURE_CONNECTION) && window_byte(f, user_end) < MYSQL_LOCAL_INFILE &&
		 names_take(slot, user_end + 1 + window_byte(f, user_end), end, user_end - at))
		c->names |= NAMES_SCHEMA;
	return 0;
}
