/* The server's half of a pipeline: what each reply says of the oldest request. */
#include "base/cleanup.h"
#include "probes/sets/postgres/request.h"

static bool is_state(const char state[static SQL_STATE_SIZE], const char *other)
{
	return memcmp(state, other, SQL_STATE_SIZE) == 0;
}

/* An error's entry ends in two NULs, or is one. Returns NULL if it has no such field. */
static const char *error_field(const struct pipeline_entry *entry, char code)
{
	for (const char *field = entry->bytes; *field; field += strlen(field) + 1)
		if (*field == code)
			return field + 1;
	return NULL;
}

void pipeline_error_state(const struct pipeline_entry *entry, char state[static SQL_STATE_SIZE])
{
	const char *text = error_field(entry, ERROR_STATE);
	bool valid = text && strspn(text, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") == SQL_STATE_SIZE &&
		     !text[SQL_STATE_SIZE];

	for (size_t i = 0; i < SQL_STATE_SIZE; i++)
		state[i] = (valid ? text : "XX000")[i];
}

/* `status` is 0 if the server has not said, as in the middle of a pipeline. */
static enum sql_leaves leaves_of(const struct pipeline_outcome *outcome, char status)
{
	if (status == READY_IDLE || (!status && outcome->ended && !outcome->renewed))
		return SQL_LEAVES_OUTSIDE;
	if (outcome->ended)
		return SQL_LEAVES_IN_ANOTHER;
	return status || outcome->began ? SQL_LEAVES_INSIDE : SQL_LEAVES_UNSAID;
}

/* An activity goes to a command only if no other statement had a part in it. */
static void take_activity(struct pipeline *pipeline, struct sql_command *command, struct pipeline_call *call,
			  char status)
{
	const struct request *request = pipeline->requests;
	bool heavy = request_next_heavy(request) == request;

	if (call->activity && !pipeline->shares &&
	    (status || (heavy && !request_next_heavy(request->next)))) {
		command->activity = call->activity;
		command->time = call->time;
		call->activity = 0;
	}
	pipeline->shares |= heavy;
}

/* The reply to such a Parse comes with that of its execution, which has the time of both. */
static bool is_executed_at_once(const struct request *request)
{
	const struct request *next = request->next;

	if (next && next->type == REQUEST_DESCRIBE)
		next = next->next;
	return request->type == REQUEST_PARSE && next && next->type == REQUEST_BIND;
}

static void report(struct pipeline *pipeline, const struct sql_command *command)
{
	sql_report_command(pipeline->pool->report, command);
	pipeline->pool->reported += !sql_is_only_for_links(pipeline->pool->report, &pipeline->session);
	request_drop(pipeline, pipeline->requests);
	free(pipeline->outcome.message);
	pipeline->outcome = (struct pipeline_outcome){ 0 };
}

/* Reports the oldest request. */
static void finish(struct pipeline *pipeline, struct pipeline_call *call, char status)
{
	const struct request *request = pipeline->requests;
	const struct pipeline_outcome *outcome = &pipeline->outcome;
	struct sql_command command = request_as_command(pipeline, request);

	command.task = call->task;
	command.end_ns = MAX(call->time_ns, command.start_ns);
	command.rows = outcome->rows;
	command.leaves = leaves_of(outcome, status);
	command.failed = outcome->state[0];
	if (command.failed) {
		memcpy(command.sql_state, outcome->state, SQL_STATE_SIZE);
		command.gave_up_on_lock =
			is_state(outcome->state, "55P03") || is_state(outcome->state, "40P01");
		command.works |= request->type == REQUEST_PARSE;
		/* A syntax error quotes the statement, so an error's text is as secret as that may be. */
		if (request->known && !request->statement.has_password)
			command.message = text_value(outcome->message);
	} else if (is_executed_at_once(request)) {
		command.untimed = true;
		command.start_ns = command.end_ns;
	}
	if (command.works)
		take_activity(pipeline, &command, call, status);
	report(pipeline, &command);
}

/* A Sync commits, and may yet fail. So a request that is just before one waits for its answer. */
static void complete(struct pipeline *pipeline, struct pipeline_call *call)
{
	const struct request *next = pipeline->requests->next;

	if (postgres_is_sync_point(pipeline->requests->type))
		return;
	pipeline->outcome.done = next && next->type == REQUEST_SYNC;
	if (!pipeline->outcome.done)
		finish(pipeline, call, 0);
}

static bool has_words(const struct request *request, const char *words)
{
	for (size_t at = 0; at + strlen(words) <= request->statement.length; at++)
		if (strncasecmp(request->text + at, words, strlen(words)) == 0)
			return true;
	return false;
}

/* "SELECT 5", "INSERT 0 1", "COMMIT" and so on. */
static void take_tag(struct pipeline *pipeline, const struct pipeline_entry *entry)
{
	struct pipeline_outcome *outcome = &pipeline->outcome;
	char tag[POSTGRES_TAG_MAX + 1];
	const char *count;

	*(char *)mempcpy(tag, entry->bytes, MIN(entry->size, sizeof(tag) - 1)) = '\0';
	count = strrchr(tag, ' ');
	if (count && count[1] >= '0' && count[1] <= '9') {
		outcome->rows += strtoull(count, NULL, 10);
	} else if (strcmp(tag, "BEGIN") == 0 || strcmp(tag, "START TRANSACTION") == 0) {
		outcome->began = true;
		outcome->renewed = outcome->ended;
	} else if (strcmp(tag, "COMMIT") == 0 || strcmp(tag, "PREPARE TRANSACTION") == 0 ||
		   (strcmp(tag, "ROLLBACK") == 0 && pipeline->requests->known &&
		    !has_words(pipeline->requests, " TO "))) {
		outcome->ended = true;
		outcome->renewed = has_words(pipeline->requests, " AND CHAIN");
	} else if (strcmp(tag, "DISCARD ALL") == 0 || strcmp(tag, "DEALLOCATE ALL") == 0) {
		pipeline_forget_statements(pipeline);
	}
}

static void take_error(struct pipeline *pipeline, const struct pipeline_entry *entry,
		       struct pipeline_call *call)
{
	const char *severity = error_field(entry, ERROR_SEVERITY), *text = error_field(entry, ERROR_TEXT);
	struct pipeline_outcome *outcome = &pipeline->outcome;
	struct request *request = pipeline->requests;

	if (!outcome->state[0]) {
		pipeline_error_state(entry, outcome->state);
		outcome->message = text ? strdup(text) : NULL;
		outcome->rows += entry->number;
		outcome->end_ns = call->time_ns;
	}
	pipeline->copying = false;
	if (severity && strcmp(severity, "ERROR") != 0) { /* the server is about to hang up */
		finish(pipeline, call, 0);
		return;
	}
	if (postgres_is_sync_point(request->type))
		return;
	request_undo(pipeline, request);
	while (request->next && request->next->type != REQUEST_SYNC) {
		request_undo(pipeline, request->next);
		request_drop(pipeline, request->next);
	}
	pipeline->skipping = !request->next;
	complete(pipeline, call);
}

static void take_ready(struct pipeline *pipeline, char status, struct pipeline_call *call)
{
	struct sql_session *session = &pipeline->session;

	if (pipeline->outcome.done) {
		request_drop(pipeline, pipeline->requests->next);
		finish(pipeline, call, status);
	} else if (pipeline->requests->type != REQUEST_SYNC || pipeline->outcome.state[0]) {
		finish(pipeline, call, status);
	} else {
		request_drop(pipeline, pipeline->requests);
		if (status == READY_IDLE && session->state != SESSION_OUTSIDE) {
			sql_session_lose_track(session);
			session->state = SESSION_OUTSIDE;
		}
	}
	session->failed = status == READY_FAILED;
	if (status == READY_IDLE && !pipeline->requests)
		prepared_clear(pipeline->pool->passing, &pipeline->portals);
}

static bool ends_copy(const struct request *request)
{
	return request->type == REQUEST_COPY_DONE || request->type == REQUEST_COPY_FAIL;
}

/* A client does not know that its statement is a COPY, and has sent a Sync after it. */
static void take_copy_in(struct pipeline *pipeline)
{
	struct request *request = pipeline->requests;

	while (request->next && request->next->type == REQUEST_SYNC)
		request_drop(pipeline, request->next);
	pipeline->copying = !request->next || !ends_copy(request->next);
	if (!pipeline->copying)
		request_drop(pipeline, request->next);
}

static bool answers(const struct pipeline *pipeline, uint8_t reply)
{
	uint8_t request = pipeline->requests->type;

	if (pipeline->outcome.done)
		return reply == REPLY_READY || reply == REPLY_ERROR;
	switch (reply) {
	case REPLY_PARSED:
		return request == REQUEST_PARSE;
	case REPLY_BOUND:
		return request == REQUEST_BIND;
	case REPLY_CLOSED:
		return request == REQUEST_CLOSE;
	case REPLY_COLUMNS:
	case REPLY_NO_COLUMNS:
		return request == REQUEST_DESCRIBE || request == REQUEST_QUERY;
	case REPLY_READY:
		return postgres_is_sync_point(request);
	case REPLY_ERROR:
		return true;
	default:
		return request == REQUEST_QUERY || request == REQUEST_EXECUTE;
	}
}

void pipeline_take_reply(struct pipeline *pipeline, const struct pipeline_entry *entry,
			 struct pipeline_call *call)
{
	while (pipeline->requests && ends_copy(pipeline->requests))
		request_drop(pipeline, pipeline->requests);
	if (pipeline->requests && !answers(pipeline, entry->type))
		pipeline_lose(pipeline, LOSS_UNMATCHED);
	if (!pipeline->requests) {
		if (entry->type == REPLY_READY && !pipeline->adrift)
			pipeline->stray_ns = call->time_ns;
		pipeline->adrift &= entry->type != REPLY_READY;
		return;
	}
	switch (entry->type) {
	case REPLY_COMPLETE:
		take_tag(pipeline, entry);
		complete(pipeline, call);
		break;
	case REPLY_SUSPENDED:
		pipeline->outcome.rows += entry->number;
		/* fall through */
	case REPLY_EMPTY:
	case REPLY_PARSED:
		complete(pipeline, call);
		break;
	case REPLY_ERROR:
		take_error(pipeline, entry, call);
		break;
	case REPLY_READY:
		take_ready(pipeline, entry->size ? *entry->bytes : READY_IDLE, call);
		break;
	case REPLY_COPY_IN:
		take_copy_in(pipeline);
		break;
	case REPLY_COPY_BOTH:
		request_drop(pipeline, pipeline->requests);
		break;
	default:
		if (pipeline->requests->type != REQUEST_QUERY)
			request_drop(pipeline, pipeline->requests);
	}
}

void pipeline_abandon(struct pipeline *pipeline, uint64_t end_ns, struct pipeline_call *call)
{
	if (pipeline->requests && pipeline->outcome.state[0])
		finish(pipeline, &(struct pipeline_call){ pipeline->outcome.end_ns, call->task }, 0);
	while (pipeline->requests) {
		struct sql_command command = request_as_command(pipeline, pipeline->requests);

		if (!postgres_is_command(pipeline->requests->type)) {
			request_drop(pipeline, pipeline->requests);
			continue;
		}
		command.failed = command.abandoned = command.rows_unknown = true;
		command.untimed = end_ns < command.start_ns || is_executed_at_once(pipeline->requests);
		command.end_ns = end_ns;
		if (command.untimed)
			command.start_ns = command.end_ns = call->time_ns;
		if (command.works)
			take_activity(pipeline, &command, call, 0);
		report(pipeline, &command);
	}
}
