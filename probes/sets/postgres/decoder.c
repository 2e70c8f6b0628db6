#include "probes/sets/postgres/decoder.h"

#include <endian.h>

#include "base/cleanup.h"
#include "probes/sets/postgres/dialect.h"
#include "probes/sets/postgres/title.h"

/* No entry that the kernel writes is longer. */
#define ENTRY_BYTES_MAX (POSTGRES_ENTRY_HEAD + POSTGRES_NAME_SIZE + SQL_TEXT_MAX + 1)
/* An unnamed statement and a few portals, for each connection. */
#define PASSING_PER_CONNECTION 8

/* One direction's transcript. */
struct stream {
	struct buffer rest; /* an entry that is not whole yet */
	uint64_t rest_ns;
	bool broken; /* until the next entry starts */
};

struct connection {
	struct table_entry entry;
	struct pipeline pipeline;
	struct stream requests, replies;
	uint64_t activity; /* that the server has now, or 0 */
	uint64_t heard_ns;
	uint32_t doubts;
	bool encrypted;
	bool described;	 /* a notice has told its process and its peer */
	bool awaits_tls; /* it is not counted until it is known whether plain text follows */
	bool counted;
	bool logging_in;
};

static struct sql_session *session_of(struct connection *connection)
{
	return &connection->pipeline.session;
}

static struct sql_report *report_of(const struct connection *connection)
{
	return connection->pipeline.pool->report;
}

static void count_connection(struct connection *connection, bool decoded)
{
	if (!connection->counted)
		sql_report_connection(report_of(connection), session_of(connection), connection->encrypted,
				      decoded);
	connection->counted = true;
	connection->awaits_tls = false;
}

static void end_login(struct connection *connection, const char *result)
{
	if (connection->logging_in)
		sql_report_login(report_of(connection), session_of(connection), result);
	connection->logging_in = false;
}

static void drop_rest(struct connection *connection, struct stream *stream)
{
	connection->pipeline.pool->bytes -= stream->rest.size;
	buffer_free(&stream->rest);
	stream->rest = (struct buffer){ 0 };
}

static void lose(struct connection *connection, enum loss_reason reason)
{
	drop_rest(connection, &connection->requests);
	drop_rest(connection, &connection->replies);
	connection->requests.broken = connection->replies.broken = true;
	pipeline_lose(&connection->pipeline, reason);
	end_login(connection, "unknown");
}

static void take_gap(struct connection *connection, const struct postgres_event *event)
{
	lose(connection, event->gap & GAP_RING_FULL    ? LOSS_RING_FULL
			 : event->gap & GAP_UNREADABLE ? LOSS_UNREADABLE
						       : LOSS_UNMATCHED);
	/* After a gap of its own, the kernel goes on at the start of a client's turn. */
	connection->pipeline.adrift = event->gap & GAP_RING_FULL;
	if (event->gap & GAP_PARSE)
		pipeline_forget_statements(&connection->pipeline);
}

/* No more will be heard of it. */
static void end_connection(struct connection *connection, uint64_t end_ns, uint64_t now_ns)
{
	struct sql_session *session = session_of(connection);
	struct pipeline_call call = { now_ns, &session->task, connection->activity };

	end_login(connection, "abandoned");
	/* Before its commands end, since a running one may be what holds the locks. */
	sql_report_end(report_of(connection), session, connection->entry.key.first, end_ns ?: now_ns);
	if (connection->described)
		pipeline_abandon(&connection->pipeline, end_ns, &call);
	sql_report_shared(report_of(connection), &session->task, call.activity);
	if (connection->awaits_tls)
		count_connection(connection, false);
}

static void on_exit_of(void *user _unused_, void *entry, enum table_exit why)
{
	struct connection *connection = entry;

	if (why == TABLE_EVICTED)
		end_connection(connection, 0, connection->heard_ns);
	drop_rest(connection, &connection->requests);
	drop_rest(connection, &connection->replies);
	pipeline_clear(&connection->pipeline);
}

struct postgres_decoder *postgres_decoder_new(const struct postgres_decoder_options *options)
{
	struct postgres_decoder *decoder = calloc(1, sizeof(*decoder));
	struct pipeline_pool *pool;

