/* A decoded MySQL command in the terms that all SQL sets share. */
#pragma once

#include "probes/sets/mysql/decoder.h"
#include "probes/sql/report.h"

/* All but its `shape`. It points into `decoded`. */
static inline struct sql_command mysql_as_sql(const struct mysql_decoded *decoded)
{
	const struct mysql_connection *connection = decoded->connection;
	const struct mysql_command *command = decoded->command;
	struct sql_command result = {
		.task = decoded->task,
		.peer = &connection->peer,
		.statement = decoded->statement,
		.name = mysql_command_name(command->command),
		.code = command->command,
		.client = connection->side == MYSQL_CLIENT,
		.sends_text = mysql_carries_text(command->command),
		.works = mysql_causes_io(command->command),
		.runs = mysql_runs_statement(command->command),
		.truncated = command->truncated,
		.rows_unknown = command->rows_unknown,
		.failed = command->error_code || command->abandoned,
		.abandoned = command->abandoned,
		.untimed = command->abandoned && !command->end_ns,
		.error_code = command->error_code,
		.start_ns = command->start_ns,
		.end_ns = command->end_ns,
		.rows = command->rows,
	};

	if (result.untimed)
		result.start_ns = result.end_ns = decoded->time_ns;
	memcpy(result.sql_state, command->sql_state, SQL_STATE_SIZE);
	if (decoded->message)
		result.message = BYTES_VALUE(decoded->message, decoded->message_length);
	if (result.works && !result.client)
		result.activity = mysql_activity(connection->id, command->serial);
	return result;
}
