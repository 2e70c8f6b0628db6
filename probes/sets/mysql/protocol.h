/* Constants of the MySQL and MariaDB client/server protocol. */
#pragma once

#define MYSQL_HEADER_SIZE 4
/* A packet of this length is continued by the next one. */
#define MYSQL_PACKET_MAX 0xffffff
#define MYSQL_SQL_STATE_SIZE 5

enum mysql_command_code {
	COM_SLEEP = 0x00,
	COM_QUIT = 0x01,
	COM_INIT_DB = 0x02,
	COM_QUERY = 0x03,
	COM_FIELD_LIST = 0x04,
	COM_REFRESH = 0x07,
	COM_SHUTDOWN = 0x08,
	COM_STATISTICS = 0x09,
	COM_PROCESS_INFO = 0x0a,
	COM_PROCESS_KILL = 0x0c,
	COM_DEBUG = 0x0d,
	COM_PING = 0x0e,
	COM_CHANGE_USER = 0x11,
	COM_BINLOG_DUMP = 0x12,
	COM_REGISTER_REPLICA = 0x15,
	COM_STMT_PREPARE = 0x16,
	COM_STMT_EXECUTE = 0x17,
	COM_STMT_SEND_LONG_DATA = 0x18,
	COM_STMT_CLOSE = 0x19,
	COM_STMT_RESET = 0x1a,
	COM_SET_OPTION = 0x1b,
	COM_STMT_FETCH = 0x1c,
	COM_BINLOG_DUMP_GTID = 0x1e,
	COM_RESET_CONNECTION = 0x1f,
	COM_CLONE = 0x20,
	COM_STMT_BULK_EXECUTE = 0xfa,
};

/* The first byte of a packet from the server. */
#define MYSQL_OK 0x00
#define MYSQL_GREETING 0x0a
#define MYSQL_LOCAL_INFILE 0xfb
#define MYSQL_EOF 0xfe
#define MYSQL_ERR 0xff

/* The old EOF packet has this length. The OK packet that replaced it, under the same first byte, is longer.
 */
#define MYSQL_EOF_SIZE 5
#define MYSQL_OK_MIN 7
/* An ERR packet up to its text: marker, code, '#' and SQL state. */
#define MYSQL_ERR_HEAD 9
#define MYSQL_ERR_CODE_END 3
#define MYSQL_MESSAGE_MAX 512
/* MariaDB sends progress reports as errors with this code. */
#define MYSQL_PROGRESS 0xffff
/* The reply to PREPARE, without MySQL's optional "metadata follows" byte. */
#define MYSQL_PREPARED_SIZE 12
/* A client's first packet has this length when it only asks for TLS. */
#define MYSQL_TLS_REQUEST_SIZE 32
/* To MariaDB, this statement id means the statement that was prepared last. */
#define MYSQL_LAST_PREPARED 0xffffffffU

#define CLIENT_WITH_DATABASE (1U << 3)
#define CLIENT_COMPRESS (1U << 5)
#define CLIENT_PROTOCOL_41 (1U << 9)
#define CLIENT_SSL (1U << 11)
#define CLIENT_SECURE_CONNECTION (1U << 15)
#define CLIENT_DEPRECATE_EOF (1U << 24)
#define CLIENT_ZSTD (1U << 26)
#define CLIENT_QUERY_ATTRIBUTES (1U << 27)

#define SERVER_IN_TRANSACTION 0x01
#define SERVER_AUTOCOMMIT 0x02
#define SERVER_MORE_RESULTS 0x08
#define SERVER_CURSOR_EXISTS 0x40

enum mysql_error {
	ER_TOO_MANY_CONNECTIONS = 1040,
	ER_OUT_OF_RESOURCES = 1041,
	ER_SERVER_SHUTDOWN = 1053,
	ER_HOST_IS_BLOCKED = 1129,
	ER_HOST_NOT_PRIVILEGED = 1130,
	ER_CANT_CREATE_THREAD = 1135,
	ER_LOCK_WAIT_TIMEOUT = 1205,
	ER_LOCK_DEADLOCK = 1213,
};

/* The first byte of a length-encoded integer, from which on two, three or eight bytes hold the value. */
#define MYSQL_LENENC_2 0xfc
#define MYSQL_LENENC_3 0xfd

/* Types whose binary values have a fixed size. Every other value starts with its length. */
enum mysql_type {
	MYSQL_TYPE_TINY = 1,
	MYSQL_TYPE_SHORT = 2,
	MYSQL_TYPE_LONG = 3,
	MYSQL_TYPE_FLOAT = 4,
	MYSQL_TYPE_DOUBLE = 5,
	MYSQL_TYPE_NULL = 6,
	MYSQL_TYPE_LONGLONG = 8,
	MYSQL_TYPE_INT24 = 9,
	MYSQL_TYPE_YEAR = 13,
};