	if (!decoder)
		return NULL;
	decoder->options = *options;
	decoder->connections = (struct table){ options->max_connections, .on_exit = on_exit_of };
	pool = &decoder->pool;
	pool->report = options->report;
	pool->text_limit = options->text_limit;
	pool->reader.dialect = &postgres_dialect;
	pool->reader.max_shown = SQL_SHAPE_SIZE;
	pool->reader.raw = options->raw;
	pool->named = prepared_cache_new(options->max_prepared);
	pool->passing = prepared_cache_new(PASSING_PER_CONNECTION * options->max_connections);
	if (pool->named && pool->passing)
		return decoder;
	postgres_decoder_free(decoder);
	return NULL;
}

void postgres_decoder_free(struct postgres_decoder *decoder)
{
	if (!decoder)
		return;
	table_clear(&decoder->connections);
	prepared_cache_free(decoder->pool.named);
	prepared_cache_free(decoder->pool.passing);
	free(decoder);
}

/* ---- Transcripts ---- */

/* Where an entry that ends in strings does so, or NULL. An error ends in an empty one. */
static const char *after_strings(const char *p, const char *end, unsigned count, bool is_error)
{
	while (is_error || count--) {
		const char *zero = memchr(p, '\0', end - p);

		if (!zero || (is_error && zero == p))
			return zero ? zero + 1 : NULL;
		p = zero + 1;
	}
	return p;
}

/* Returns the byte after the entry at `p`, or NULL if it is not whole. */
static const char *read_entry(const char *p, const char *end, bool is_reply, struct pipeline_entry *entry)
{
	const char *after;
	uint32_t number;

	if (end - p < POSTGRES_ENTRY_HEAD)
		return NULL;
	memcpy(&number, p + 1, sizeof(number));
	entry->type = *p;
	entry->number = le32toh(number);
	entry->bytes = p += POSTGRES_ENTRY_HEAD;
	if (is_reply ? entry->type == REPLY_ERROR : postgres_names_in(entry->type))
		after = after_strings(p, end, postgres_names_in(entry->type), is_reply);
	else if (is_reply && entry->type == REPLY_SUSPENDED)
		after = p;
	else
		after = entry->number <= (size_t)(end - p) ? p + entry->number : NULL;
	entry->size = after ? after - p : 0;
	return after;
}

static void take_login_reply(struct connection *connection, const struct pipeline_entry *entry)
{
	char state[SQL_STATE_SIZE + 1] = "";
	uint32_t pid;

	if (entry->type == REPLY_KEY && entry->size == sizeof(pid)) {
		memcpy(&pid, entry->bytes, sizeof(pid));
		session_of(connection)->connection = be32toh(pid);
	} else if (entry->type == REPLY_ERROR) {
		pipeline_error_state(entry, state);
		end_login(connection, state);
	} else if (entry->type == REPLY_READY) {
		end_login(connection, "ok");
	}
}

static void take_entry(struct connection *connection, bool is_reply, const struct pipeline_entry *entry,
		       struct pipeline_call *call)
{
	if (is_reply && connection->logging_in) {
		take_login_reply(connection, entry);
	} else if (is_reply) {
		pipeline_take_reply(&connection->pipeline, entry, call);
	} else if (entry->type == REQUEST_REPLICATION) {
		connection->awaits_tls = false;
	} else if (entry->type == REQUEST_LOGIN) {
		connection->logging_in = true;
		session_of(connection)->state = SESSION_OUTSIDE;
	} else {
		pipeline_take_request(&connection->pipeline, entry, call);
	}
}

static void take_entries(struct connection *connection, const struct postgres_transcript *transcript,
			 struct pipeline_call *call)
{
	bool is_reply = transcript->event.kind == POSTGRES_REPLIES;
	struct stream *stream = is_reply ? &connection->replies : &connection->requests;
	struct pipeline_pool *pool = connection->pipeline.pool;
	_cleanup_buffer_ struct buffer joined = stream->rest;
	const char *p = (const char *)transcript->bytes, *end = p + transcript->size, *start, *after;
	struct pipeline_entry entry = { .start_ns = joined.size ? stream->rest_ns : transcript->first_ns };
	uint64_t next_ns = joined.size ? transcript->first_ns : transcript->start_ns;

