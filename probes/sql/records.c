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
	SUMMARY,
	FIELD_COUNT,
};

const struct field sql_fields[] = {
	[SIDE] = { "side", "SIDE", -6, .role = FIELD_KIND },
	[PEER] = { "peer", "PEER", -21 },
	[COMMAND] = { "command", "COMMAND", -8, .role = FIELD_KIND },
	[OPERATION] = { "operation" },
	[DIGEST] = { "digest", .role = FIELD_KIND },
	[ROWS] = { "rows", "ROWS", 7 },
	[ERROR_CODE] = { "error_code", "ERROR", 5, .role = FIELD_OUTCOME },
	[SQL_STATE] = { "sql_state", .role = FIELD_OUTCOME },
	[IO_BYTES] = { "io_bytes" },
	[DURATION] = { "duration_seconds", "DURATION", 8 },
	[TRUNCATED] = { "truncated" },
	[STATEMENT] = { "statement" },
	[ERROR_MESSAGE] = { "error_message" },
	[ABANDONED] = { "abandoned", .role = FIELD_OUTCOME },
	[SUMMARY] = { NULL, "STATEMENT", 0 }, /* the last three in one column */
	{ 0 },
};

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

void sql_offer_command(struct probe *probe, const struct sql_command *command, struct value io_bytes,
		       struct series *const timed[static 2])
{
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
	values[SIDE] = text_value(sql_side_name(command->client));
	values[PEER] = text_value(socket_peer_format(command->peer, peer));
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
