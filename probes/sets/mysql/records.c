/* The set's records, for `sonde trace`. */
#include "probes/activity/join.h"
#include "probes/sets/mysql/set.h"
#include "probes/sockets/peer.h"
#include "probes/sql/normalise.h"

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
	SUMMARY,
	FIELD_COUNT,
};

const struct field mysql_fields[] = {
	[SIDE] = { "side", "SIDE", -6 },
	[PEER] = { "peer", "PEER", -21 },
	[COMMAND] = { "command", "COMMAND", -8 },
	[OPERATION] = { "operation" },
	[DIGEST] = { "digest" },
	[ROWS] = { "rows", "ROWS", 7 },
	[ERROR_CODE] = { "error_code", "ERROR", 5 },
	[SQL_STATE] = { "sql_state" },
	[IO_BYTES] = { "io_bytes" },
	[DURATION] = { "duration_seconds", "DURATION", 8 },
	[TRUNCATED] = { "truncated" },
	[STATEMENT] = { "statement" },
	[ERROR_MESSAGE] = { "error_message" },
	[SUMMARY] = { NULL, "STATEMENT", 0 }, /* the last two in one column */
	{ 0 },
};

/* NULL for a command that has no statement. */
static const char *digest_of(const struct mysql_decoded *decoded, char text[static SQL_DIGEST_SIZE])
{
	uint8_t command = decoded->command->command;

	if (!decoded->statement)
		return mysql_carries_text(command) || mysql_causes_io(command) ? DIGEST_UNKNOWN : NULL;
	sql_digest_format(decoded->statement->digest, text);
	return text;
}

void mysql_record_start(void *probe, const struct mysql_decoded *decoded)
{
	char digest[SQL_DIGEST_SIZE];

	mysql_publish(probe, decoded, digest_of(decoded, digest));
}

static struct value summarise(struct buffer *out, const struct value *statement, const struct value *message)
{
	if (message->type == VALUE_NULL)
		return *statement;
	buffer_append(out, statement->text, statement->size);
	buffer_puts(out, " -- ");
	buffer_append(out, message->text, message->size);
	return BYTES_VALUE(out->data, out->size);
}

void mysql_record_command(void *user, const struct mysql_decoded *decoded)
{
	const struct sql_statement *statement = decoded->statement;
	const struct mysql_command *command = decoded->command;
	char digest_text[SQL_DIGEST_SIZE], peer[SOCKET_PEER_TEXT_SIZE];
	const char *digest = digest_of(decoded, digest_text);
	_cleanup_buffer_ struct buffer summary = { 0 };
	struct value values[FIELD_COUNT] = { 0 };
	struct probe *probe = user;
	uint64_t sequence = mysql_publish(probe, decoded, digest);
	struct record record = {
		.time_ns = command->end_ns,
		.task = decoded->task,
		.failed = command->error_code,
		.duration = DURATION_VALUE(command->end_ns - command->start_ns),
		.subject = statement ? BYTES_VALUE(statement->text, statement->length) : NULL_VALUE,
		.values = values,
	};

	if (sequence)
		values[IO_BYTES] = UINT_VALUE(join_finish(probe->join, sequence));
	if (!probe_record_wanted(probe, &record))
		return;
	values[SIDE] = text_value(mysql_side_name(decoded->connection->side));
	values[PEER] = text_value(socket_peer_format(&decoded->connection->peer, peer));
	values[COMMAND] = text_value(mysql_command_name(command->command));
	values[OPERATION] = text_value(statement ? sql_operation_name(statement->operation) : NULL);
	values[DIGEST] = text_value(digest);
	values[DURATION] = record.duration;
	values[TRUNCATED] = BOOL_VALUE(statement ? statement->truncated : command->truncated);
	values[STATEMENT] = record.subject;
	if (!command->rows_unknown)
		values[ROWS] = UINT_VALUE(command->rows);
	if (command->error_code)
		values[ERROR_CODE] = UINT_VALUE(command->error_code);
	if (command->sql_state[0])
		values[SQL_STATE] = BYTES_VALUE(command->sql_state, sizeof(command->sql_state));
	if (decoded->message)
		values[ERROR_MESSAGE] = BYTES_VALUE(decoded->message, decoded->message_length);
	values[SUMMARY] = summarise(&summary, &values[STATEMENT], &values[ERROR_MESSAGE]);
	probe_emit(probe, &record);
}
