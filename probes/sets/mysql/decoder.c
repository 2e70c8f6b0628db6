#include "probes/sets/mysql/decoder.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/table.h"
#include "base/text.h"
#include "probes/sets/mysql/dialect.h"
#include "probes/sets/mysql/effects.h"

/* Text that has come ahead of its command's outcome. */
struct pending {
	struct pending *prev, *next;
	uint32_t serial;
	uint32_t length;
	char text[];
};

struct connection {
	struct table_entry entry;
	struct mysql_connection public;
	bool awaits_tls; /* it is not counted until it is known whether plain text follows */
	bool counted;
	bool described; /* a notice has told its process and its peer */
	bool server_tells_schema;
	const char *login; /* what it counts as if no verdict comes; NULL unless one is due */
	bool has_last_prepared;
	uint32_t last_prepared;
	uint32_t next_serial;
	struct prepared_list prepared;
	uint64_t heard_ns;
	struct pending *texts, *messages; /* oldest first */
};

struct decoder {
	struct decoder_options options;
	struct table connections;
	struct prepared_cache *prepared;
	size_t pending_bytes;
	uint64_t texts_dropped;
	struct sql_reader reader;
};

const char *mysql_command_name(uint8_t command)
{
	static const char *const names[UINT8_MAX + 1] = {
		[COM_QUIT] = "quit",
		[COM_INIT_DB] = "init_db",
		[COM_QUERY] = "query",
		[COM_FIELD_LIST] = "field_list",
		[COM_REFRESH] = "refresh",
		[COM_SHUTDOWN] = "shutdown",
		[COM_STATISTICS] = "statistics",
		[COM_PROCESS_INFO] = "process_info",
		[COM_PROCESS_KILL] = "kill",
		[COM_DEBUG] = "debug",
		[COM_PING] = "ping",
		[COM_CHANGE_USER] = "change_user",
		[COM_BINLOG_DUMP] = "binlog_dump",
		[COM_REGISTER_REPLICA] = "register_replica",
		[COM_STMT_PREPARE] = "prepare",
		[COM_STMT_EXECUTE] = "execute",
		[COM_STMT_SEND_LONG_DATA] = "send_long_data",
		[COM_STMT_CLOSE] = "close",
		[COM_STMT_RESET] = "reset",
		[COM_SET_OPTION] = "set_option",
		[COM_STMT_FETCH] = "fetch",
		[COM_BINLOG_DUMP_GTID] = "binlog_dump",
		[COM_RESET_CONNECTION] = "reset_connection",
		[COM_CLONE] = "clone",
		[COM_STMT_BULK_EXECUTE] = "execute", /* as the server counts it */
	};

	return names[command] ?: "other";
}

static void unlist_pending(struct decoder *decoder, struct pending **list, struct pending *pending)
{
	decoder->pending_bytes -= sizeof(*pending) + pending->length;
	DL_DELETE(*list, pending);
}

static void drop_pending(struct decoder *decoder, struct pending **list, struct pending *pending)
{
	unlist_pending(decoder, list, pending);
	free(pending);
}

/* Serial numbers wrap around. */
static bool is_before(uint32_t serial, uint32_t other)
{
	return (int32_t)(serial - other) < 0;
}

static void drop_older(struct decoder *decoder, struct pending **list, uint32_t serial)
{
	while (*list && is_before((*list)->serial, serial))
		drop_pending(decoder, list, *list);
}

static void count_connection(struct decoder *decoder, struct connection *connection, bool decoded)
{
	if (!connection->counted)
		decoder->options.on_connection(decoder->options.user, &connection->public, decoded);
	connection->counted = true;
	connection->awaits_tls = false;
}

static void count_login(struct decoder *decoder, struct connection *connection, const char *result)
{
	decoder->options.on_login(decoder->options.user, &connection->public, result);
	connection->login = NULL;
}

/* No more will be heard of it. */
static void end_connection(struct decoder *decoder, struct connection *connection, uint64_t time_ns)
{
	if (connection->login)
		count_login(decoder, connection, connection->login);
	decoder->options.on_end(decoder->options.user, &connection->public, time_ns);
	if (connection->awaits_tls)
		count_connection(decoder, connection, false);
}

