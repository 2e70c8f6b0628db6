/* A decoded MySQL command in the terms that all SQL sets share. */
#pragma once

#include "probes/sets/mysql/effects.h"

/* It points into `decoded`. */
static inline struct sql_command mysql_as_sql(const struct mysql_decoded *decoded)
{
	struct mysql_connection *connection = decoded->connection;
	const struct mysql_command *command = decoded->command;
	bool abandoned = command->abandoned && !mysql_starts_stream(command->command);
	struct sql_command result = {
		.task = decoded->task,
		.session = &connection->session,
		.statement = decoded->statement,
		.name = mysql_command_name(command->command),
		.code = command->command,
		.sends_text = mysql_carries_text(command->command),
		.works = mysql_causes_io(command->command),
		.runs = mysql_runs_statement(command->command),
		.truncated = command->truncated,
		.rows_unknown = command->rows_unknown,
		.kills = command->command == COM_PROCESS_KILL ||
			 (decoded->statement && decoded->statement->operation == SQL_OP_KILL),
		.leaves = mysql_leaves(decoded),
		.failed = command->error_code || abandoned,
		.abandoned = abandoned,
		.untimed = command->abandoned && (!command->end_ns || !abandoned),
		.gave_up_on_lock = command->error_code && mysql_gave_up_on_lock(decoded),
		.time = *decoded->time,
		.token = decoded->token,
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
	if (decoded->shape)
		result.shape = BYTES_VALUE(decoded->shape, decoded->shape_length);
	if (result.works && !connection->session.client)
		result.activity = mysql_activity(connection->id, command->serial);
	return result;
}
