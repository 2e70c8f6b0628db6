#include "probes/sets/mysql/effects.h"

#include <ctype.h>

/* Whether a shape goes on with these whole words, or with words that start so if they end in '*'. */
static bool starts_with(const char *text, const char *end, const char *words)
{
	size_t length = strcspn(words, "*");

	return (size_t)(end - text) >= length && strncasecmp(text, words, length) == 0 &&
	       (words[length] || text + length == end || text[length] == ' ' || text[length] == ';');
}

static const char *next_statement(const char *text, const char *end)
{
	const char *separator = memmem(text, end - text, "; ", 2);

	return separator ? separator + 2 : end;
}

static bool ends_transaction(const char *text, const char *end)
{
	if (starts_with(text, end, "ROLLBACK"))
		return !starts_with(text, end, "ROLLBACK TO") && !starts_with(text, end, "ROLLBACK WORK TO");
	if (starts_with(text, end, "BEGIN"))
		return !starts_with(text, end, "BEGIN NOT");
	return starts_with(text, end, "COMMIT") || starts_with(text, end, "START TRANSACTION") ||
	       starts_with(text, end, "LOCK TABLE*") || starts_with(text, end, "XA START") ||
	       starts_with(text, end, "XA BEGIN");
}

/* Whether the transaction that it leaves open is a new one. Which statements ran before an error is unknown.
 */
static bool begins_another(const struct mysql_decoded *decoded)
{
	const struct mysql_command *command = decoded->command;
	const char *text = decoded->shape, *end;

	if (!text || !mysql_runs_statement(command->command))
		return false;
	end = text + decoded->shape_length;
	if (!(command->status & STATUS_SEVERAL) || command->error_code ||
	    starts_with(text, end, "BEGIN NOT")) {
		enum sql_operation operation = decoded->statement->operation;

		return operation != SQL_OP_SELECT && operation != SQL_OP_UPDATE &&
		       operation != SQL_OP_INSERT && ends_transaction(text, end);
	}
	while (text < end && !ends_transaction(text, end))
		text = next_statement(text, end);
	return text < end;
}

enum sql_leaves mysql_leaves(const struct mysql_decoded *decoded)
{
	const struct mysql_command *command = decoded->command;

	if (command->error_code == ER_LOCK_DEADLOCK || command->command == COM_CHANGE_USER)
		return SQL_LEAVES_OUTSIDE;
	if (!(command->status & STATUS_KNOWN))
		return SQL_LEAVES_UNSAID;
	if (!(command->status & STATUS_IN_TRANSACTION))
		return SQL_LEAVES_OUTSIDE;
	return (command->status & STATUS_LEFT) || begins_another(decoded) ? SQL_LEAVES_IN_ANOTHER
									  : SQL_LEAVES_INSIDE;
}

/* With NOWAIT the same error comes with no wait, and then the last one would be SLEEP()'s. */
bool mysql_gave_up_on_lock(const struct mysql_decoded *decoded)
{
	uint16_t error = decoded->command->error_code;

	return (error == ER_LOCK_WAIT_TIMEOUT || error == ER_LOCK_DEADLOCK) &&
	       !(decoded->shape && memmem(decoded->shape, decoded->shape_length, "SLEEP(", strlen("SLEEP(")));
}

/* The name in a plain "USE name", whose case the shape has lost. False for any other text. */
static bool read_use(const char *text, const char *end, char name[static MYSQL_SCHEMA_SIZE])
{
	const char *stop;
	bool quoted;

	while (text < end && isspace((unsigned char)*text))
		text++;
	if (!starts_with(text, end, "USE*"))
		return false;
	for (text += strlen("USE"); text < end && isspace((unsigned char)*text);)
		text++;
	while (end > text && (isspace((unsigned char)end[-1]) || end[-1] == ';'))
		end--;
	quoted = end - text > 2 && *text == '`' && end[-1] == '`';
	text += quoted;
	end -= quoted;
	for (stop = text; stop < end && *stop != '`'; stop++)
		if (!quoted && isascii(*stop) && !isalnum((unsigned char)*stop) && *stop != '_' &&
		    *stop != '$')
			break;
	if (stop != end || end - text >= MYSQL_SCHEMA_SIZE)
		return false;
	*(char *)mempcpy(name, text, end - text) = '\0';
	return true;
}

static bool may_drop(const char *text, const char *end, const char *schema)
{
	if (!schema || !*schema ||
	    !(starts_with(text, end, "DROP DATABASE") || starts_with(text, end, "DROP SCHEMA")))
		return false;
	while (text < end &&
	       ((size_t)(end - text) < strlen(schema) || strncasecmp(text, schema, strlen(schema)) != 0))
		text++;
	return text < end;
}

void mysql_follow_schema(const struct mysql_decoded *decoded, const char *text)
{
	const struct mysql_command *command = decoded->command;
	struct sql_session *session = &decoded->connection->session;
	const char *shape = decoded->shape, *end = shape ? shape + decoded->shape_length : NULL;
	char name[MYSQL_SCHEMA_SIZE];

	if (command->command == COM_INIT_DB && !command->error_code)
		sql_session_set_schema(session, NULL); /* its name follows */
	if (!shape || !mysql_runs_statement(command->command) ||
	    !(command->status & (STATUS_NO_ROWS | STATUS_SEVERAL)))
		return;
	if (decoded->statement->operation == SQL_OP_USE && text &&
	    read_use(text, text + command->text_length, name)) {
		sql_session_set_schema(session, name);
		return;
	}
	for (; shape < end; shape = next_statement(shape, end)) {
		if (starts_with(shape, end, "USE") ||
		    may_drop(shape, next_statement(shape, end), session->schema))
			sql_session_set_schema(session, NULL);
	}
}
