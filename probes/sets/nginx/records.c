#include "probes/sets/nginx/records.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/suggest.h"
#include "probes/sets/nginx/cause.h"
#include "probes/sets/nginx/routes.h"

enum {
	TRY_PEER,
	TRY_STATUS,
	TRY_TIMES, /* one for each phase */
	TRY_FIELDS = TRY_TIMES + NGINX_PHASES,
};

static const struct field try_fields[] = {
	{ "peer" }, { "status" }, { "connect_seconds" }, { "header_seconds" }, { "response_seconds" }, { 0 },
};

enum {
	STATUS,
	DURATION,
	CAUSE,
	SERVER,
	LOCATION,
	METHOD,
	URI,
	TRUNCATED,
	CLIENT,
	PROTOCOL,
	ROUTE,
	BYTES_SENT,
	BYTES_RECEIVED,
	CACHE,
	TRACE_ID,
	UPSTREAM,
	PEER,
	TRIES,
	TRIES_IN_BRIEF,
	LINK,
	BACKEND,
	FIELDS,
};

const struct field nginx_fields[FIELDS + 1] = {
	[STATUS] = { "status", "STATUS", 6, .role = FIELD_OUTCOME },
	[DURATION] = { "duration_seconds", "DURATION", 9 },
	[CAUSE] = { "cause", "CAUSE", -7, .wide = true, .when_kept = true, .role = FIELD_KIND },
	[SERVER] = { "server", "SERVER", -16, .role = FIELD_KIND },
	[LOCATION] = { "location", "LOCATION", -16, .role = FIELD_KIND },
	[METHOD] = { "method", "METHOD", -7 },
	[URI] = { "uri", "URI", 0 },
	[TRUNCATED] = { "truncated" },
	[CLIENT] = { "client", "CLIENT", -15, .wide = true },
	[PROTOCOL] = { "protocol", "PROTOCOL", -8, .wide = true },
	[ROUTE] = { "route", "ROUTE", -12, .wide = true, .role = FIELD_KIND },
	[BYTES_SENT] = { "bytes_sent", "SENT", 8, .wide = true },
	[BYTES_RECEIVED] = { "bytes_received", "RECEIVED", 8, .wide = true },
	[CACHE] = { "cache", "CACHE", -7, .wide = true },
	[TRACE_ID] = { "trace_id", "TRACE_ID", -NGINX_TRACE_ID_SIZE, .wide = true, .role = FIELD_EXEMPLAR },
	[UPSTREAM] = { "upstream", "UPSTREAM", -12, .wide = true },
	[PEER] = { "peer", .role = FIELD_KIND },
	[TRIES] = { "tries", .members = try_fields },
	[TRIES_IN_BRIEF] = { NULL, "TRIES", -25, .wide = true },
	[LINK] = { "link" },
	[BACKEND] = { "backend", .members = nginx_backend_fields, .explained = true },
};

#define OPTION_AT(field) offsetof(struct nginx_settings, field)

const struct setting nginx_trace_options[] = {
	{ "status", SETTING_LIST, OPTION_AT(wanted_statuses), "", "Only these statuses, such as 404 or 5xx.",
	  .check = nginx_status_pattern_check, .argument = "STATUS,...", .filters = true },
	{ "route", SETTING_LIST, OPTION_AT(wanted_routes), "",
	  "Only these routes, which the settings define.", .argument = "ROUTE,...", .filters = true },
	{ "upstream", SETTING_LIST, OPTION_AT(wanted_upstreams), "",
	  "Only requests that tried one of these upstreams or peers.", .argument = "NAME,...",
	  .filters = true },
	{ 0 },
};

static int check_route(const struct nginx_settings *settings, const char *name, struct buffer *cause)
{
	struct suggestion suggestion = { .given = name };

	if ((settings->auto_routes && *name == '/') || strcasecmp(name, NGINX_ROUTE_OTHER) == 0 ||
	    strcasecmp(name, NGINX_UNKNOWN) == 0)
		return 0;
	for (size_t i = 0; i < settings->routes.count; i++) {
		if (strcasecmp(settings->routes.items[i].name, name) == 0)
			return 0;
		suggest_offer(&suggestion, settings->routes.items[i].name);
	}
	buffer_printf(cause, "[nginx.routes] has no route \"%s\"", name);
	if (suggestion.best)
		buffer_printf(cause, "; did you mean \"%s\"?", suggestion.best);
	return -EINVAL;
}

