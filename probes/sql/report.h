/*
 * What becomes of a command, whatever the protocol: it is counted, its disk I/O is charged to its statement,
 * and its record is offered. A SQL set decodes its events into a struct sql_command, and this does the rest.
 */
#pragma once

#include "base/clock.h"
#include "base/table.h"
#include "probes/activity/service.h"
#include "probes/sql/session.h"
#include "probes/sql/settings.h"

#define SQL_STATE_SIZE 5
#define SQL_DIGEST_UNKNOWN "unknown"

/* Where a command leaves its session: in a transaction or not. */
enum sql_leaves {
	SQL_LEAVES_UNSAID,
	SQL_LEAVES_OUTSIDE,
	SQL_LEAVES_INSIDE,
	SQL_LEAVES_IN_ANOTHER, /* which it has begun itself */
};

/* What it points to is needed only during the call that it is given to. */
struct sql_command {
	const struct task_id *task;
	struct sql_session *session;
	const struct sql_statement *statement; /* NULL if it has none, or that is unknown */
	const char *name;		       /* "query"; static */
	uint8_t code;			       /* commands of different names have different codes */
	bool sends_text;		       /* of a statement */
	bool works;			       /* the server reads or writes data for it */
	bool runs;			       /* it runs a statement from the start; it also `works` */
	bool kills;			       /* another connection, or its statement */
	bool truncated, rows_unknown;
	enum sql_leaves leaves;

	bool failed;
	bool abandoned; /* its reply never ended; it has also `failed` */
	bool untimed;	/* when it ended is unknown; both its times are when that was noticed */
	bool gave_up_on_lock;
	uint16_t error_code;		/* 0 if the protocol has no such number */
	char sql_state[SQL_STATE_SIZE]; /* starts with NUL if there is none */
	struct value message;		/* an error's text, if it may be shown */

	uint64_t start_ns, end_ns, rows;
	uint64_t token;		   /* of its exchange, for links; or 0 */
	uint64_t activity;	   /* the id that the server's thread had while it worked, or 0 */
	struct activity_time time; /* the part of it that came with no note */
	struct value shape;	   /* the statement without its literals */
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
	SQL_LOGINS,
	SQL_ACCOUNT_COMMANDS,
	SQL_ACCOUNT_SECONDS,
	SQL_STATEMENT_ERRORS,
	SQL_STATEMENT_ROWS,
	SQL_STATEMENT_CALLS,
	SQL_STATEMENT_SECONDS,
	SQL_STATEMENT_TIME,
	SQL_RUNNING,
	SQL_OLDEST_STATEMENT,
	SQL_OPEN_TRANSACTIONS,
	SQL_OLDEST_TRANSACTION,
	SQL_TRANSACTION_DURATION,
	SQL_METRIC_COUNT,
};

/* The first rows of a SQL set's table of metrics. `set` is its name, and `title` that of its servers.
 * `schema` is their word for what a connection works in, and `error` for what names an error. */
/* clang-format off */
#define SQL_METRICS(set, title, schema, error) \
	[SQL_COMMANDS] = { "sonde_" set "_commands_total", METRIC_COUNTER, \
		title " commands, by result: ok, " error ", or abandoned.", \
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
		"Prepared statements that sonde forgot for want of room.", .pinned = true }, \
	[SQL_LOGINS] = { "sonde_" set "_logins_total", METRIC_COUNTER, \
		title " logins, by result: ok, " error ", abandoned, or unknown.", \
		{ WHO_LABELS, LABEL("side"), UNBOUNDED_LABEL("result") } }, \
	[SQL_ACCOUNT_COMMANDS] = { "sonde_" set "_account_commands_total", METRIC_COUNTER, \
		title " commands, by user and " schema ".", \
		{ WHO_LABELS, LABEL("side"), UNBOUNDED_LABEL("user"), UNBOUNDED_LABEL(schema), LABEL("result") } }, \
	[SQL_ACCOUNT_SECONDS] = { "sonde_" set "_account_seconds_total", METRIC_COUNTER, \
		"Time that " title " commands took, by user and " schema ".", \
		{ WHO_LABELS, LABEL("side"), UNBOUNDED_LABEL("user"), UNBOUNDED_LABEL(schema) }, .unit_ns = NS_PER_S }, \
	[SQL_STATEMENT_ERRORS] = { "sonde_" set "_statement_errors_total", METRIC_COUNTER, \
		title " statements that failed, by digest and error.", \
		{ WHO_LABELS, LABEL("side"), UNBOUNDED_LABEL("digest"), UNBOUNDED_LABEL("error") } }, \
	[SQL_STATEMENT_ROWS] = { "sonde_" set "_statement_rows_total", METRIC_COUNTER, \
		"Rows that " title " statements returned or affected, by digest.", \
		{ WHO_LABELS, LABEL("side"), UNBOUNDED_LABEL("digest") } }, \
	[SQL_STATEMENT_CALLS] = { "sonde_" set "_statement_calls_total", METRIC_COUNTER, \
		title " statements that ran, by digest.", \
		{ WHO_LABELS, LABEL("side"), UNBOUNDED_LABEL("digest") } }, \
	[SQL_STATEMENT_SECONDS] = { "sonde_" set "_statement_seconds_total", METRIC_COUNTER, \
		"The time that " title " statements took, by digest.", \
		{ WHO_LABELS, LABEL("side"), UNBOUNDED_LABEL("digest") }, .unit_ns = NS_PER_S }, \
	[SQL_STATEMENT_TIME] = { "sonde_" set "_statement_time_seconds_total", METRIC_COUNTER, \
		"Where the time of " title " statements went on the server, by digest.", \
		{ WHO_LABELS, UNBOUNDED_LABEL("digest"), LABEL("state") }, .unit_ns = NS_PER_S }, \
	[SQL_RUNNING] = { "sonde_" set "_running_statements", METRIC_GAUGE, \
		title " commands in progress.", { WHO_LABELS } }, \
	[SQL_OLDEST_STATEMENT] = { "sonde_" set "_oldest_statement_seconds", METRIC_GAUGE, \
		"The age of the oldest " title " command in progress.", { WHO_LABELS }, .unit_ns = NS_PER_S }, \
	[SQL_OPEN_TRANSACTIONS] = { "sonde_" set "_open_transactions", METRIC_GAUGE, \
		title " transactions that are open, idle or not.", { WHO_LABELS } }, \
	[SQL_OLDEST_TRANSACTION] = { "sonde_" set "_oldest_transaction_seconds", METRIC_GAUGE, \
		"The age of the oldest open " title " transaction.", { WHO_LABELS }, .unit_ns = NS_PER_S }, \
	[SQL_TRANSACTION_DURATION] = { "sonde_" set "_transaction_duration_seconds", METRIC_HISTOGRAM, \
		"Time from the first statement of a " title " transaction to its end.", { WHO_LABELS } }
