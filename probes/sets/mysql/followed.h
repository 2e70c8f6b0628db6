/* An entry of the kernel's table of connections. User space reads it to see what is running. */
#pragma once

#include "probes/activity/note.h"
#include "probes/sets/mysql/framing/state.h"
#include "probes/sockets/capture_event.h"

/* Of a connection that is read from inside its server. A turn is what the client sends between replies. */
struct inside {
	__u64 heard_ns;	 /* when this turn began */
	__u64 text;	 /* the address of the last command's */
	__u8 place;	 /* of the server */
	__u8 hearing;	 /* it is the client's turn */
	__u8 claimed;	 /* a probe has seen what this turn brought */
	__u8 deaf;	 /* the server had no probes as it began */
	__u8 logging_in; /* no probe has seen the server's verdict */
	__u8 logged_in;	 /* as far as the sizes of the server's answers tell */
	__u8 has_run;	 /* a probe has seen a command */
	__u8 turns;	 /* before that */
	__u8 asked;	 /* for the probes */
};

/* The server's own record of a connection, its THD. */
struct server_session {
	__u64 address; /* 0 if it is not known */
	__u32 schema_offset;
	__u32 schema_stamp; /* of the name that was last sent */
};

/* What a short cut touches comes first. */
struct connection {
	__u32 number;	     /* of the socket's inode; the key is the inode's address */
	__u8 holds;	     /* `held` has the text of the waiting command */
	__u8 announced;	     /* user space has heard of it */
	__u8 sequential : 1; /* a real server, which reads no command before it has answered the last */
	__u8 named : 1;	     /* the server's memory has been asked who it is */
	__u8 outrun;	     /* another thread has read the reply to the write that is under way */
	struct activity_hold statement;
	__u64 token;		   /* of the last command's exchange */
	char held[MYSQL_HELD_MAX]; /* or else names that await the server's verdict */
	struct framer_conversation conversation;
	__u32 epoch;
	__u8 unseen_calls;
	__u64 write_entered_ns;
	__u64 tls_started_ns;
	__u64 broken_ns; /* when a write last failed, or 0 */
	__u32 process;	 /* the kernel's own PID */
	__u32 enders;
	struct tls_session session;
	struct inside inside;
	struct server_session thd;
};
