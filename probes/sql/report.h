/*
 * What becomes of a command, whatever the protocol: it is counted, its disk I/O is charged to its statement,
 * and its record is offered. A SQL set decodes its events into a struct sql_command, and this does the rest.
 */
#pragma once

#include "probes/activity/service.h"
#include "probes/sql/statement.h"

#define SQL_STATE_SIZE 5
#define SQL_DIGEST_UNKNOWN "unknown"

/* What it points to is needed only during the call that it is given to. */
struct sql_command {
	const struct task_id *task;
	const struct socket_peer *peer;
	const struct sql_statement *statement; /* NULL if it has none, or that is unknown */
	const char *name;		       /* "query"; static */
	uint8_t code;			       /* commands of different names have different codes */
	bool client;			       /* the side on which it was seen */
	bool sends_text;		       /* of a statement */
	bool works;			       /* the server reads or writes data for it */
	bool runs;			       /* it runs a statement from the start; it also `works` */
	bool truncated, rows_unknown;

	bool failed;
	bool abandoned;	     /* its reply never ended; it has also `failed` */
	bool untimed;	     /* when it ended is unknown; both its times are when that was noticed */
	uint16_t error_code; /* 0 if the protocol has no such number */
	char sql_state[SQL_STATE_SIZE]; /* starts with NUL if there is none */
	struct value message;		/* an error's text, if it may be shown */

	uint64_t start_ns, end_ns, rows;
	uint64_t activity; /* the id that the server's thread had while it worked, or 0 */
	struct value
		shape; /* the statement without its literals; needed only with an activity, while recording */
};

enum sql_metric {
	SQL_COMMANDS,
	SQL_COMMAND_DURATION,
	SQL_STATEMENT_DURATION,
	SQL_STATEMENT_INFO,
	SQL_STATEMENT_IO,
	SQL_CONNECTIONS,
	SQL_OPEN_CONNECTIONS,
	SQL_PREPARED,
	SQL_PREPARED_EVICTIONS,
	SQL_METRIC_COUNT,
};

/* The first rows of a SQL set's table of metrics. `set` is its name, and `title` that of its servers. */
/* clang-format off */
#define SQL_METRICS(set, title) \
	[SQL_COMMANDS] = { "sonde_" set "_commands_total", METRIC_COUNTER, \
		title " commands, by result: ok, the error number, or abandoned.", \
		{ WHO_LABELS, LABEL("side"), LABEL("command"), LABEL("operation"), LABEL("result") } }, \
	[SQL_COMMAND_DURATION] = { "sonde_" set "_command_duration_seconds", METRIC_HISTOGRAM, \
		"Time from a " title " command's first byte to the last packet of its reply.", \
		{ WHO_LABELS, LABEL("side"), LABEL("command"), LABEL("operation") } }, \
	[SQL_STATEMENT_DURATION] = { "sonde_" set "_statement_duration_seconds", METRIC_HISTOGRAM, \
		"Duration of " title " queries and executions, by the digest of the statement.", \
		{ WHO_LABELS, LABEL("side"), UNBOUNDED_LABEL("digest") } }, \
	[SQL_STATEMENT_INFO] = { "sonde_" set "_statement_info", METRIC_GAUGE, \
		"The normalised statement that a digest stands for.", \
		{ UNBOUNDED_LABEL("digest"), UNBOUNDED_LABEL("statement") }, .pinned = true }, \
	[SQL_STATEMENT_IO] = { "sonde_" set "_statement_io_bytes_total", METRIC_COUNTER, \
		"Bytes of physical disk I/O that server threads caused while they ran a statement.", \
		{ WHO_LABELS, UNBOUNDED_LABEL("digest"), LABEL("op") } }, \
	[SQL_CONNECTIONS] = { "sonde_" set "_connections_total", METRIC_COUNTER, \
		title " connections seen, and whether their commands could be decoded.", \
		{ WHO_LABELS, LABEL("side"), LABEL("transport"), LABEL("decoded") } }, \
	[SQL_OPEN_CONNECTIONS] = { "sonde_" set "_followed_connections", METRIC_GAUGE, \
		title " connections that sonde follows now.", .pinned = true }, \
	[SQL_PREPARED] = { "sonde_" set "_prepared_statements", METRIC_GAUGE, \
		"Prepared statements whose text sonde holds now.", .pinned = true }, \
	[SQL_PREPARED_EVICTIONS] = { "sonde_" set "_prepared_evictions_total", METRIC_COUNTER, \
		"Prepared statements that sonde forgot for want of room.", .pinned = true }
/* clang-format on */

extern const struct field sql_fields[];
extern const struct top_view sql_views[];

/* Part of a SQL set's settings. All of them can be marked `live`. */
struct sql_settings {
	uint64_t statement_label_bytes;
	uint64_t max_digests;
	struct buckets buckets;
	struct buckets statement_buckets;
};

/* Part of its state, and zeroed to start with. The set lists activity_service among its services. */
struct sql_report {
	struct probe *probe;
	const struct sql_settings *settings;
	struct digest_table *digests; /* while counting */
	struct activity_member member;
	struct activity_source source;
};

/* For the set's `start` and `stop`. It has called probe_fail() if it fails. */
int sql_report_start(struct sql_report *report, struct probe *probe, const struct sql_settings *settings);
void sql_report_stop(struct sql_report *report);
/* For its `configure`. If it fails, nothing has changed. */
int sql_report_configure(struct sql_report *report, const struct sql_settings *settings);
/* For its `collect`. */
void sql_report_collect(struct sql_report *report);

void sql_report_command(struct sql_report *report, const struct sql_command *command);

/* When not counting: a server begins a command, so that records of its I/O can name the statement. */
void sql_report_beginning(struct sql_report *report, const struct sql_command *command);

void sql_report_connection(struct sql_report *report, const struct task_id *task,
			   const struct socket_peer *peer, bool client, bool encrypted, bool decoded);
