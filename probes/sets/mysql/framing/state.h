/*
 * The state of the framer, which follows a MySQL conversation through reads and writes that may be cut
 * anywhere. framer.h explains how it is built and run.
 */
#pragma once

#include "probes/sets/mysql/events.h"
#include "probes/sets/mysql/protocol.h"

/* Both sizes are powers of two, because a mask is the bound that every verifier follows. */
#define FRAMER_WINDOW 1024
#define FRAMER_HEAD 32

/* The most that a short cut takes. Its buffer has slack, so that no field needs a bound of its own. */
#define SHORTCUT_BYTES MYSQL_PIECE_MAX
#define SHORTCUT_BUFFER (SHORTCUT_BYTES + 32)

/* MySQL's own client sends no more than this many query attributes. */
#define FRAMER_ATTRIBUTES 32

enum framer_direction {
	FRAMER_REQUEST,
	FRAMER_REPLY,
};

/* How far a packet has come. */
enum framer_stage {
	STAGE_HEADER, /* collecting length and sequence id */
	STAGE_HEAD,   /* collecting the few payload bytes that say what the packet is */
	STAGE_BODY,   /* passing over the rest */
};

enum framer_phase {
	PHASE_COMMANDS,
	PHASE_SEEKING,	/* framing is lost; it is taken up again when the client next speaks */
	PHASE_GREETING, /* the rest of it */
	PHASE_HELLO,	/* the client's answer to the greeting is due */
	PHASE_LOGIN,
};

/* What the reply to the oldest waiting command goes on with. */
enum framer_expect {
	EXPECT_RESULT,
	EXPECT_DEFINITIONS,
	EXPECT_DEFINITIONS_EOF, /* after a group of definitions; not every connection has the EOF */
	EXPECT_ROWS,
	EXPECT_UPLOAD, /* the client is sending a file */
	EXPECT_LOGIN,  /* after CHANGE_USER */
	EXPECT_NOTHING,
	EXPECT_TAIL, /* the budget ran out; only the reply's last packet is looked for */
};

/* What the next byte of a packet's body is, for the few bodies that are read. */
enum framer_field {
	FIELD_NONE,
	FIELD_TEXT,
	FIELD_QUERY_START, /* text or attributes: the login, which would tell, was not seen */
	FIELD_QUERY_SECOND,
	FIELD_ATTRIBUTE_COUNT,
	FIELD_ATTRIBUTE_SETS,
	FIELD_ATTRIBUTE_NULLS,
	FIELD_ATTRIBUTE_TYPE,
	FIELD_ATTRIBUTE_NAME,
	FIELD_ATTRIBUTE_VALUE,
	FIELD_SERVER_VERSION,
	FIELD_CONNECTION_ID,
	FIELD_SERVER_CAPABILITIES,
};

enum framer_answer {
	ANSWER_UNKNOWN,
	ANSWER_NO,
	ANSWER_YES,
};

/* What one read or write showed about the connection. */
enum framer_verdict {
	VERDICT_FOLLOW,
	VERDICT_FOREIGN,  /* it only looked like MySQL */
	VERDICT_FINISHED, /* it is MySQL, but nothing more can be decoded */
};

enum framer_loss {
	FRAMER_UNMATCHED,
	FRAMER_UNREADABLE,
	FRAMER_QUEUE_FULL,
};

/* The packet that is under way in one direction. */
struct framer_stream {
	__u32 length;
	__u32 left; /* payload bytes still to come */
	__u8 stage;
	__u8 sequence;
	__u8 have;	 /* bytes in `head` */
	__u8 continued;	 /* this packet carries on the message of the one before */
	__u8 long_head;	 /* the message is 16 MiB or more */
	__u8 ignored;	 /* nothing in this message matters */
	__u8 unexpected; /* its sequence id is wrong, which only an error may be */
	__u8 want;	 /* bytes that `head` is to hold */
	__u8 header_bytes;
	__u8 head[FRAMER_HEAD];
};

struct framer_request {
	__u64 start_ns;
	__u32 statement_id;
	__u16 text_length : 15;
	__u16 truncated : 1;
	__u8 command;
	__u8 reply_sequence;
};

struct framer_attributes {
	__u32 nulls;
	__u8 count;
	__u8 index;
	__u8 length_bytes; /* of a length that is being read, and how many of them have come */
	__u8 length_index;
	__u32 length;
	__u8 sizes[FRAMER_ATTRIBUTES];
};

/* All that is kept of a connection between calls. */
struct framer_conversation {
	__u8 phase;
	__u8 known;   /* it is MySQL */
	__u8 proven;  /* an exchange has confirmed where packets begin */
	__u8 counted; /* user space was told that it is decoded */
	__u8 encrypted;
	__u8 client;	     /* this end of it */
	__u8 inbound;	     /* the direction of the last call */
	__u8 old_eof;	     /* enum framer_answer */
	__u8 has_attributes; /* enum framer_answer */
	__u8 sequence;	     /* the id that the next packet of this exchange must have */
	__u8 expect;
	__u8 replying;	/* the reply to the oldest waiting command has begun */
	__u8 receiving; /* `request` is under way */
	__u8 inside;	/* it is read from inside the server: see inside.h */
	__u16 waiting;	/* commands; those past the room in `queue` are spilled */
	__u8 field;
	__u8 stray_eof; /* EOFs that a reply may still send after it was reported as complete */
	__u8 rows_unknown;
	__u8 logged_in;
	__u8 names;   /* enum mysql_names: what has been asked for, by the command `names_serial` or the login
		       */
	__u32 serial; /* of the oldest waiting command; each command takes the next */
	__u32 untracked; /* replies due to commands that found the queue full */
	__u32 skip;	 /* bytes before `field` */
	__u32 capabilities;
	__u32 definitions; /* left in this group */
	__u16 next_group;  /* columns that follow a PREPARE's parameters */
	__u16 message_length;
	__u8 no_definitions;
	__u8 status; /* enum mysql_status */
	__u32 names_serial;
	__u32 connection_id; /* from the greeting */
	__u64 rows;
	__u64 reply_ns; /* kept only under EXPECT_TAIL */
	struct framer_request request;
	struct framer_stream streams[2];
	struct framer_request queue[MYSQL_PIPELINE_DEPTH]; /* by serial */
	struct framer_attributes attributes;
};

/* The working memory for one read or write. */
struct framer {
	struct framer_conversation conversation;

	/* Set by the caller. */
	__u64 address; /* what is left of the current segment */
	__u32 left;
	__u8 last_segment;
	__u8 inbound;
	__u8 sides; /* to be watched: enum mysql_side */
	__u8 gap;   /* a call may have been missed; cleared once that is dealt with */
	__u8 wants_messages;
	__u32 text_limit;
	__u64 entered_ns; /* when a write began, or 0 */

	__u8 direction;
	__u8 verdict;
	__u8 stopped;	/* the rest of this call's bytes are of no use */
	__u8 has_names; /* the caller is to keep `names`, for framer_send_names() */
	__u32 window_at;
	__u32 window_end;
	__u64 now_ns;
	struct mysql_command result;
	char names[MYSQL_HELD_MAX]; /* a user and a schema, each terminated */
	__u8 window[FRAMER_WINDOW];
};
