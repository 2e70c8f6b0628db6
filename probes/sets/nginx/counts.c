#include "probes/sets/nginx/counts.h"

#include <errno.h>

#include "base/clock.h"

enum {
	REQUESTS,
	DURATION,
	BYTES,
	CACHE,
	TRIES,
	TRY_DURATION,
	ROUTE_REQUESTS,
	ROUTE_DURATION,
	BACKEND_REQUESTS,
	BACKEND_TIME,
	BACKEND_STATEMENTS,
	EBPF_REQUESTS,
	EBPF_LATENCY,
};

#define PLACE_LABELS UNBOUNDED_LABEL("server"), UNBOUNDED_LABEL("location"), UNBOUNDED_LABEL("route")

const struct metric_spec nginx_metrics[] = {
	[REQUESTS] = { "sonde_nginx_requests_total",
		       METRIC_COUNTER,
		       "Client requests that nginx has finished, as in its access log.",
		       { WHO_LABELS, UNBOUNDED_LABEL("server"), UNBOUNDED_LABEL("location"), LABEL("method"),
			 LABEL("status") } },
	[DURATION] = { "sonde_nginx_request_duration_seconds",
		       METRIC_HISTOGRAM,
		       "Time from reading a request until nginx is done with it.",
		       { WHO_LABELS, UNBOUNDED_LABEL("server"), UNBOUNDED_LABEL("location"),
			 LABEL("status_class") } },
	[BYTES] = { "sonde_nginx_bytes_total",
		    METRIC_COUNTER,
		    "Bytes sent to clients and received from them, headers included.",
		    { WHO_LABELS, UNBOUNDED_LABEL("server"), UNBOUNDED_LABEL("location"),
		      LABEL("direction") } },
	[CACHE] = { "sonde_nginx_cache_requests_total",
		    METRIC_COUNTER,
		    "Requests by what nginx's cache did for them.",
		    { WHO_LABELS, UNBOUNDED_LABEL("server"), LABEL("cache") } },
	[TRIES] = { "sonde_nginx_upstream_tries_total",
		    METRIC_COUNTER,
		    "Attempts to get a response from an upstream server.",
		    { WHO_LABELS, UNBOUNDED_LABEL("upstream"), UNBOUNDED_LABEL("peer"), LABEL("status"),
		      LABEL("retried") } },
	[TRY_DURATION] = { "sonde_nginx_upstream_duration_seconds",
			   METRIC_HISTOGRAM,
			   "Time from the start of a try until the end of each phase, in whole milliseconds.",
			   { WHO_LABELS, UNBOUNDED_LABEL("upstream"), UNBOUNDED_LABEL("peer"),
			     LABEL("phase") },
			   .overlaps = true },
	[ROUTE_REQUESTS] = { "sonde_nginx_route_requests_total",
			     METRIC_COUNTER,
			     "Client requests by route; only with routes or auto_routes.",
			     { WHO_LABELS, UNBOUNDED_LABEL("server"), UNBOUNDED_LABEL("route"),
			       LABEL("method"), LABEL("status_class") } },
	[ROUTE_DURATION] = { "sonde_nginx_route_duration_seconds",
			     METRIC_HISTOGRAM,
			     "Request duration by route; only with routes or auto_routes.",
			     { WHO_LABELS, UNBOUNDED_LABEL("server"), UNBOUNDED_LABEL("route") } },
	[BACKEND_REQUESTS] = { "sonde_nginx_backend_requests_total",
			       METRIC_COUNTER,
			       "Requests that went to an upstream, by whether they were followed into it.",
			       { WHO_LABELS, PLACE_LABELS, LABEL("link") } },
	[BACKEND_TIME] = { "sonde_nginx_backend_time_seconds_total",
			   METRIC_COUNTER,
			   "Where the time of linked requests went in their backends.",
			   { WHO_LABELS, PLACE_LABELS, LABEL("state") },
			   .unit_ns = NS_PER_S },
	[BACKEND_STATEMENTS] = { "sonde_nginx_backend_statements_total",
				 METRIC_COUNTER,
				 "SQL statements that backends ran for linked requests.",
				 { WHO_LABELS, PLACE_LABELS, UNBOUNDED_LABEL("digest") } },
	[EBPF_REQUESTS] = { "ebpf_nginx_requests_total", METRIC_COUNTER,
			    "Client requests that nginx has finished; only with ebpf_metric_names.",
			    .pinned = true },
	[EBPF_LATENCY] = { "ebpf_nginx_request_latency_us", METRIC_HISTOGRAM,
			   "Request duration in microseconds; only with ebpf_metric_names.", .pinned = true,
			   .unit_ns = NS_PER_US },
	{ 0 },
};

