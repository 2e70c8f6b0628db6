/* The client's half of a pipeline: statements, portals and the queue. */
#include <utlist.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "probes/sets/postgres/request.h"
#include "probes/sql/dialect.h"

/* In the id of a portal that has been executed. */
#define PORTAL_STARTED 1

static uint64_t hash_name(const char *name, size_t length)
{
	return length ? XXH3_64bits(name, MIN(length, (size_t)POSTGRES_NAME_SIZE - 1)) << 2 | 2 : 0;
}

static struct prepared_cache *cache_of(const struct pipeline *pipeline, uint64_t name)
{
	return name ? pipeline->pool->named : pipeline->pool->passing;
}

static struct prepared_list *list_of(struct pipeline *pipeline, uint64_t name)
{
	return name ? &pipeline->named : &pipeline->unnamed;
}

static void forget_statement(struct pipeline *pipeline, uint64_t name)
{
	prepared_remove(cache_of(pipeline, name), list_of(pipeline, name), name);
}

static void forget_portal(struct pipeline *pipeline, uint64_t name)
{
	prepared_remove(pipeline->pool->passing, &pipeline->portals, name);
	prepared_remove(pipeline->pool->passing, &pipeline->portals, name | PORTAL_STARTED);
}

void pipeline_forget_statements(struct pipeline *pipeline)
{
	prepared_clear(pipeline->pool->named, &pipeline->named);
}

void request_drop(struct pipeline *pipeline, struct request *request)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it loses track of the list's last entry */
	DL_DELETE(pipeline->requests, request);
	pipeline->count--;
	pipeline->pool->bytes -= request_size(request);
	free(request);
	if (!pipeline->requests)
		pipeline->batch_ns = 0;
}

void request_undo(struct pipeline *pipeline, const struct request *request)
{
	if (request->type == REQUEST_PARSE)
		forget_statement(pipeline, request->name);
}

static void drop_all(struct pipeline *pipeline)
{
	while (pipeline->requests)
		request_drop(pipeline, pipeline->requests);
	free(pipeline->outcome.message);
	pipeline->outcome = (struct pipeline_outcome){ 0 };
	prepared_clear(pipeline->pool->passing, &pipeline->unnamed);
	prepared_clear(pipeline->pool->passing, &pipeline->portals);
}

void pipeline_lose(struct pipeline *pipeline, enum loss_reason reason)
{
	for (const struct request *request = pipeline->requests; request; request = request->next) {
		pipeline->pool->lost[reason] += postgres_is_command(request->type);
		request_undo(pipeline, request);
	}
	drop_all(pipeline);
	pipeline->skipping = pipeline->copying = false;
	pipeline->adrift = true;
	pipeline->reason = reason;
	sql_session_lose_track(&pipeline->session);
}

void pipeline_clear(struct pipeline *pipeline)
{
	drop_all(pipeline);
	pipeline_forget_statements(pipeline);
	sql_session_clear(&pipeline->session);
}

/* NULL if there is no room. Then the pipeline is adrift. */
static struct request *enqueue(struct pipeline *pipeline, const struct pipeline_entry *entry,
			       const struct sql_statement *statement)
{
	size_t size = sizeof(struct request) + (statement ? statement->length : 0);
	struct request *request =
		pipeline->count < PIPELINE_REQUESTS_MAX && pipeline->pool->bytes + size <= PIPELINE_BYTES_MAX
			? malloc(size)
			: NULL;

	if (!request) {
		pipeline->pool->lost[LOSS_MAP_FULL] += postgres_is_command(entry->type);
		pipeline_lose(pipeline, LOSS_MAP_FULL);
		return NULL;
	}
	*request = (struct request){
		.start_ns = entry->start_ns, .token = pipeline->token, .type = entry->type, .known = statement
	};
	if (statement) {
		request->statement = *statement;
		request->statement.text = memcpy(request->text, statement->text, statement->length);
	}
	DL_APPEND(pipeline->requests, request);
	pipeline->count++;
	pipeline->pool->bytes += size;
	return request;
}

/* The text ends at a NUL, unless it was cut. */
static const struct sql_statement *read_text(struct pipeline_pool *pool, const char *text, size_t size)
{
	size_t length = strnlen(text, size);

	return sql_read_statement(&pool->reader, text, MIN(length, pool->text_limit),
				  length == size || length > pool->text_limit);
}

