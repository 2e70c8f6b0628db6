/* Statements and transactions in progress: their gauges, and their records for `sonde events --running`. */
#include "base/clock.h"
#include "probes/sockets/peer.h"
#include "probes/sql/report_private.h"

enum {
	SIDE,
	CONNECTION,
	USER,
	SCHEMA,
	PEER,
	STATE,
	AGE,
	IDLE,
	TRANSACTION_AGE,
	COMMAND,
	OPERATION,
	DIGEST,
	STATEMENT,
	TRANSACTION_COUNT,
	TRANSACTION_STATEMENTS,
	FIELD_COUNT,
};

/* clang-format off */
#define FIELDS(schema, heading) \
	[SIDE] = { "side" }, \
	[CONNECTION] = { "connection", "CONN", 7 }, \
	[USER] = { "user", "USER", -10 }, \
	[SCHEMA] = { schema, heading, -10 }, \
	[PEER] = { "peer", "PEER", -21 }, \
	[STATE] = { "state", "STATE", -19 }, \
	[AGE] = { "duration_seconds", "AGE", 8 }, \
	[IDLE] = { "idle_seconds", "IDLE", 8, .wide = true }, \
	[TRANSACTION_AGE] = { "transaction_seconds", "TXN_AGE", 8, .wide = true }, \
	[COMMAND] = { "command" }, \
	[OPERATION] = { "operation" }, \
	[DIGEST] = { "digest" }, \
	[STATEMENT] = { "statement", "STATEMENT", 0 }, \
	[TRANSACTION_COUNT] = { "transaction_statement_count" }, \
	[TRANSACTION_STATEMENTS] = { "transaction_statements" }, \
	{ 0 }
/* clang-format on */

const struct field sql_running_fields[] = { FIELDS("schema", "SCHEMA") };
const struct field sql_database_running_fields[] = { FIELDS("database", "DATABASE") };

void sql_listing_begin(struct sql_report *report, bool for_records)
{
	report->listing = (struct sql_listing){ report->listing.number + 1, monotonic_ns(), for_records };
	for (size_t i = SQL_RUNNING; !for_records && i <= SQL_OLDEST_TRANSACTION; i++)
		metric_zero(report->probe->metrics[i]);
}

static uint64_t age(const struct sql_report *report, uint64_t start_ns)
{
	return report->listing.now_ns - MIN(start_ns, report->listing.now_ns);
}

/* `metric` is the count, and the next one the oldest age. */
static void gauge(struct sql_report *report, size_t metric, const struct sql_session *session,
		  uint64_t start_ns)
{
	series_add(probe_series(report->probe, metric, &session->task, NULL), start_ns != 0);
	series_raise(probe_series(report->probe, metric + 1, &session->task, NULL),
		     start_ns ? age(report, start_ns) : 0);
}

/* `command` is NULL if it is idle. */
static void offer(struct sql_report *report, const struct sql_session *session,
		  const struct sql_command *command)
{
	const struct sql_statement *statement = command ? command->statement : NULL;
	char digest[SQL_DIGEST_SIZE], peer[SOCKET_PEER_TEXT_SIZE];
	_cleanup_buffer_ struct buffer all = { 0 };
	const char *texts[TRANSACTION_KEPT];
	struct value values[FIELD_COUNT] = {
		[SIDE] = text_value(sql_side_name(session->client)),
		[CONNECTION] = sql_connection_value(session->connection),
		[USER] = text_value(session->user),
		[SCHEMA] = text_value(session->schema),
		[PEER] = text_value(socket_peer_format(&session->peer, peer)),
		[STATE] = text_value(command	       ? "running"
				     : session->failed ? "failed_transaction"
						       : "idle_in_transaction"),
	};
	struct record record = {
		.time_ns = command ? command->start_ns : session->transaction.start_ns,
		.task = &session->task,
		.values = values,
	};

	record.duration = values[AGE] = DURATION_VALUE(age(report, record.time_ns));
	if (command) {
		values[COMMAND] = text_value(command->name);
		values[OPERATION] = text_value(statement ? sql_operation_name(statement->operation) : NULL);
		values[DIGEST] = text_value(sql_digest_of(command, digest));
		record.subject = values[STATEMENT] = command->shape;
	} else {
		values[IDLE] = DURATION_VALUE(age(report, session->idle_since_ns));
	}
	if (session->state == SESSION_INSIDE) {
		values[TRANSACTION_AGE] = DURATION_VALUE(age(report, session->transaction.start_ns));
		values[TRANSACTION_COUNT] = UINT_VALUE(session->transaction.count);
		values[TRANSACTION_STATEMENTS] =
			LINES_VALUE(texts, transaction_list(&session->transaction, texts));
		record.other_subject = sql_join_statements(&all, &session->transaction);
	}
	probe_offer_running(report->probe, &record);
}

void sql_listing_add_command(struct sql_report *report, const struct sql_command *command)
{
	if (!sql_lists(report, command->session))
		return;
	command->session->listed = report->listing.number;
	if (report->listing.for_records)
		offer(report, command->session, command);
	else
		gauge(report, SQL_RUNNING, command->session, command->start_ns);
}

void sql_listing_add_session(struct sql_report *report, const struct sql_session *session)
{
	bool inside = session->state == SESSION_INSIDE;

	if (!sql_lists(report, session))
		return;
	if (!report->listing.for_records) {
		gauge(report, SQL_RUNNING, session, 0);
		gauge(report, SQL_OPEN_TRANSACTIONS, session, inside ? session->transaction.start_ns : 0);
	} else if (inside && session->listed != report->listing.number) {
		offer(report, session, NULL);
	}
}