static void on_connection_exit(void *user, void *entry, enum table_exit why)
{
	struct connection *connection = entry;
	struct decoder *decoder = user;

	if (why == TABLE_EVICTED)
		end_connection(decoder, connection, connection->heard_ns);
	sql_session_clear(&connection->public.session);
	while (connection->texts)
		drop_pending(decoder, &connection->texts, connection->texts);
	while (connection->messages)
		drop_pending(decoder, &connection->messages, connection->messages);
	prepared_clear(decoder->prepared, &connection->prepared);
}

struct decoder *decoder_new(const struct decoder_options *options)
{
	struct decoder *decoder = calloc(1, sizeof(*decoder));

	if (!decoder)
		return NULL;
	decoder->options = *options;
	decoder->reader.dialect = &mysql_dialect;
	decoder->reader.max_shown = options->max_shown;
	decoder->reader.raw = options->raw;
	/* The kernel follows no more than this, so those that are evicted are those whose end was lost. */
	decoder->connections = (struct table){
		.max_entries = options->max_connections,
		.on_exit = on_connection_exit,
		.user = decoder,
	};
	decoder->prepared = prepared_cache_new(options->max_prepared);
	if (!decoder->prepared) {
		free(decoder);
		return NULL;
	}
	return decoder;
}

void decoder_set_max_shown(struct decoder *decoder, size_t max_shown)
{
	decoder->reader.max_shown = max_shown;
}

void decoder_free(struct decoder *decoder)
{
	if (!decoder)
		return;
	table_clear(&decoder->connections);
	prepared_cache_free(decoder->prepared);
	free(decoder);
}

static struct connection *use_connection(struct decoder *decoder, const struct mysql_event *event)
{
	struct table_key key = { event->connection };
	struct connection *connection = table_use(&decoder->connections, key);

	if (!connection) {
		connection = table_add(&decoder->connections, key, sizeof(*connection), 0);
		if (!connection)
			return NULL;
		connection->public.id = event->connection;
	}
	connection->public.session.client = event->side == MYSQL_CLIENT;
	connection->public.encrypted = event->encrypted;
	connection->heard_ns = event->time_ns;
	return connection;
}

static struct pending *newest(const struct pending *list)
{
	return list ? list->prev : NULL;
}

static void take_piece(struct decoder *decoder, struct pending **list, const struct mysql_text_event *piece)
{
	size_t size = sizeof(struct pending) + piece->offset + piece->length;
	struct pending *begun = newest(*list), *grown;

	if (piece->offset && begun && begun->serial == piece->serial && begun->length == piece->offset)
		unlist_pending(decoder, list, begun);
	else
		begun = NULL;
	while (*list && !is_before(newest(*list)->serial, piece->serial))
		drop_pending(decoder, list, newest(*list));
	/* After a lost piece, the rest could start inside a literal. */
	if (piece->offset && !begun)
		return;
	grown = decoder->pending_bytes + size <= DECODER_PENDING_BYTES_MAX ? realloc(begun, size) : NULL;
	if (!grown) {
		free(begun);
		decoder->texts_dropped++;
		return;
	}
	grown->serial = piece->serial;
	grown->length = size - sizeof(*grown);
	memcpy(grown->text + piece->offset, piece->text, piece->length);
	decoder->pending_bytes += size;
	DL_APPEND(*list, grown);
}

static bool is_whole(const struct pending *pending, uint32_t serial, size_t length)
{
	return pending && pending->serial == serial && pending->length == length;
}

/* NULL if it is not known. `size` is the event's. */
static const char *sent_text(struct connection *connection, const struct mysql_command_event *event,
			     size_t size)
{
	const struct mysql_command *command = &event->command;
	const struct pending *pending = connection->texts;

	if (!command->text_length)
		return command->truncated ? NULL : "";
	if (event->event.has_text)
		return size - offsetof(struct mysql_command_event, text) >= command->text_length ? event->text
												 : NULL;
	return is_whole(pending, command->serial, command->text_length) ? pending->text : NULL;
}