/* The name in DEALLOCATE [PREPARE] name, which also frees what a Parse has prepared. */
static uint64_t deallocated_name(const struct pipeline_pool *pool, const char *text, size_t size)
{
	struct sql_lexer lexer = sql_lexer_start(pool->reader.dialect, text, strnlen(text, size), false, 0);
	char name[POSTGRES_NAME_SIZE];
	struct sql_token token;

	sql_lexer_next(&lexer);
	token = sql_lexer_next(&lexer);
	if (sql_token_is(token, "PREPARE"))
		token = sql_lexer_next(&lexer);
	if (token.kind == TOKEN_QUOTED_NAME)
		return hash_name((const char *)token.start + 1, token.length - 2);
	for (size_t i = 0; i < token.length && i < sizeof(name); i++)
		name[i] = (char)(token.start[i] >= 'A' && token.start[i] <= 'Z' ? token.start[i] | 0x20
										: token.start[i]);
	return hash_name(name, token.length);
}

static const struct sql_statement *take_text(struct pipeline *pipeline, const char *text, size_t size)
{
	const struct sql_statement *statement = read_text(pipeline->pool, text, size);

	if (statement->operation == SQL_OP_DEALLOCATE)
		forget_statement(pipeline, deallocated_name(pipeline->pool, text, size));
	return statement;
}

static void take_parse(struct pipeline *pipeline, const struct pipeline_entry *entry)
{
	size_t length = strnlen(entry->bytes, entry->size);
	uint64_t name = hash_name(entry->bytes, length);
	const struct sql_statement *statement =
		length < entry->size
			? take_text(pipeline, entry->bytes + length + 1, entry->size - length - 1)
			: NULL;
	struct request *request = enqueue(pipeline, entry, statement);

	if (request)
		request->name = name;
	if (request && statement)
		prepared_put(cache_of(pipeline, name), list_of(pipeline, name), name, statement);
	else
		forget_statement(pipeline, name);
}

static void take_bind(struct pipeline *pipeline, const struct pipeline_entry *entry)
{
	const char *second = entry->bytes + strlen(entry->bytes) + 1;
	uint64_t portal = hash_name(entry->bytes, strlen(entry->bytes)),
		 name = hash_name(second, strlen(second));
	const struct request *request = enqueue(
		pipeline, entry, prepared_get(cache_of(pipeline, name), list_of(pipeline, name), name));

	forget_portal(pipeline, portal);
	if (request && request->known)
		prepared_put(pipeline->pool->passing, &pipeline->portals, portal, &request->statement);
}

static void take_execute(struct pipeline *pipeline, const struct pipeline_entry *entry)
{
	struct prepared_cache *cache = pipeline->pool->passing;
	uint64_t portal = hash_name(entry->bytes, strlen(entry->bytes));
	const struct sql_statement *started =
		prepared_get(cache, &pipeline->portals, portal | PORTAL_STARTED);
	struct request *request =
		enqueue(pipeline, entry, started ?: prepared_get(cache, &pipeline->portals, portal));

	if (!request)
		return;
	request->resumes = started;
	request->start_ns = pipeline->batch_ns ?: request->start_ns;
	if (!started && request->known)
		prepared_put(cache, &pipeline->portals, portal | PORTAL_STARTED, &request->statement);
}

static void take_close(struct pipeline *pipeline, const struct pipeline_entry *entry)
{
	uint64_t name = *entry->bytes ? hash_name(entry->bytes + 1, strlen(entry->bytes + 1)) : 0;

	if (*entry->bytes == 'S')
		forget_statement(pipeline, name);
	else
		forget_portal(pipeline, name);
	enqueue(pipeline, entry, NULL);
}

/* It has no reply, so it ends with its own last byte. */
static void report_unanswered(struct pipeline *pipeline, const struct pipeline_entry *entry,
			      const struct pipeline_call *call)
{
	struct sql_command command =
		request_as_command(pipeline, &(struct request){ .start_ns = entry->start_ns,
								.token = pipeline->token,
								.type = entry->type });

	command.task = call->task;
	command.end_ns = MAX(call->time_ns, command.start_ns);
	sql_report_command(pipeline->pool->report, &command);
	pipeline->pool->reported += !sql_is_only_for_links(pipeline->pool->report, &pipeline->session);
}

/* Whether the server will not answer it, or its answer could not be told from another's. */
static bool passes_over(struct pipeline *pipeline, const struct pipeline_entry *entry)
{
	bool ends_copy = entry->type == REQUEST_COPY_DONE || entry->type == REQUEST_COPY_FAIL;
	/* In a client with a thread for each direction, a reply can be read before its request's write
	 * returns. */
	bool outrun = entry->start_ns < pipeline->stray_ns;

	if (pipeline->adrift || outrun) {
		pipeline->pool->lost[outrun ? LOSS_UNMATCHED : pipeline->reason] +=
			postgres_is_command(entry->type);
		if (entry->type == REQUEST_PARSE)
			forget_statement(pipeline,
					 hash_name(entry->bytes, strnlen(entry->bytes, entry->size)));
		return true;
	}
	if (pipeline->copying && (ends_copy || entry->type == REQUEST_SYNC)) {
		pipeline->copying = !ends_copy;
		return true;
	}
	pipeline->skipping &= entry->type != REQUEST_SYNC;
	return pipeline->skipping || (ends_copy && !pipeline->requests);
}

