/*
 * What the kernel side sends. A command's text comes when the command does and its outcome when the reply
 * ends, so the kernel keeps little text; the decoder joins the two by connection and serial number.
 */
#pragma once

#include <stdbool.h>

#include "probes/activity/note.h"
#include "probes/sets/mysql/protocol.h"

/* Commands that wait for their replies: in a connection's own queue (a power of two), and at most. */
#define MYSQL_PIPELINE_DEPTH 16
#define MYSQL_PIPELINE_MAX 4096
#define MYSQL_TEXT_MAX 16384
#define MYSQL_SERVERS_MAX 64 /* a power of two */
#define MYSQL_PIECE_MAX 1024
/* A statement this short may wait in the kernel and come with its outcome, which saves an event. */
#define MYSQL_HELD_MAX 128
/* Longer names are unknown. The second is room for 64 characters. */
#define MYSQL_USER_SIZE 136
#define MYSQL_SCHEMA_SIZE 200

enum mysql_event_kind {
	/* struct mysql_text_event */
	MYSQL_TEXT,
	MYSQL_MESSAGE, /* an error's text; only for --raw */
	/* struct mysql_command_event */
	MYSQL_COMMAND,
	MYSQL_STARTED, /* a server begins a statement; only for detailed waits, and for traced I/O */
	MYSQL_NAMES,   /* struct mysql_names_event */
	MYSQL_WAITS,   /* struct mysql_waits_event */
	/* struct mysql_notice */
	MYSQL_LOGIN,
	MYSQL_DECODED,
	MYSQL_COMPRESSED,
	MYSQL_TLS_STARTED,
	MYSQL_TLS_UNSEEN,   /* encrypted bytes go on passing, and no probe shows their plain text */
	MYSQL_WANTS_PROBES, /* it can be read only from inside its server, which has no probes now */
	/* struct mysql_event */
	MYSQL_CLOSED,
};

enum mysql_side {
	MYSQL_SERVER = 1,
	MYSQL_CLIENT = 2,
};

struct mysql_event {
	__u64 time_ns;
	__u32 connection; /* the number of the socket's inode */
	__u8 kind;
	__u8 side;
	__u8 encrypted;
	__u8 has_text; /* a command's event ends with its text, which the kernel held */
};

struct mysql_text_event {
	struct mysql_event event;
	__u32 serial;
	__u16 offset;
	__u16 length;
	char text[MYSQL_PIECE_MAX]; /* only `length` bytes are sent */
};

/* What the status flags of a command's results said. An error has none. */
enum mysql_status {
	STATUS_IN_TRANSACTION = SERVER_IN_TRANSACTION, /* after the last of them */
	STATUS_AUTOCOMMIT = SERVER_AUTOCOMMIT,
	STATUS_KNOWN = 0x04,
	STATUS_NO_ROWS = 0x08, /* the last was a bare OK */
	STATUS_SEVERAL = 0x10,
	STATUS_LEFT = 0x20, /* an earlier one was outside any transaction */
};

struct mysql_command {
	__u64 start_ns;
	__u64 end_ns;
	__u64 rows;
	__u32 serial;
	__u32 statement_id; /* that it names, or that PREPARE was given */
	__u16 text_length;
	__u16 message_length;
	__u16 error_code; /* 0 for success */
	__u8 command;
	__u8 truncated;
	__u8 rows_unknown;
	__u8 abandoned; /* its reply never ended; then the event has no task, and `end_ns` may be 0 */
	char sql_state[MYSQL_SQL_STATE_SIZE]; /* starts with NUL if there is none */
	__u8 status;
};

struct mysql_command_event {
	struct mysql_event event;
	struct mysql_command command;
	struct task_id task;
	struct activity_time time;
	__u64 token;		   /* for links, or 0 */
	char text[MYSQL_HELD_MAX]; /* `text_length` bytes, if it has them; the rest may be left out */
};

/* Besides an error's number. */
enum mysql_login {
	LOGIN_OK = 0,
	LOGIN_BEGUN = 0x10000,
	LOGIN_BEGUN_UNSEEN, /* nothing is in place yet that would show the verdict */
};

