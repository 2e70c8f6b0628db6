/* The records that SQL sets share. */
#include "probes/sockets/peer.h"
#include "probes/sql/report_private.h"

enum {
	SIDE,
	PEER,
	COMMAND,
	OPERATION,
	DIGEST,
	ROWS,
	ERROR_CODE,
	SQL_STATE,
	IO_BYTES,
	DURATION,
	TRUNCATED,
	STATEMENT,
	ERROR_MESSAGE,
	ABANDONED,
	CONNECTION,
	USER,
	SCHEMA,
	WAITS,
	WOKEN_BY,
	REQUEST,
	TRANSACTION_AGE,
	TRANSACTION_COUNT,
	TRANSACTION_STATEMENTS,
	SUMMARY,
	FIELD_COUNT,
};

enum {
	WAKER_CONNECTION,
	WAKER_USER,
	WAKER_PEER,
	WAKER_STATEMENTS,
	WAKER_FIELDS,
};

static const struct field waker_fields[] = {
	[WAKER_CONNECTION] = { "connection" },
	[WAKER_USER] = { "user" },
	[WAKER_PEER] = { "peer" },
	[WAKER_STATEMENTS] = { "transaction_statements" },
	{ 0 },
};

static const struct field request_fields[] = { { "route" }, { "location" }, { 0 } };

/* clang-format off */
#define FIELDS(schema, heading, numbered) \
	[SIDE] = { "side", "SIDE", -6, .role = FIELD_KIND }, \
	[PEER] = { "peer", "PEER", -21 }, \
	[COMMAND] = { "command", "COMMAND", -11, .role = FIELD_KIND }, \
	[OPERATION] = { "operation" }, \
	[DIGEST] = { "digest", .role = FIELD_KIND }, \
	[ROWS] = { "rows", "ROWS", 7 }, \
	[ERROR_CODE] = { "error_code", (numbered) ? "ERROR" : NULL, 5, .role = FIELD_OUTCOME }, \
	[SQL_STATE] = { "sql_state", (numbered) ? NULL : "ERROR", 5, .role = FIELD_OUTCOME }, \
	[IO_BYTES] = { "io_bytes" }, \
	[DURATION] = { "duration_seconds", "DURATION", 8 }, \
	[TRUNCATED] = { "truncated" }, \
	[STATEMENT] = { "statement" }, \
	[ERROR_MESSAGE] = { "error_message" }, \
	[ABANDONED] = { "abandoned", .role = FIELD_OUTCOME }, \
	[CONNECTION] = { "connection", "CONN", 7, .wide = true }, \
	[USER] = { "user", "USER", -10, .wide = true, .role = FIELD_KIND }, \
	[SCHEMA] = { schema, heading, -10, .wide = true }, \
	[WAITS] = { "waits", "WAITS", -36, .wide = true, .members = wait_fields }, \
	[WOKEN_BY] = { "woken_by", .members = waker_fields }, \
	[REQUEST] = { "request", .members = request_fields }, \
	[TRANSACTION_AGE] = { "transaction_seconds", .optional = true }, \
	[TRANSACTION_COUNT] = { "transaction_statement_count", .optional = true }, \
	[TRANSACTION_STATEMENTS] = { "transaction_statements", .optional = true }, \
	[SUMMARY] = { NULL, "STATEMENT", 0 }, /* with its error, or a transaction's statements */ \
	{ 0 }
/* clang-format on */

const struct field sql_fields[] = { FIELDS("schema", "SCHEMA", true) };
const struct field sql_database_fields[] = { FIELDS("database", "DATABASE", false) };

const char *sql_digest_of(const struct sql_command *command, char text[static SQL_DIGEST_SIZE])
{
	if (!command->statement)
		return command->sends_text || command->works ? SQL_DIGEST_UNKNOWN : NULL;
	sql_digest_format(command->statement->digest, text);
	return text;
}

static struct value summarise(struct buffer *out, const struct value *statement, struct value message)
{
	if (message.type == VALUE_NULL)
		return *statement;
	buffer_append(out, statement->text, statement->size);
	buffer_puts(out, " -- ");
	buffer_append(out, message.text, message.size);
	return BYTES_VALUE(out->data, out->size);
}

static void describe_session(const struct sql_session *session, struct value values[static FIELD_COUNT],
			     char peer[static SOCKET_PEER_TEXT_SIZE])
{
	values[SIDE] = text_value(sql_side_name(session->client));
	values[PEER] = text_value(socket_peer_format(&session->peer, peer));
	values[CONNECTION] = sql_connection_value(session->connection);
	values[USER] = text_value(session->user);
	values[SCHEMA] = text_value(session->schema);
}

static struct value list_statements(const struct sql_transaction *transaction,
				    struct value items[static TRANSACTION_KEPT])
{
	const char *texts[TRANSACTION_KEPT];
	size_t count = transaction_list(transaction, texts);

	for (size_t i = 0; i < count; i++)
		items[i] = BYTES_VALUE(texts[i], strlen(texts[i]));
	return LIST_VALUE(items, count);
}

struct waker_values {
	struct value members[WAKER_FIELDS], statements[TRANSACTION_KEPT];
	char peer[SOCKET_PEER_TEXT_SIZE];
};