int nginx_check_options(const void *own, struct buffer *cause)
{
	const struct nginx_settings *settings = own;
	int r = 0;

	if (settings->wanted_routes.count && !nginx_has_routes(settings)) {
		buffer_puts(
			cause,
			"--route needs routes, and none are set; read the daemon's with -c /etc/sonde/sonde.ini");
		return -EINVAL;
	}
	for (size_t i = 0; r == 0 && i < settings->wanted_routes.count; i++)
		r = check_route(settings, settings->wanted_routes.items[i], cause);
	return r;
}

static bool lists(const struct string_list *names, const struct value *name)
{
	for (size_t i = 0; name->type == VALUE_TEXT && i < names->count; i++)
		if (strlen(names->items[i]) == name->size &&
		    strncasecmp(names->items[i], name->text, name->size) == 0)
			return true;
	return false;
}

static size_t try_count(const struct record *record)
{
	return record->values[TRIES].type == VALUE_LIST ? record->values[TRIES].size : 0;
}

/* Its members. */
static const struct value *try_at(const struct record *record, size_t index)
{
	return record->values[TRIES].items[index].items;
}

static bool upstream_wanted(const struct string_list *names, const struct record *record)
{
	for (size_t i = 0; i < try_count(record); i++)
		if (lists(names, &try_at(record, i)[TRY_PEER]))
			return true;
	return names->count == 0 || lists(names, &record->values[UPSTREAM]);
}

static bool status_wanted(const struct string_list *patterns, const struct value *status)
{
	for (size_t i = 0; status->type == VALUE_UINT && i < patterns->count; i++)
		if (nginx_status_matches(patterns->items[i], status->number))
			return true;
	return patterns->count == 0;
}

bool nginx_matches(const void *own, const struct record *record)
{
	const struct nginx_settings *settings = own;

	return status_wanted(&settings->wanted_statuses, &record->values[STATUS]) &&
	       (!settings->wanted_routes.count || lists(&settings->wanted_routes, &record->values[ROUTE])) &&
	       upstream_wanted(&settings->wanted_upstreams, record);
}

struct drawing {
	struct time_part parts[NGINX_TRIES_MAX * NGINX_PHASES + 1];
	struct buffer names[NGINX_TRIES_MAX * NGINX_PHASES];
	size_t count;
	uint64_t ns;
};

/* A try that failed ends in the first phase that has no time of its own. Its last phase is always drawn. */
static void add_try(struct drawing *drawing, const struct value *try)
{
	static const char *const phases[NGINX_PHASES] = { "connect", "header", "body" };
	const struct value *times = try + TRY_TIMES;
	uint64_t done_ns = 0;
	bool last = false;

	for (size_t i = 0; !last; i++) {
		struct buffer *name = &drawing->names[drawing->count];
		const struct value *end = &times[times[i].type == VALUE_NULL ? NGINX_RESPONSE : i];
		uint64_t ns = end->type == VALUE_NULL ? 0 : MAX(end->number, done_ns) - done_ns;

		last = end == &times[NGINX_RESPONSE];
		if (try[TRY_PEER].type == VALUE_TEXT)
			buffer_append(name, try[TRY_PEER].text, try[TRY_PEER].size);
		buffer_printf(name, " %s", phases[i]);
		if (last && try[TRY_STATUS].type == VALUE_UINT)
			buffer_printf(name, ": %ju", (uintmax_t)try[TRY_STATUS].number);
		drawing->parts[drawing->count++] =
			(struct time_part){ buffer_string(name), ns, .even_if_zero = last };
		done_ns += ns;
	}
	drawing->ns += done_ns;
}

void nginx_explain(const struct record *record, struct buffer *out)
{
	uint64_t duration_ns = record_duration_ns(record);
	const char *rest = record->values[TRUNCATED].number ? "the rest" : "nginx and client";
	struct drawing drawing = { 0 };

	for (size_t i = 0; i < MIN(try_count(record), (size_t)NGINX_TRIES_MAX); i++)
		add_try(&drawing, try_at(record, i));
	if (!drawing.count)
		return;
	drawing.parts[drawing.count] = (struct time_part){ rest, duration_ns - MIN(drawing.ns, duration_ns) };
	record_draw_bar(out, drawing.parts, drawing.count + 1);
	for (size_t i = 0; i < drawing.count; i++)
		buffer_free(&drawing.names[i]);
	nginx_backend_draw(out, &record->values[BACKEND]);
}