/* False if it is MariaDB's "the one prepared last", and that is not known. */
static bool named_id(const struct connection *connection, const struct mysql_command *command, uint32_t *ret)
{
	if (command->statement_id != MYSQL_LAST_PREPARED) {
		*ret = command->statement_id;
		return true;
	}
	*ret = connection->last_prepared;
	return connection->has_last_prepared && command->serial == connection->next_serial;
}

static const struct sql_statement *statement_of(struct decoder *decoder, struct connection *connection,
						const struct mysql_command_event *event, size_t size)
{
	const struct mysql_command *command = &event->command;
	uint32_t id;

	if (mysql_carries_text(command->command)) {
		const char *text = sent_text(connection, event, size);

		return text ? sql_read_statement(&decoder->reader, text, command->text_length,
						 command->truncated)
			    : NULL;
	}
	if (mysql_causes_io(command->command) && named_id(connection, command, &id))
		return prepared_get(decoder->prepared, &connection->prepared, id);
	return NULL;
}

/* A syntax error quotes the statement, so the text of an error is as secret as the statement may be. */
static void add_message(const struct connection *connection, struct mysql_decoded *decoded)
{
	const struct mysql_command *command = decoded->command;

	if (!command->error_code || !is_whole(connection->messages, command->serial, command->message_length))
		return;
	if (decoded->statement ? decoded->statement->has_password : mysql_carries_text(command->command))
		return;
	decoded->message = connection->messages->text;
	decoded->message_length = connection->messages->length;
}

static void track_prepared(struct decoder *decoder, struct connection *connection,
			   const struct mysql_decoded *decoded)
{
	const struct mysql_command *command = decoded->command;
	uint32_t id;

	if (command->serial != connection->next_serial)
		connection->has_last_prepared = false; /* a lost command may have been a PREPARE */
	switch (command->command) {
	case COM_STMT_PREPARE:
		connection->has_last_prepared = !command->error_code && !command->abandoned;
		connection->last_prepared = command->statement_id;
		if (!connection->has_last_prepared)
			break;
		if (decoded->statement)
			prepared_put(decoder->prepared, &connection->prepared, command->statement_id,
				     decoded->statement);
		else
			prepared_remove(decoder->prepared, &connection->prepared, command->statement_id);
		break;
	case COM_STMT_CLOSE:
		if (named_id(connection, command, &id))
			prepared_remove(decoder->prepared, &connection->prepared, id);
		break;
	case COM_RESET_CONNECTION:
	case COM_CHANGE_USER:
		prepared_clear(decoder->prepared, &connection->prepared);
		break;
	default:
		break;
	}
	connection->next_serial = command->serial + 1;
}

static struct mysql_decoded decode(struct decoder *decoder, struct connection *connection,
				   const struct mysql_command_event *event, size_t size)
{
	struct mysql_decoded decoded = {
		.connection = &connection->public,
		.task = event->command.abandoned ? &connection->public.session.task : &event->task,
		.command = &event->command,
		.statement = statement_of(decoder, connection, event, size),
		.time = &event->time,
		.token = event->token,
		.time_ns = event->event.time_ns,
	};

	if (decoded.statement)
		decoded.shape =
			sql_statement_shape(&decoder->reader, decoded.statement, &decoded.shape_length);
	return decoded;
}

/* A command that passed unseen may have been any. */
static void note_gap(struct connection *connection)
{
	sql_session_lose_track(&connection->public.session);
	if (!connection->server_tells_schema)
		sql_session_set_schema(&connection->public.session, NULL);
}

static void track_session(struct connection *connection, const struct mysql_decoded *decoded,
			  const char *text)
{
	const struct mysql_command *command = decoded->command;
	struct sql_session *session = &connection->public.session;

	if (command->status & STATUS_KNOWN)
		session->implicit_begin = !(command->status & STATUS_AUTOCOMMIT);
	if (command->command == COM_CHANGE_USER && !command->error_code) {
		sql_session_set_user(session, NULL); /* the new names follow */
		sql_session_set_schema(session, NULL);
	}
	if (!connection->server_tells_schema)
		mysql_follow_schema(decoded, text);
}