struct mysql_notice {
	struct mysql_event event;
	struct task_id task;
	struct socket_peer peer;
	__u32 login;
};

enum mysql_names {
	NAMES_USER = 0x01,
	NAMES_SCHEMA = 0x02,
	NAMES_NO_SCHEMA = 0x04,
	NAMES_FROM_SERVER = 0x08, /* so will each later change of schema be */
};

/* Who a connection is from now on. */
struct mysql_names_event {
	struct mysql_event event;
	__u32 connection_id; /* the server's; 0 if unknown */
	__u32 known;
	char user[MYSQL_USER_SIZE], schema[MYSQL_SCHEMA_SIZE];
};

struct mysql_waits_event {
	struct mysql_event event;
	struct activity_note note;
};

enum mysql_flavour {
	FLAVOUR_MARIADB,
	FLAVOUR_MYSQL,
};

/* A server whose layout is known. */
struct mysql_server {
	/* From user space. */
	__u32 net_offset; /* of the NET in a THD */
	__u32 flavour;
	__u32 probed;
	__u32 inside;					/* its connections may be read from inside */
	__u32 id_offset, schema_offset, context_offset; /* in a THD; 0 if unknown */
	__u32 user_offset;				/* in its security context */
	/* From the kernel. */
	__u32 confirmed;    /* the layout has held once */
	__u32 contradicted; /* how often it has not */
	__u32 open;	    /* connections that need the probes */
	__u32 arrivals;	    /* of those, ever */
	__u32 session_word; /* which thread-local variable has the THD, from 1 */
	__u32 searches;	    /* for that */
};

#define MYSQL_INLINE static inline __attribute__((always_inline))

/* The id of a statement as an activity. Never 0. */
MYSQL_INLINE __u64 mysql_activity(__u32 connection, __u32 serial)
{
	return (__u64)connection << 32 | serial;
}

MYSQL_INLINE __u32 mysql_connection_of(__u64 activity)
{
	return activity >> 32;
}

/* After these the connection carries something else: replication events, or a clone. */
MYSQL_INLINE bool mysql_starts_stream(__u8 command)
{
	return command == COM_BINLOG_DUMP || command == COM_BINLOG_DUMP_GTID || command == COM_CLONE;
}

MYSQL_INLINE bool mysql_carries_text(__u8 command)
{
	return command == COM_QUERY || command == COM_STMT_PREPARE;
}

MYSQL_INLINE bool mysql_runs_statement(__u8 command)
{
	return command == COM_QUERY || command == COM_STMT_EXECUTE || command == COM_STMT_BULK_EXECUTE;
}

/* Whether the server reads or writes data for it. */
MYSQL_INLINE bool mysql_causes_io(__u8 command)
{
	return mysql_runs_statement(command) || command == COM_STMT_FETCH;
}

/* Whether a prepared statement's id follows the command's byte. */
MYSQL_INLINE bool mysql_names_statement(__u8 command)
{
	return (command >= COM_STMT_EXECUTE && command <= COM_STMT_RESET) || command == COM_STMT_FETCH ||
	       command == COM_STMT_BULK_EXECUTE;
}

#define MYSQL_SERVER_NAMES "mysqld", "mysqld-*", "mariadbd"

/* Whether `comm`, which is padded with zeros, is one of those. */
MYSQL_INLINE bool mysql_is_server_name(const char *comm)
{
	const char mysql[] = "mysqld", mariadb[] = "mariadbd";
	__u8 not_mysql = comm[sizeof(mysql) - 1] == '-' ? 0 : comm[sizeof(mysql) - 1], not_mariadb = 0;

	for (unsigned i = 0; i < sizeof(mysql) - 1; i++)
		not_mysql |= comm[i] ^ mysql[i];
	for (unsigned i = 0; i < sizeof(mariadb); i++)
		not_mariadb |= comm[i] ^ mariadb[i];
	return !not_mysql || !not_mariadb;
}