	pool->bytes -= joined.size;
	stream->rest = (struct buffer){ 0 };
	if (stream->broken && (!transcript->first_at || transcript->first_at > transcript->size))
		return;
	p += stream->broken ? transcript->first_at - 1 : 0;
	stream->broken = false;
	if (joined.size) {
		buffer_append(&joined, p, transcript->size);
		p = joined.data;
		end = p + joined.size;
	}
	for (start = p; !joined.failed && (after = read_entry(p, end, is_reply, &entry)); p = after) {
		take_entry(connection, is_reply, &entry, call);
		entry.start_ns = next_ns;
		next_ns = transcript->start_ns;
	}
	if (p == end && !joined.failed)
		return;
	if (p == start && joined.size) {
		stream->rest = joined;
		joined = (struct buffer){ 0 };
	} else {
		buffer_append(&stream->rest, p, end - p);
	}
	stream->rest_ns = entry.start_ns;
	pool->bytes += stream->rest.size;
	if (stream->rest.failed || stream->rest.size > ENTRY_BYTES_MAX || pool->bytes > PIPELINE_BYTES_MAX) {
		pool->lost[LOSS_MAP_FULL] += !is_reply;
		lose(connection, LOSS_MAP_FULL);
	}
}

static void take_transcript(struct postgres_decoder *decoder, struct connection *connection,
			    const struct postgres_transcript *transcript)
{
	const struct postgres_event *event = &transcript->event;
	struct sql_session *session = session_of(connection);
	struct pipeline_call call = { event->time_ns, &transcript->task, .time = transcript->time };
	bool is_reply = event->kind == POSTGRES_REPLIES;

	/* The first thread that was seen has all its details, which otherwise come only for a trace. */
	if (!transcript->task.cgroup_id ||
	    (!transcript->task.tid && !session->client && transcript->task.pid == session->task.pid &&
	     transcript->task.cgroup_id == session->task.cgroup_id))
		call.task = &session->task;
	if (!is_reply && connection->doubts != decoder->doubts && connection->pipeline.requests) {
		pipeline_lose(&connection->pipeline, LOSS_UNMATCHED);
		connection->pipeline.adrift = false;
	}
	if (!is_reply) {
		connection->doubts = decoder->doubts;
		connection->pipeline.token = transcript->token;
	}
	if (transcript->ended) {
		call.activity = postgres_activity(event->connection, transcript->ended);
		connection->activity = 0;
	}
	take_entries(connection, transcript, &call);
	sql_report_shared(report_of(connection), call.task, call.activity);
	if (transcript->began) {
		connection->activity = postgres_activity(event->connection, transcript->began);
		pipeline_begin(&connection->pipeline, connection->activity);
	}
}

/* ---- Other events ---- */

static void take_names(struct sql_session *session, const struct postgres_names_event *event)
{
	struct postgres_login_names names = event->names;

	session->connection = event->pid ?: session->connection;
	if (event->pid && !postgres_read_title(event->title, &names))
		return;
	names.user[POSTGRES_NAME_SIZE - 1] = names.database[POSTGRES_NAME_SIZE - 1] = '\0';
	sql_session_set_user(session, names.user);
	sql_session_set_schema(session, names.database[0] ? names.database : names.user);
}

static void take_waits(struct postgres_decoder *decoder, struct connection *connection,
		       const struct postgres_waits_event *event)
{
	struct sql_wake wake = { event->event.time_ns, event->note.blocked_ns,
				 .key = postgres_connection_of(event->note.waker) };
	struct connection *waker = table_find(&decoder->connections, TABLE_KEY(wake.key));

	sql_session_enter(session_of(connection), event->note.activity);
	wake.waker = waker ? session_of(waker) : NULL;
	if (event->note.waker)
		sql_report_wake(report_of(connection), session_of(connection), &wake);
	else
		waits_add_note(&session_of(connection)->waits, &event->note);
}