static void take_command(struct decoder *decoder, struct connection *connection,
			 const struct mysql_command_event *event, size_t size)
{
	const struct mysql_command *command = &event->command;
	struct mysql_decoded decoded;

	if (connection->login && !command->error_code && !command->abandoned)
		count_login(decoder, connection, "ok");
	drop_older(decoder, &connection->texts, command->serial);
	drop_older(decoder, &connection->messages, command->serial);
	decoded = decode(decoder, connection, event, size);
	if (command->serial != connection->next_serial)
		note_gap(connection);
	if (event->event.kind == MYSQL_STARTED) {
		decoder->options.on_start(decoder->options.user, &decoded);
		return;
	}
	add_message(connection, &decoded);
	decoder->options.on_command(decoder->options.user, &decoded);
	track_session(connection, &decoded,
		      command->command == COM_QUERY ? sent_text(connection, event, size) : NULL);
	track_prepared(decoder, connection, &decoded);
	drop_older(decoder, &connection->texts, command->serial + 1);
	drop_older(decoder, &connection->messages, command->serial + 1);
}

/* NULL unless it is `known` and terminated. */
static const char *name_in(const char *name, size_t size, bool known)
{
	return known && memchr(name, '\0', size) ? name : NULL;
}

static void take_names(struct connection *connection, const struct mysql_names_event *event)
{
	const char *user = name_in(event->user, sizeof(event->user), event->known & NAMES_USER);
	const char *schema = name_in(event->schema, sizeof(event->schema), event->known & NAMES_SCHEMA);
	struct sql_session *session = &connection->public.session;

	session->connection = event->connection_id ?: session->connection;
	connection->server_tells_schema |= event->known & NAMES_FROM_SERVER;
	if (user)
		sql_session_set_user(session, user);
	if (event->known & (NAMES_SCHEMA | NAMES_NO_SCHEMA | NAMES_FROM_SERVER))
		sql_session_set_schema(session, event->known & NAMES_NO_SCHEMA ? "" : schema);
}

static void take_waits(struct decoder *decoder, const struct mysql_waits_event *event)
{
	struct connection *connection = table_find(&decoder->connections, TABLE_KEY(event->event.connection));
	const struct connection *waker;

	if (!connection)
		return;
	sql_session_enter(&connection->public.session, event->note.activity);
	if (!event->note.waker) {
		waits_add_note(&connection->public.session.waits, &event->note);
		return;
	}
	waker = table_find(&decoder->connections, TABLE_KEY(mysql_connection_of(event->note.waker)));
	decoder->options.on_wake(decoder->options.user, &connection->public, event,
				 waker ? &waker->public : NULL);
}

static void take_login(struct decoder *decoder, struct connection *connection, uint32_t login)
{
	char number[UINT_TEXT_SIZE];

	if (login >= LOGIN_BEGUN) {
		connection->login = login == LOGIN_BEGUN ? "abandoned" : "unknown";
		connection->public.session.state = SESSION_OUTSIDE;
	} else {
		count_login(decoder, connection, login == LOGIN_OK ? "ok" : uint_text(number, login));
	}
}

static void take_notice(struct decoder *decoder, struct connection *connection,
			const struct mysql_notice *notice)
{
	enum mysql_event_kind kind = notice->event.kind;

	connection->public.session.peer = notice->peer;
	connection->public.session.task = notice->task;
	connection->described = true;
	if (kind == MYSQL_LOGIN)
		take_login(decoder, connection, notice->login);
	else if (kind == MYSQL_TLS_STARTED)
		connection->awaits_tls = true;
	else if (kind != MYSQL_WANTS_PROBES)
		count_connection(decoder, connection, kind == MYSQL_DECODED);
	if (kind != MYSQL_TLS_UNSEEN && kind != MYSQL_LOGIN)
		decoder->options.on_process(decoder->options.user, &connection->public,
					    kind == MYSQL_TLS_STARTED || kind == MYSQL_WANTS_PROBES);
}