void pipeline_take_request(struct pipeline *pipeline, const struct pipeline_entry *entry,
			   struct pipeline_call *call)
{
	uint8_t type = entry->type;

	if (type == REQUEST_TERMINATE || type == REQUEST_CANCEL) {
		report_unanswered(pipeline, entry, call);
		return;
	}
	if (passes_over(pipeline, entry))
		return;
	if (type == REQUEST_QUERY)
		enqueue(pipeline, entry, take_text(pipeline, entry->bytes, entry->size));
	else if (type == REQUEST_PARSE)
		take_parse(pipeline, entry);
	else if (type == REQUEST_BIND)
		take_bind(pipeline, entry);
	else if (type == REQUEST_EXECUTE)
		take_execute(pipeline, entry);
	else if (type == REQUEST_CLOSE)
		take_close(pipeline, entry);
	else
		enqueue(pipeline, entry, NULL);
	if (type == REQUEST_EXECUTE || postgres_is_sync_point(type))
		pipeline->batch_ns = 0;
	else if (pipeline->requests && (type == REQUEST_PARSE || type == REQUEST_BIND))
		pipeline->batch_ns = pipeline->batch_ns ?: entry->start_ns;
}

struct sql_command request_as_command(struct pipeline *pipeline, const struct request *request)
{
	/* A Bind is reported only if it fails, as the execution that it was to start. */
	static const char *const names[UINT8_MAX + 1] = {
		[REQUEST_QUERY] = "query",     [REQUEST_PARSE] = "prepare",	[REQUEST_BIND] = "execute",
		[REQUEST_EXECUTE] = "execute", [REQUEST_FUNCTION] = "function", [REQUEST_TERMINATE] = "quit",
		[REQUEST_CANCEL] = "cancel",
	};
	uint8_t type = request->type;
	struct sql_command command = {
		.task = &pipeline->session.task,
		.session = &pipeline->session,
		.statement = request->known ? &request->statement : NULL,
		.name = request->resumes ? "fetch" : names[type] ?: "other",
		.code = request->resumes ? 0 : type,
		.sends_text = type == REQUEST_QUERY || type == REQUEST_PARSE,
		.works = type == REQUEST_QUERY || type == REQUEST_EXECUTE || type == REQUEST_BIND,
		.start_ns = request->start_ns,
		.token = request->token,
	};
	size_t length;

	command.runs = command.works && !request->resumes;
	if (request->known) {
		const char *shape =
			sql_statement_shape(&pipeline->pool->reader, &request->statement, &length);

		command.shape = BYTES_VALUE(shape, length);
	}
	return command;
}

/* Drivers send these ahead of a statement, in one batch with it. */
static bool is_light(const struct request *request)
{
	return request->type == REQUEST_EXECUTE && request->known &&
	       (request->statement.operation == SQL_OP_BEGIN ||
		request->statement.operation == SQL_OP_SAVEPOINT);
}

const struct request *request_next_heavy(const struct request *request)
{
	for (; request && request->type != REQUEST_SYNC; request = request->next)
		if (postgres_is_work(request->type) && !is_light(request))
			return request;
	return NULL;
}

/* As far as the wire shows: a server may be further on, and hold its replies back. */
static const struct request *in_progress(const struct pipeline *pipeline)
{
	const struct request *request = request_next_heavy(pipeline->requests) ?: pipeline->requests;

	while (request && !postgres_is_command(request->type))
		request = request->next;
	return request;
}

void pipeline_begin(struct pipeline *pipeline, uint64_t activity)
{
	static const struct request unknown = { .type = REQUEST_EXECUTE };
	const struct request *request = in_progress(pipeline);
	struct sql_command command;

	pipeline->shares = false;
	if (!request || !sql_report_wants_beginnings(pipeline->pool->report))
		return;
	if (request->type == REQUEST_EXECUTE && request_next_heavy(request->next))
		request = &unknown;
	command = request_as_command(pipeline, request);
	command.activity = activity;
	sql_report_beginning(pipeline->pool->report, &command);
}

void pipeline_list(struct pipeline *pipeline)
{
	const struct request *request = in_progress(pipeline);
	struct sql_command command;

	if (!request)
		return;
	command = request_as_command(pipeline, request);
	sql_listing_add_command(pipeline->pool->report, &command);
}
