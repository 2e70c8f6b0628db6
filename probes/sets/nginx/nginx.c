/* The nginx set: its tables, and what becomes of each request. */
#include <errno.h>

#include "base/clock.h"
#include "probes/sets/nginx/discovery.h"
#include "probes/sets/nginx/names.h"
#include "probes/sets/nginx/request.h"
#include "probes/sets/nginx/settings.h"

#define SETTING_AT(field) offsetof(struct nginx_settings, field)

static const char *const resolutions[] = {
	[NGINX_MICROSECOND] = "microsecond",
	[NGINX_MILLISECOND] = "millisecond",
	NULL,
};

static const struct setting settings_table[] = {
	{ "binaries", SETTING_LIST, SETTING_AT(binaries), "",
	  "File names or full paths to take for nginx, besides nginx, openresty, tengine and angie; * is a "
	  "wildcard.",
	  .check = nginx_binary_pattern_check, .live = true },
	{ "resolution", SETTING_CHOICE, SETTING_AT(resolution), "microsecond",
	  "With millisecond, nginx's own start time replaces the start probe, for about two thirds of the cost.",
	  .choices = resolutions },
	{ "buckets", SETTING_BUCKETS, SETTING_AT(buckets),
	  "100us, 250us, 500us, 1ms, 2.5ms, 5ms, 10ms, 25ms, 50ms, 100ms, 250ms, 500ms, 1s, 2.5s, 5s, 10s, "
	  "30s, 1m",
	  "Upper bounds of the buckets of the request duration.", .live = true },
	{ "ebpf_metric_names", SETTING_BOOL, SETTING_AT(ebpf_metric_names), "no",
	  "Also export ebpf_nginx_request_latency_us and ebpf_nginx_requests_total.", .live = true },
	{ "max_in_flight", SETTING_NUMBER, SETTING_AT(max_in_flight), "16384",
	  "Requests that can be timed to the microsecond at once; further ones are timed to the millisecond.",
	  .min = 1, .max = 1 << 22 },
	{ 0 },
};

static const struct setting trace_options[] = {
	{ "status", SETTING_LIST, SETTING_AT(statuses), "", "Only these statuses, such as 404 or 5xx.",
	  .check = nginx_status_pattern_check, .argument = "STATUS,..." },
	{ 0 },
};

enum {
	REQUESTS,
	DURATION,
	EBPF_REQUESTS,
	EBPF_LATENCY,
};

static const struct metric_spec metrics[] = {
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
	[EBPF_REQUESTS] = { "ebpf_nginx_requests_total", METRIC_COUNTER,
			    "Client requests that nginx has finished; only with ebpf_metric_names.",
			    .pinned = true },
	[EBPF_LATENCY] = { "ebpf_nginx_request_latency_us", METRIC_HISTOGRAM,
			   "Request duration in microseconds; only with ebpf_metric_names.", .pinned = true,
			   .unit_ns = NS_PER_US },
	{ 0 },
};

/* clang-format off */
static const struct top_view views[] = {
	{ .keys = { { "location" }, { "server" }, WHO_KEYS },
	  .figures = { { "REQS", FIGURE_COUNT, REQUESTS },
		       { "4XX", FIGURE_COUNT, REQUESTS, { "status", "4*" } },
		       { "5XX", FIGURE_FAULTS, REQUESTS, { "status", "5*" } },
		       LATENCY_FIGURES(DURATION) },
	  .overview = true },
	{ .keys = { { "status" }, { "method" }, { "location" }, { "server" }, WHO_KEYS },
	  .figures = { { "REQS", FIGURE_COUNT, REQUESTS, { "status", "[45]*" } } } },
	{ 0 },
};
/* clang-format on */

static const struct field fields[] = {
	{ "status", "STATUS", 6 },   { "duration_seconds", "DURATION", 9 },
	{ "server", "SERVER", -16 }, { "location", "LOCATION", -16 },
	{ "method", "METHOD", -7 },  { "uri", "URI", 0 },
	{ "truncated", NULL, 0 },    { 0 },
};

static const struct capability_need capabilities[] = {
	{ CAP_SYS_ADMIN, "to attach uprobes on most kernels", .optional = true },
	{ CAP_SYS_PTRACE, "to find nginx processes of other users", .optional = true },
	{ CAP_DAC_READ_SEARCH, "to read nginx binaries that are private to other users", .optional = true },
	{ CAP_LEASE, "to detach from another user's binary before it is overwritten in place",
	  .optional = true },
	{ 0 },
};

struct nginx_state {
	struct nginx_discovery discovery;
	struct series *ebpf_requests, *ebpf_latency; /* NULL unless asked for */
};

static int nginx_load(struct probe *probe)
{
	struct nginx_state *state = probe->state;

	return nginx_search_load(&state->discovery.search, probe);
}

static void nginx_unload(struct probe *probe)
{
	struct nginx_state *state = probe->state;

	nginx_search_unload(&state->discovery.search, probe);
}