static bool is_complete(const struct mysql_event *event, size_t size)
{
	const size_t text_at = offsetof(struct mysql_text_event, text);

	if (size < sizeof(*event))
		return false;
	switch (event->kind) {
	case MYSQL_TEXT:
	case MYSQL_MESSAGE:
		return size >= text_at && size - text_at >= ((const struct mysql_text_event *)event)->length;
	case MYSQL_COMMAND:
	case MYSQL_STARTED:
		return size >= offsetof(struct mysql_command_event, text);
	case MYSQL_NAMES:
		return size >= sizeof(struct mysql_names_event);
	case MYSQL_WAITS:
		return size >= sizeof(struct mysql_waits_event);
	case MYSQL_CLOSED:
		return true;
	default:
		return event->kind < MYSQL_CLOSED && size >= sizeof(struct mysql_notice);
	}
}

static void close_connection(struct decoder *decoder, struct connection *connection, uint64_t time_ns)
{
	if (connection)
		end_connection(decoder, connection, time_ns);
	table_remove(&decoder->connections, connection);
}

bool decoder_feed(struct decoder *decoder, const void *data, size_t size)
{
	const struct mysql_event *event = data;
	const struct mysql_text_event *piece = data;
	const struct mysql_notice *notice = data;
	struct connection *connection;

	if (!is_complete(event, size))
		return false;
	if (event->kind == MYSQL_CLOSED) {
		close_connection(decoder, table_find(&decoder->connections, TABLE_KEY(event->connection)),
				 event->time_ns);
		return false;
	}
	if (event->kind == MYSQL_WAITS) {
		take_waits(decoder, data);
		return false;
	}
	connection = use_connection(decoder, event);
	if (!connection) {
		decoder->texts_dropped++;
		return false;
	}
	if (event->kind == MYSQL_TEXT)
		take_piece(decoder, &connection->texts, piece);
	else if (event->kind == MYSQL_MESSAGE)
		take_piece(decoder, &connection->messages, piece);
	else if (event->kind == MYSQL_COMMAND || event->kind == MYSQL_STARTED)
		take_command(decoder, connection, data, size);
	else if (event->kind == MYSQL_NAMES)
		take_names(connection, data);
	else
		take_notice(decoder, connection, notice);
	return event->kind == MYSQL_COMMAND;
}

bool decoder_peek(struct decoder *decoder, const struct mysql_command_event *event, struct mysql_decoded *ret)
{
	struct connection *connection = table_find(&decoder->connections, TABLE_KEY(event->event.connection));

	if (!connection || !connection->described)
		return false;
	*ret = decode(decoder, connection, event, sizeof(*event));
	return true;
}

struct mysql_connection *decoder_next(struct decoder *decoder, struct mysql_connection *after)
{
	struct connection *connection =
		after ? table_newer((char *)after - offsetof(struct connection, public))
		      : table_oldest(&decoder->connections);

	while (connection && !connection->described)
		connection = table_newer(connection);
	return connection ? &connection->public : NULL;
}

void decoder_give_up_tls(struct decoder *decoder, pid_t pid)
{
	struct connection *connection = table_oldest(&decoder->connections);

	for (; connection; connection = table_newer(connection))
		if (connection->awaits_tls && (pid_t)connection->public.session.task.pid == pid)
			count_connection(decoder, connection, false);
}

void decoder_close_missing(struct decoder *decoder, const struct capture_census *census)
{
	for (struct connection *connection = table_oldest(&decoder->connections), *next; connection;
	     connection = next) {
		next = table_newer(connection);
		if (capture_census_lacks(census, connection->public.id, connection->heard_ns))
			close_connection(decoder, connection, connection->heard_ns);
	}
}

struct decoder_usage decoder_usage(const struct decoder *decoder)
{
	return (struct decoder_usage){
		.connections = table_count(&decoder->connections),
		.prepared = prepared_count(decoder->prepared),
		.prepared_evictions = prepared_evictions(decoder->prepared),
		.texts_dropped = decoder->texts_dropped,
	};
}