static struct value bytes_value(int64_t bytes)
{
	return bytes < 0 ? NULL_VALUE : UINT_VALUE(bytes);
}

static struct value try_value(const struct nginx_decoded_try *try, struct value members[static TRY_FIELDS])
{
	members[TRY_PEER] = text_value(try->peer);
	members[TRY_STATUS] =
		try->status && try->status <= NGINX_STATUS_MAX ? UINT_VALUE(try->status) : NULL_VALUE;
	for (size_t i = 0; i < NGINX_PHASES; i++)
		members[TRY_TIMES + i] =
			try->ns[i] == NGINX_NOT_REACHED ? NULL_VALUE : DURATION_VALUE(try->ns[i]);
	return OBJECT_VALUE(members);
}

/* PEER=STATUS,PEER=STATUS: one word, for a table. A try takes no more bytes here than in the event. */
static struct value tries_in_brief(const struct nginx_decoded *d, char text[static NGINX_TRIES_BYTES_MAX])
{
	char digits[UINT_TEXT_SIZE], *end = text;

	for (size_t i = 0; i < d->try_count; i++) {
		const struct nginx_decoded_try *try = &d->tries[i];

		end = stpcpy(stpcpy(stpcpy(end, i ? "," : ""), try->peer ?: "-"), "=");
		end = stpcpy(end, try->status && try->status <= NGINX_STATUS_MAX
					  ? uint_text(digits, try->status)
					  : "-");
	}
	return d->try_count ? BYTES_VALUE(text, end - text) : NULL_VALUE;
}

void nginx_offer(struct probe *probe, const struct nginx_ended *ended)
{
	const struct nginx_request *event = ended->event;
	const struct nginx_decoded *d = ended->decoded;
	_cleanup_free_ void *backend = NULL;
	struct value tries[NGINX_TRIES_MAX], members[NGINX_TRIES_MAX][TRY_FIELDS];
	char brief[NGINX_TRIES_BYTES_MAX];
	const struct value values[FIELDS] = {
		[STATUS] = d->status ? UINT_VALUE(event->status) : NULL_VALUE,
		[DURATION] = DURATION_VALUE(event->duration_ns),
		[CAUSE] = text_value(nginx_cause(ended)),
		[SERVER] = text_value(d->server),
		[LOCATION] = text_value(d->location),
		[METHOD] = text_value(d->method),
		[URI] = d->uri ? BYTES_VALUE(d->uri, d->uri_size) : NULL_VALUE,
		[TRUNCATED] = BOOL_VALUE(d->truncated),
		[CLIENT] = text_value(d->client),
		[PROTOCOL] = text_value(d->protocol),
		[ROUTE] = text_value(ended->route),
		[BYTES_SENT] = bytes_value(event->bytes_sent),
		[BYTES_RECEIVED] = bytes_value(event->bytes_received),
		[CACHE] = text_value(d->cache),
		[TRACE_ID] = text_value(d->trace_id),
		[UPSTREAM] = text_value(d->upstream),
		[PEER] = text_value(d->try_count ? d->tries[d->try_count - 1].peer : NULL),
		[TRIES] = event->flags & NGINX_HAS_TRIES ? LIST_VALUE(tries, d->try_count) : NULL_VALUE,
		[TRIES_IN_BRIEF] = tries_in_brief(d, brief),
		[LINK] = text_value(ended->chain ? nginx_link_name(ended) : NULL),
		[BACKEND] = nginx_backend_value(probe, ended, &backend),
	};
	const struct record record = {
		.time_ns = event->time_ns,
		.task = &event->task,
		.failed = event->status >= 400 && event->status <= NGINX_STATUS_MAX,
		.routine = !NGINX_IS_SERVER_ERROR(event->status),
		.notable = nginx_repeats_a_statement(ended),
		.open_ended = event->status == NGINX_UPGRADED,
		.duration = values[DURATION],
		.subject = values[URI],
		.values = values,
		.series = { ended->timed[0], ended->timed[1] },
	};

	for (size_t i = 0; i < d->try_count; i++)
		tries[i] = try_value(&d->tries[i], members[i]);
	if (nginx_matches(probe->settings, &record))
		probe_offer(probe, &record);
}