/* clang-format off */
const struct top_view nginx_views[] = {
	{ .keys = { { "location" }, { "server" }, WHO_KEYS },
	  .figures = { { "REQS", FIGURE_COUNT, REQUESTS },
		       { "4XX", FIGURE_COUNT, REQUESTS, { "status", "4*" } },
		       { "5XX", FIGURE_FAULTS, REQUESTS, { "status", "5*" } },
		       { "P50", FIGURE_P50, DURATION, { "status_class", "1xx", .negated = true } },
		       { "P99", FIGURE_P99, DURATION, { "status_class", "1xx", .negated = true } } },
	  .overview = true },
	{ .keys = { { "peer" }, { "upstream" }, WHO_KEYS },
	  .figures = { { "TRIES", FIGURE_COUNT, TRIES },
		       { "5XX", FIGURE_FAULTS, TRIES, { "status", "5*" } },
		       { "RETRIED", FIGURE_FAULTS, TRIES, { "retried", "yes" } },
		       { "P50", FIGURE_P50, TRY_DURATION, { "phase", "response" } },
		       { "P99", FIGURE_P99, TRY_DURATION, { "phase", "response" } } } },
	{ .keys = { { "route" }, { "server" }, WHO_KEYS },
	  .figures = { { "REQS", FIGURE_COUNT, ROUTE_REQUESTS },
		       { "4XX", FIGURE_COUNT, ROUTE_REQUESTS, { "status_class", "4xx" } },
		       { "5XX", FIGURE_FAULTS, ROUTE_REQUESTS, { "status_class", "5xx" } },
		       LATENCY_FIGURES(ROUTE_DURATION) } },
	{ .keys = { { "route" }, { "location" }, { "server" } },
	  .figures = { { "BACKEND", FIGURE_TIME, BACKEND_TIME },
		       { "BACKLOG", FIGURE_TIME, BACKEND_TIME, { "state", "backlog" } },
		       { "CPU", FIGURE_TIME, BACKEND_TIME, { "state", "cpu" } },
		       { "QUEUE", FIGURE_TIME, BACKEND_TIME, { "state", "queue" } },
		       { "SQL", FIGURE_TIME, BACKEND_TIME, { "state", "sql" } },
		       { "STMTS", FIGURE_COUNT, BACKEND_STATEMENTS } } },
	{ .keys = { { "status" }, { "method" }, { "location" }, { "server" }, WHO_KEYS },
	  .figures = { { "REQS", FIGURE_COUNT, REQUESTS, { "status", "[45]*" } } } },
	{ 0 },
};
/* clang-format on */

static int start_ebpf_metrics(struct probe *probe, struct nginx_counts *counts)
{
	struct buckets powers = { .count = 27 }; /* 1 us to 67 s */

	for (size_t i = 0; i < powers.count; i++)
		powers.bounds[i] = NS_PER_US << i;
	metric_set_buckets(probe->metrics[EBPF_LATENCY], &powers);
	counts->ebpf_requests = metric_series(probe->metrics[EBPF_REQUESTS], NULL);
	counts->ebpf_latency = metric_series(probe->metrics[EBPF_LATENCY], NULL);
	return counts->ebpf_requests && counts->ebpf_latency ? 0 : -ENOMEM;
}

/* nginx times a try in whole milliseconds, so a finer bucket would only mislead. */
static void set_try_buckets(struct metric *metric, const struct buckets *all)
{
	struct buckets coarse = { 0 };

	for (size_t i = 0; i < all->count; i++)
		if (all->bounds[i] >= NS_PER_MS)
			coarse.bounds[coarse.count++] = all->bounds[i];
	metric_set_buckets(metric, &coarse);
}

static void drop_old_routes(struct metric *metric, const struct nginx_settings *old,
			    const struct nginx_settings *now)
{
	if (old->auto_routes && !now->auto_routes)
		metric_clear(metric);
	for (size_t i = 0; i < old->routes.count; i++)
		if (!pair_list_has(&now->routes, &old->routes.items[i]))
			metric_drop(metric, "route", old->routes.items[i].name);
}

int nginx_counts_configure(struct nginx_counts *counts, struct probe *probe, const struct nginx_settings *old)
{
	const struct nginx_settings *settings = probe->settings;

	if (!probe->counting)
		return 0;
	metric_set_buckets(probe->metrics[DURATION], &settings->buckets);
	metric_set_buckets(probe->metrics[ROUTE_DURATION], &settings->buckets);
	set_try_buckets(probe->metrics[TRY_DURATION], &settings->buckets);
	if (old) {
		for (size_t metric = ROUTE_REQUESTS; metric <= BACKEND_STATEMENTS; metric++)
			drop_old_routes(probe->metrics[metric], old, settings);
	}
	if (settings->ebpf_metric_names)
		return start_ebpf_metrics(probe, counts);
	metric_clear(probe->metrics[EBPF_REQUESTS]);
	metric_clear(probe->metrics[EBPF_LATENCY]);
	*counts = (struct nginx_counts){ 0 };
	return 0;
}

