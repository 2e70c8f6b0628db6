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
	EBPF_REQUESTS,
	EBPF_LATENCY,
};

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
			     LABEL("phase") } },
	[ROUTE_REQUESTS] = { "sonde_nginx_route_requests_total",
			     METRIC_COUNTER,
			     "Client requests by route; only with routes or auto_routes.",
			     { WHO_LABELS, UNBOUNDED_LABEL("server"), UNBOUNDED_LABEL("route"),
			       LABEL("method"), LABEL("status_class") } },
	[ROUTE_DURATION] = { "sonde_nginx_route_duration_seconds",
			     METRIC_HISTOGRAM,
			     "Request duration by route; only with routes or auto_routes.",
			     { WHO_LABELS, UNBOUNDED_LABEL("server"), UNBOUNDED_LABEL("route") } },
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
		       LATENCY_FIGURES(DURATION) },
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
		drop_old_routes(probe->metrics[ROUTE_REQUESTS], old, settings);
		drop_old_routes(probe->metrics[ROUTE_DURATION], old, settings);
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

	series_add(probe_series(probe, TRIES, task, labels), 1);
	for (size_t phase = 0; phase < NGINX_PHASES; phase++) {
		labels[2] = phases[phase];
		if (try->ns[phase] != NGINX_NOT_REACHED)
			series_observe(probe_series(probe, TRY_DURATION, task, labels), try->ns[phase]);
	}
}

static void count_bytes(struct probe *probe, const struct task_id *task, const struct nginx_decoded *d,
			const char *direction, int64_t bytes)
{
	const char *labels[] = { label(d->server), label(d->location), direction };

	if (bytes >= 0)
		series_add(probe_series(probe, BYTES, task, labels), bytes);
}

struct nginx_timed nginx_count(struct nginx_counts *counts, struct probe *probe,
			       const struct nginx_request *event, const struct nginx_decoded *d,
			       const char *route)
{
	const char *server = label(d->server), *method = label(d->method), *class = label(d->status_class);
	const char *requests[] = { server, label(d->location), method, label(d->status) };
	const char *duration[] = { server, label(d->location), class };
	const char *routed[] = { server, route, method, class };
	const struct task_id *task = &event->task;
	struct nginx_timed timed = { .by_location = probe_series(probe, DURATION, task, duration) };

	series_add(probe_series(probe, REQUESTS, task, requests), 1);
	series_observe(timed.by_location, event->duration_ns);
	series_add(counts->ebpf_requests, 1);
	series_observe(counts->ebpf_latency, event->duration_ns);
	count_bytes(probe, task, d, "sent", event->bytes_sent);
	count_bytes(probe, task, d, "received", event->bytes_received);
	if (d->cache)
		series_add(probe_series(probe, CACHE, task, (const char *[]){ server, d->cache }), 1);
	for (size_t i = 0; i < d->try_count; i++)
		count_try(probe, task, &d->tries[i], i + 1 < d->try_count);
	if (route) {
		series_add(probe_series(probe, ROUTE_REQUESTS, task, routed), 1);
		timed.by_route = probe_series(probe, ROUTE_DURATION, task, routed);
		series_observe(timed.by_route, event->duration_ns);
	}
	return timed;
}