/* clang-format on */

extern const struct field sql_fields[], sql_running_fields[];
extern const struct top_view sql_views[];
/* The same for servers that say "database" for a schema, and name an error by its SQLSTATE alone. */
extern const struct field sql_database_fields[], sql_database_running_fields[];
extern const struct top_view sql_database_views[];

/* For the set's `explain`. */
void sql_explain(const struct record *record, struct buffer *out);

/* Part of a SQL set's state, and zeroed to start with. The set lists activity_service among its services. */
struct sql_report {
	struct probe *probe;
	const struct sql_settings *settings;
	struct digest_table *digests; /* while counting */
	struct activity_member member;
	struct activity_source source;
	struct tls_watcher *tls; /* the set's; it sets this after sql_report_start() */
	struct table departed;
	uint64_t backends, look_again_ns;
	struct sql_listing {
		uint64_t number, now_ns;
		bool for_records;
	} listing;
};

/* For the set's `start` and `stop`. It has called probe_fail() if it fails. */
int sql_report_start(struct sql_report *report, struct probe *probe, const struct sql_settings *settings);
void sql_report_stop(struct sql_report *report);
/* For its `configure`. If it fails, nothing has changed. */
int sql_report_configure(struct sql_report *report, const struct sql_settings *settings);
/* For its `tick`. */
void sql_report_tick(struct sql_report *report, uint64_t now_ns);
/* For its `collect`. */
void sql_report_collect(struct sql_report *report);

void sql_report_command(struct sql_report *report, const struct sql_command *command);

/* A server begins a command. Needed for detailed waits, and so that traced I/O can name its statement. */
void sql_report_beginning(struct sql_report *report, const struct sql_command *command);
bool sql_report_wants_beginnings(const struct sql_report *report);

/* An activity has ended that was no one statement's, so its I/O has the digest "unknown". It may be 0. */
void sql_report_shared(struct sql_report *report, const struct task_id *task, uint64_t activity);

void sql_report_connection(struct sql_report *report, struct sql_session *session, bool encrypted,
			   bool decoded);
void sql_report_login(struct sql_report *report, const struct sql_session *session, const char *result);

/* Whether it is followed only so that requests can be linked to its statements. Then nothing else counts it.
 */
static inline bool sql_is_only_for_links(const struct sql_report *report, const struct sql_session *session)
{
	return session->client && report->settings->side == SQL_SIDE_SERVER;
}

/* Which socket it is, by the number of its inode. Links need that of a client, again after
 * sql_report_connection(). */
void sql_report_socket(struct sql_report *report, struct sql_session *session, uint32_t socket);

/* The connection has ended. `key` is any number for it that struct sql_wake can give again. */
void sql_report_end(struct sql_report *report, struct sql_session *session, uint32_t key, uint64_t end_ns);

/* A thread that works for another connection has ended a wait of the session's statement. */
struct sql_wake {
	uint64_t time_ns, waited_ns;
	const struct sql_session *waker; /* NULL if that connection has ended */
	uint32_t key;
};

void sql_report_wake(struct sql_report *report, struct sql_session *session, const struct sql_wake *wake);

/* For `collect` and `list_running`: begin, add each command in progress, and then add every session. */
void sql_listing_begin(struct sql_report *report, bool for_records);
void sql_listing_add_command(struct sql_report *report, const struct sql_command *command);
void sql_listing_add_session(struct sql_report *report, const struct sql_session *session);
