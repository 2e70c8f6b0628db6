/* What sonde needs of PostgreSQL's wire protocol, 3.0 and 3.2. Its numbers are big-endian. */
#pragma once

#define POSTGRES_INLINE static inline __attribute__((always_inline))

/* A message starts with its type and its length, which counts itself. A connection's first has no type. */
#define POSTGRES_HEADER_SIZE 5
#define POSTGRES_LENGTH_SIZE 4
#define POSTGRES_LENGTH_MAX 0x40000000
#define POSTGRES_OPENING_SIZE 8 /* the first message's length and code */
#define POSTGRES_OPENING_MAX 10004
#define POSTGRES_NAME_SIZE 64 /* the server ignores the rest of a name */
#define POSTGRES_PID_SIZE 4

enum postgres_opening {
	OPENING_MAJOR = 3, /* a login's code is the protocol's version, in two halves */
	OPENING_CANCEL = 80877102,
	OPENING_TLS = 80877103,
	OPENING_GSS = 80877104,
};

enum postgres_request {
	REQUEST_BIND = 'B',
	REQUEST_CLOSE = 'C',
	REQUEST_DESCRIBE = 'D',
	REQUEST_EXECUTE = 'E',
	REQUEST_FUNCTION = 'F',
	REQUEST_FLUSH = 'H',
	REQUEST_PARSE = 'P',
	REQUEST_QUERY = 'Q',
	REQUEST_SYNC = 'S',
	REQUEST_TERMINATE = 'X',
	REQUEST_COPY_DONE = 'c',
	REQUEST_COPY_DATA = 'd',
	REQUEST_COPY_FAIL = 'f',
	REQUEST_PASSWORD = 'p',
	/* Names for first messages, which no type has. */
	REQUEST_LOGIN = 1,
	REQUEST_CANCEL = 2,
	REQUEST_REPLICATION = 3,
};

enum postgres_reply {
	REPLY_PARSED = '1',
	REPLY_BOUND = '2',
	REPLY_CLOSED = '3',
	REPLY_NOTIFICATION = 'A',
	REPLY_COMPLETE = 'C',
	REPLY_ROW = 'D',
	REPLY_ERROR = 'E',
	REPLY_COPY_IN = 'G',
	REPLY_COPY_OUT = 'H',
	REPLY_EMPTY = 'I',
	REPLY_KEY = 'K',
	REPLY_NOTICE = 'N',
	REPLY_AUTHENTICATION = 'R',
	REPLY_SETTING = 'S',
	REPLY_COLUMNS = 'T',
	REPLY_FUNCTION = 'V',
	REPLY_COPY_BOTH = 'W', /* only replication does this */
	REPLY_READY = 'Z',
	REPLY_COPY_DONE = 'c',
	REPLY_COPY_DATA = 'd',
	REPLY_NO_COLUMNS = 'n',
	REPLY_SUSPENDED = 's',
	REPLY_PARAMETERS = 't',
	REPLY_VERSION = 'v',
};

enum postgres_error_field {
	ERROR_STATE = 'C',
	ERROR_TEXT = 'M',
	ERROR_SEVERITY = 'V',
};

/* What REPLY_READY says of the transaction. */
enum postgres_status {
	READY_IDLE = 'I',
	READY_INSIDE = 'T',
	READY_FAILED = 'E',
};

/* Whether the server answers this request with REPLY_READY. */
POSTGRES_INLINE int postgres_is_sync_point(unsigned type)
{
	return type == REQUEST_QUERY || type == REQUEST_SYNC || type == REQUEST_FUNCTION;
}

/* Whether the server reads or writes data for it. */
POSTGRES_INLINE int postgres_is_work(unsigned type)
{
	return type == REQUEST_QUERY || type == REQUEST_EXECUTE || type == REQUEST_FUNCTION;
}

/* Whether it is counted even if it succeeds. */
POSTGRES_INLINE int postgres_is_command(unsigned type)
{
	return postgres_is_work(type) || type == REQUEST_PARSE || type == REQUEST_TERMINATE ||
	       type == REQUEST_CANCEL;
}