static void take_notice(struct postgres_decoder *decoder, struct connection *connection,
			const struct postgres_notice *notice)
{
	session_of(connection)->task = notice->task;
	session_of(connection)->peer = notice->peer;
	connection->described = true;
	if (notice->event.kind == POSTGRES_TLS_STARTED)
		connection->awaits_tls = true;
	else
		count_connection(connection, notice->event.kind == POSTGRES_DECODED);
	sql_report_socket(report_of(connection), session_of(connection), notice->event.connection);
	decoder->options.on_process(decoder->options.user, notice);
}

static bool is_whole(const struct postgres_event *event, size_t size)
{
	const size_t head = offsetof(struct postgres_transcript, bytes);

	if (size < sizeof(*event) || event->kind > POSTGRES_CLOSED)
		return false;
	if (event->kind <= POSTGRES_REPLIES)
		return size >= head && size - head >= ((const struct postgres_transcript *)event)->size;
	return size >= (event->kind == POSTGRES_NAMES	 ? sizeof(struct postgres_names_event)
			: event->kind == POSTGRES_WAITS	 ? sizeof(struct postgres_waits_event)
			: event->kind == POSTGRES_CLOSED ? sizeof(struct postgres_closed_event)
							 : sizeof(struct postgres_notice));
}

static struct connection *connection_of(struct postgres_decoder *decoder, const struct postgres_event *event)
{
	struct connection *connection = table_use(&decoder->connections, TABLE_KEY(event->connection));

	if (event->kind == POSTGRES_WAITS || event->kind == POSTGRES_CLOSED)
		return connection;
	if (!connection)
		connection = table_add(&decoder->connections, TABLE_KEY(event->connection),
				       sizeof(*connection), 0);
	if (!connection) {
		decoder->pool.lost[LOSS_MAP_FULL]++;
		return NULL;
	}
	connection->pipeline.pool = &decoder->pool;
	connection->pipeline.session.client = event->client;
	connection->encrypted = event->encrypted;
	connection->heard_ns = event->time_ns;
	return connection;
}

uint64_t postgres_decoder_feed(struct postgres_decoder *decoder, const void *data, size_t size)
{
	const struct postgres_event *event = data;
	struct connection *connection = is_whole(event, size) ? connection_of(decoder, event) : NULL;
	uint64_t reported = decoder->pool.reported;

	if (!connection)
		return 0;
	if (event->gap)
		take_gap(connection, event);
	if (event->kind <= POSTGRES_REPLIES) {
		take_transcript(decoder, connection, data);
	} else if (event->kind == POSTGRES_NAMES) {
		take_names(session_of(connection), data);
	} else if (event->kind == POSTGRES_WAITS) {
		take_waits(decoder, connection, data);
	} else if (event->kind == POSTGRES_CLOSED) {
		end_connection(connection, ((const struct postgres_closed_event *)data)->end_ns,
			       event->time_ns);
		table_remove(&decoder->connections, connection);
	} else {
		take_notice(decoder, connection, data);
	}
	return decoder->pool.reported - reported;
}

void postgres_decoder_list(struct postgres_decoder *decoder, bool for_records)
{
	sql_listing_begin(decoder->pool.report, for_records);
	for (struct connection *each = table_oldest(&decoder->connections); each; each = table_newer(each)) {
		if (!each->described)
			continue;
		pipeline_list(&each->pipeline);
		sql_listing_add_session(decoder->pool.report, session_of(each));
	}
}

void postgres_decoder_give_up_tls(struct postgres_decoder *decoder, pid_t pid)
{
	for (struct connection *each = table_oldest(&decoder->connections); each; each = table_newer(each))
		if (each->awaits_tls && (pid_t)session_of(each)->task.pid == pid)
			count_connection(each, false);
}

void postgres_decoder_close_missing(struct postgres_decoder *decoder, const struct capture_census *census)
{
	for (struct connection *each = table_oldest(&decoder->connections), *next; each; each = next) {
		next = table_newer(each);
		if (!capture_census_lacks(census, each->entry.key.first, each->heard_ns))
			continue;
		/* Its last replies may have been lost with its end. */
		pipeline_lose(&each->pipeline, LOSS_RING_FULL);
		end_connection(each, 0, each->heard_ns);
		table_remove(&decoder->connections, each);
	}
}