static struct value describe_waker(const struct sql_waker *waker, struct waker_values *room)
{
	room->members[WAKER_CONNECTION] = sql_connection_value(waker->connection);
	room->members[WAKER_USER] = text_value(waker->user);
	room->members[WAKER_PEER] = text_value(socket_peer_format(&waker->peer, room->peer));
	room->members[WAKER_STATEMENTS] = list_statements(&waker->transaction, room->statements);
	return OBJECT_VALUE(room->members);
}

void sql_offer_command(struct sql_report *report, const struct sql_command *command, struct value io_bytes,
		       struct series *const timed[static 2], const struct link_parent *parent)
{
	const struct sql_session *session = command->session;
	struct probe *probe = report->probe;
	struct value waits[WAIT_STATES], request[ELEMENTSOF(request_fields) - 1];
	struct waker_values waker;
	const struct sql_statement *statement = command->statement;
	char digest[SQL_DIGEST_SIZE], peer[SOCKET_PEER_TEXT_SIZE];
	_cleanup_buffer_ struct buffer summary = { 0 };
	struct value values[FIELD_COUNT] = { [IO_BYTES] = io_bytes, [ERROR_MESSAGE] = command->message };
	struct record record = {
		.time_ns = command->end_ns,
		.task = command->task,
		.failed = command->failed,
		.duration =
			command->untimed ? NULL_VALUE : DURATION_VALUE(command->end_ns - command->start_ns),
		.subject = statement ? BYTES_VALUE(statement->text, statement->length) : NULL_VALUE,
		.values = values,
		.series = { timed[0], timed[1] },
	};

	if (!probe_record_wanted(probe, &record))
		return;
	describe_session(session, values, peer);
	if (command->activity && !command->untimed)
		values[WAITS] = waits_value(&session->waits, sql_is_detailed(report), waits);
	if (command->activity && session->woken_by)
		values[WOKEN_BY] = describe_waker(session->woken_by, &waker);
	if (parent) {
		request[0] = text_value(parent->route);
		request[1] = text_value(parent->location);
		values[REQUEST] = OBJECT_VALUE(request);
	}
	values[COMMAND] = text_value(command->name);
	values[OPERATION] = text_value(statement ? sql_operation_name(statement->operation) : NULL);
	values[DIGEST] = text_value(sql_digest_of(command, digest));
	values[DURATION] = record.duration;
	values[TRUNCATED] = BOOL_VALUE(statement ? statement->truncated : command->truncated);
	values[STATEMENT] = record.subject;
	if (!command->rows_unknown)
		values[ROWS] = UINT_VALUE(command->rows);
	if (command->error_code)
		values[ERROR_CODE] = UINT_VALUE(command->error_code);
	if (command->sql_state[0])
		values[SQL_STATE] = BYTES_VALUE(command->sql_state, sizeof(command->sql_state));
	values[ABANDONED] = BOOL_VALUE(command->abandoned);
	values[SUMMARY] = summarise(&summary, &values[STATEMENT],
				    command->abandoned ? text_value("abandoned") : values[ERROR_MESSAGE]);
	probe_offer(probe, &record);
}

struct value sql_join_statements(struct buffer *out, const struct sql_transaction *transaction)
{
	const char *texts[TRANSACTION_KEPT];
	size_t count = transaction_list(transaction, texts);

	for (size_t i = 0; i < count; i++) {
		if (i)
			buffer_puts(out,
				    i == TRANSACTION_FIRST && transaction->count > count ? "; ...; " : "; ");
		buffer_puts(out, texts[i]);
	}
	return text_value(buffer_string(out));
}

void sql_offer_transaction(struct probe *probe, const struct sql_session *session, uint64_t end_ns,
			   struct series *series)
{
	const struct sql_transaction *transaction = &session->transaction;
	struct value values[FIELD_COUNT] = { 0 }, statements[TRANSACTION_KEPT];
	_cleanup_buffer_ struct buffer all = { 0 };
	char peer[SOCKET_PEER_TEXT_SIZE];
	struct record record = {
		.time_ns = end_ns,
		.task = &session->task,
		.duration = DURATION_VALUE(end_ns - transaction->start_ns),
		.subject = sql_join_statements(&all, transaction),
		.values = values,
		.uncounted = true,
		.series = { series },
	};

	describe_session(session, values, peer);
	values[COMMAND] = text_value("transaction");
	values[DURATION] = values[TRANSACTION_AGE] = record.duration;
	values[STATEMENT] = values[SUMMARY] = record.subject;
	values[TRANSACTION_COUNT] = UINT_VALUE(transaction->count);
	values[TRANSACTION_STATEMENTS] = list_statements(transaction, statements);
	probe_offer(probe, &record);
}

void sql_explain(const struct record *record, struct buffer *out)
{
	const struct value *waker = record->values[WOKEN_BY].items;

	waits_draw(out, &record->values[WAITS]);
	if (record->values[WOKEN_BY].type != VALUE_OBJECT)
		return;
	buffer_puts(out, "\nIts longest wait for a lock was ended by connection ");
	record_put_value(out, &waker_fields[WAKER_CONNECTION], &waker[WAKER_CONNECTION]);
	buffer_puts(out, " of user ");
	record_put_value(out, &waker_fields[WAKER_USER], &waker[WAKER_USER]);
	buffer_puts(out, ", which had run:\n");
	for (size_t i = 0; i < waker[WAKER_STATEMENTS].size; i++) {
		buffer_puts(out, "  ");
		record_put_value(out, &waker_fields[WAKER_STATEMENTS], &waker[WAKER_STATEMENTS].items[i]);
		buffer_puts(out, "\n");
	}
}