static int start_ebpf_metrics(struct probe *probe, struct nginx_state *state)
{
	struct buckets powers = { .count = 27 }; /* 1 us to 67 s */

	for (size_t i = 0; i < powers.count; i++)
		powers.bounds[i] = NS_PER_US << i;
	metric_set_buckets(probe->metrics[EBPF_LATENCY], &powers);
	state->ebpf_requests = metric_series(probe->metrics[EBPF_REQUESTS], NULL);
	state->ebpf_latency = metric_series(probe->metrics[EBPF_LATENCY], NULL);
	return state->ebpf_requests && state->ebpf_latency ? 0 : -ENOMEM;
}

static int configure_metrics(struct probe *probe)
{
	const struct nginx_settings *settings = probe->settings;
	struct nginx_state *state = probe->state;

	if (!probe->counting)
		return 0;
	metric_set_buckets(probe->metrics[DURATION], &settings->buckets);
	if (settings->ebpf_metric_names)
		return start_ebpf_metrics(probe, state);
	metric_clear(probe->metrics[EBPF_REQUESTS]);
	metric_clear(probe->metrics[EBPF_LATENCY]);
	state->ebpf_requests = state->ebpf_latency = NULL;
	return 0;
}

static int nginx_start(struct probe *probe)
{
	struct nginx_state *state = probe->state;

	return configure_metrics(probe) ?: nginx_discovery_configure(&state->discovery, probe);
}

static bool nginx_configure(struct probe *probe, const void *old)
{
	const struct nginx_settings *before = old, *now = probe->settings;
	struct nginx_state *state = probe->state;

	if (!string_list_equal(&before->binaries, &now->binaries) &&
	    nginx_discovery_configure(&state->discovery, probe) < 0)
		return false;
	return configure_metrics(probe) == 0;
}

static void nginx_stop(struct probe *probe)
{
	struct nginx_state *state = probe->state;

	nginx_discovery_stop(&state->discovery);
}

static void nginx_tick(struct probe *probe, _unused_ uint64_t now_ns)
{
	struct nginx_state *state = probe->state;

	nginx_discovery_tick(&state->discovery, probe);
}

static const char *label(const char *text)
{
	return text ? text : NGINX_UNKNOWN;
}

static void count_request(struct probe *probe, const struct nginx_request *event,
			  const struct nginx_decoded *d)
{
	const char *requests[] = { label(d->server), label(d->location), label(d->method), label(d->status) };
	const char *duration[] = { requests[0], requests[1], label(d->status_class) };
	struct nginx_state *state = probe->state;

	series_add(probe_series(probe, REQUESTS, &event->task, requests), 1);
	series_observe(probe_series(probe, DURATION, &event->task, duration), event->duration_ns);
	series_add(state->ebpf_requests, 1);
	series_observe(state->ebpf_latency, event->duration_ns);
}

static bool status_wanted(const struct string_list *patterns, const char *status)
{
	for (size_t i = 0; i < patterns->count; i++)
		if (nginx_status_matches(patterns->items[i], status))
			return true;
	return patterns->count == 0;
}

static bool has_failed(const struct nginx_request *event)
{
	return event->status >= 400 && event->status <= NGINX_STATUS_MAX;
}

static void offer_request(struct probe *probe, const struct nginx_request *event,
			  const struct nginx_decoded *d)
{
	const struct nginx_settings *settings = probe->settings;
	const struct value uri = d->uri ? BYTES_VALUE(d->uri, d->uri_size) : NULL_VALUE;
	const struct value values[] = {
		d->status ? UINT_VALUE(event->status) : NULL_VALUE,
		DURATION_VALUE(event->duration_ns),
		text_value(d->server),
		text_value(d->location),
		text_value(d->method),
		uri,
		BOOL_VALUE(d->truncated),
	};

	if (status_wanted(&settings->statuses, d->status))
		probe_offer(probe, &(struct record){
					   .time_ns = event->time_ns,
					   .task = &event->task,
					   .failed = has_failed(event),
					   .duration = DURATION_VALUE(event->duration_ns),
					   .subject = uri,
					   .values = values,
				   });
}

static bool nginx_on_event(struct probe *probe, const void *data, size_t size)
{
	const struct nginx_request *request = data;
	const struct nginx_notice *notice = data;
	struct nginx_state *state = probe->state;
	struct nginx_decoded decoded;

	if (notice->kind != NGINX_REQUEST) {
		nginx_discovery_notice(&state->discovery, probe, notice, size);
		return false;
	}
	if (!nginx_decode(data, size, &decoded)) {
		probe_count_lost(probe, LOSS_UNREADABLE, 1);
		return false;
	}
	if (probe->counting)
		count_request(probe, request, &decoded);
	if (probe_wants_record(probe, has_failed(request), request->duration_ns))
		offer_request(probe, request, &decoded);
	return true;
}

const struct probe_set nginx_set = {
	.name = "nginx",
	.summary = "how long nginx requests take, by server, location and status",
	.settings = settings_table,
	.trace_options = trace_options,
	.settings_size = sizeof(struct nginx_settings),
	.state_size = sizeof(struct nginx_state),
	.ring_size = "2M",
	.metrics = metrics,
	.views = views,
	.fields = fields,
	.capabilities = capabilities,
	.timed = true,
	.stands_alone = true,
	.load = nginx_load,
	.unload = nginx_unload,
	.start = nginx_start,
	.configure = nginx_configure,
	.stop = nginx_stop,
	.on_event = nginx_on_event,
	.tick = nginx_tick,
};