static const char *label(const char *text)
{
	return text ? text : NGINX_UNKNOWN;
}

static void count_try(struct probe *probe, const struct task_id *task, const struct nginx_decoded_try *try,
		      bool retried)
{
	static const char *const phases[NGINX_PHASES] = { "connect", "header", "response" };
	char digits[UINT_TEXT_SIZE];
	const char *status = !try->status		      ? "none"
			     : try->status > NGINX_STATUS_MAX ? NGINX_UNKNOWN
							      : uint_text(digits, try->status);
	const char *labels[] = { label(try->upstream), label(try->peer), status, retried ? "yes" : "no" };
	const struct series_stem peer = probe_series_stem(probe, task, labels, 2);

	series_add(probe_series_from(probe, TRIES, &peer, try->status << 1 | retried, labels), 1);
	for (size_t phase = 0; phase < NGINX_PHASES; phase++) {
		labels[2] = phases[phase];
		if (try->ns[phase] != NGINX_NOT_REACHED &&
		    (phase != NGINX_RESPONSE || try->status != NGINX_UPGRADED))
			series_observe(probe_series_from(probe, TRY_DURATION, &peer, phase, labels),
				       try->ns[phase]);
	}
}

/* Returns the histogram. */
static struct series *count_location(struct probe *probe, const struct nginx_request *event,
				     const struct nginx_decoded *d)
{
	const char *labels[] = { label(d->server), label(d->location), label(d->method), label(d->status) };
	const struct series_stem place = probe_series_stem(probe, &event->task, labels, 2);
	const int64_t bytes[] = { event->bytes_sent, event->bytes_received };
	struct series *duration;

	series_add(probe_series_from(probe, REQUESTS, &place, d->method_number << 16 | event->status, labels),
		   1);
	for (size_t i = 0; i < ELEMENTSOF(bytes); i++) {
		labels[2] = i == 0 ? "sent" : "received";
		if (bytes[i] >= 0)
			series_add(probe_series_from(probe, BYTES, &place, i, labels), bytes[i]);
	}
	labels[2] = label(d->status_class);
	duration = probe_series_from(probe, DURATION, &place, event->status / 100, labels);
	series_observe(duration, event->duration_ns);
	return duration;
}

/* Returns the histogram, if the request counts in it. */
static struct series *count_route(struct probe *probe, const struct nginx_request *event,
				  const struct nginx_decoded *d, const char *route)
{
	const char *labels[] = { label(d->server), route, label(d->method), label(d->status_class) };
	const struct series_stem stem = probe_series_stem(probe, &event->task, labels, 2);
	unsigned rest = d->method_number << 16 | event->status / 100;
	struct series *duration;

	series_add(probe_series_from(probe, ROUTE_REQUESTS, &stem, rest, labels), 1);
	/* This histogram has no label by which a query could leave them out. */
	if (event->status == NGINX_UPGRADED)
		return NULL;
	duration = probe_series_from(probe, ROUTE_DURATION, &stem, 0, labels);
	series_observe(duration, event->duration_ns);
	return duration;
}

struct nginx_timed nginx_count(struct nginx_counts *counts, struct probe *probe,
			       const struct nginx_request *event, const struct nginx_decoded *d,
			       const char *route)
{
	series_add(counts->ebpf_requests, 1);
	series_observe(counts->ebpf_latency, event->duration_ns);
	if (d->cache)
		series_add(probe_series(probe, CACHE, &event->task,
					(const char *[]){ label(d->server), d->cache }),
			   1);
	for (size_t i = 0; i < d->try_count; i++)
		count_try(probe, &event->task, &d->tries[i], i + 1 < d->try_count);
	return (struct nginx_timed){
		.by_location = count_location(probe, event, d),
		.by_route = route ? count_route(probe, event, d, route) : NULL,
	};
}

void nginx_count_backend(struct probe *probe, const struct nginx_ended *ended)
{
	const char *labels[] = { label(ended->decoded->server), label(ended->decoded->location),
				 ended->route ?: "", nginx_link_name(ended) };
	const struct task_id *task = &ended->event->task;
	const struct chain *chain = ended->chain;

	/* It lasts as long as its client stays, so it would swamp the figures for each request. */
	if (ended->event->status == NGINX_UPGRADED)
		return;
	series_add(probe_series(probe, BACKEND_REQUESTS, task, labels), 1);
	if (chain->link != CHAIN_LINKED)
		return;
	for (enum chain_state state = 0; state < CHAIN_STATES; state++) {
		labels[3] = nginx_backend_state_name(state);
		series_add(probe_series(probe, BACKEND_TIME, task, labels), chain->ns[state]);
	}
	for (size_t i = 0; i < chain->statements.count; i++) {
		labels[3] = chain->statements.items[i].label;
		series_add(probe_series(probe, BACKEND_STATEMENTS, task, labels),
			   chain->statements.items[i].count);
	}
}
