/* The nginx set: its settings, its life, and what becomes of each request. */
#include "base/clock.h"
#include "probes/sets/nginx/cause.h"
#include "probes/sets/nginx/counts.h"
#include "probes/sets/nginx/discovery.h"
#include "probes/sets/nginx/names.h"
#include "probes/sets/nginx/records.h"
#include "probes/sets/nginx/routes.h"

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
	  "Upper bounds of the buckets of the durations.", .live = true },
	{ "ebpf_metric_names", SETTING_BOOL, SETTING_AT(ebpf_metric_names), "no",
	  "Also export ebpf_nginx_request_latency_us and ebpf_nginx_requests_total.", .live = true },
	{ "max_in_flight", SETTING_NUMBER, SETTING_AT(max_in_flight), "16384",
	  "Requests that can be timed to the microsecond at once; further ones are timed to the millisecond.",
	  .min = 1, .max = 1 << 22 },
	{ "backends", SETTING_CHOICE, SETTING_AT(backends), "auto",
	  "Follow requests into the applications behind nginx, and on to their statements; auto: when a SQL set is on.",
	  .choices = (const char *const[]){ "auto", "yes", "no", NULL } },
	{ "auto_routes", SETTING_BOOL, SETTING_AT(auto_routes), "no",
	  "Make routes from the paths that succeed, without their numbers, UUIDs and hashes.", .live = true },
	{ "routes", SETTING_PAIRS, SETTING_AT(routes), NULL,
	  "Counts each request under the name of the first pattern that its URI matches.",
	  .check = nginx_route_pattern_check, .live = true },
	{ 0 },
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
	struct nginx_routes routes;
	struct nginx_counts counts;
	struct nginx_backends backends;
};

static int nginx_load(struct probe *probe)
{
	struct nginx_state *state = probe->state;

	return nginx_search_load(&state->discovery.search, probe)
		       ?: nginx_backends_load(&state->backends, probe);
}

static void nginx_unload(struct probe *probe)
{
	struct nginx_state *state = probe->state;

	nginx_search_unload(&state->discovery.search, probe);
	nginx_backends_unload(&state->backends);
	nginx_routes_clear(&state->routes);
}

static void on_ended(struct probe *probe, const struct nginx_ended *ended)
{
	if (probe->counting && ended->chain)
		nginx_count_backend(probe, ended);
	if (probe_wants_record(probe, NGINX_IS_SERVER_ERROR(ended->event->status),
			       ended->event->duration_ns) ||
	    (probe->keep_ns && nginx_repeats_a_statement(ended)))
		nginx_offer(probe, ended);
}

static void on_candidate(struct probe *probe)
{
	struct nginx_state *state = probe->state;

	probe_expect_events(probe);
	nginx_backends_note_nginx(&state->backends, true, monotonic_ns());
}

static int nginx_start(struct probe *probe)
{
	struct nginx_state *state = probe->state;
	int r = nginx_routes_configure(&state->routes, probe->settings);

	state->discovery.on_candidate = on_candidate;
	nginx_backends_start(&state->backends, on_ended);
	if (r == 0)
		r = nginx_counts_configure(&state->counts, probe, NULL);
	return r < 0 ? r : nginx_discovery_configure(&state->discovery, probe);
}

static bool nginx_configure(struct probe *probe, const void *old)
{
	const struct nginx_settings *before = old, *now = probe->settings;
	struct nginx_state *state = probe->state;

	/* Without routes, the programs are loaded without the code that reads every URI. */
	if (nginx_has_routes(before) != nginx_has_routes(now))
		return false;
	if (!string_list_equal(&before->binaries, &now->binaries) &&
	    nginx_discovery_configure(&state->discovery, probe) < 0)
		return false;
	return nginx_routes_configure(&state->routes, now) == 0 &&
	       nginx_counts_configure(&state->counts, probe, before) == 0;
}

static void nginx_stop(struct probe *probe)
{
	struct nginx_state *state = probe->state;

	nginx_backends_stop(&state->backends);
	nginx_discovery_stop(&state->discovery);
}

static void nginx_collect(struct probe *probe)
{
	struct nginx_state *state = probe->state;

	nginx_backends_collect(&state->backends);
}

static void nginx_put_findings(struct probe *probe, struct buffer *out)
{
	const struct nginx_state *state = probe->state;

	nginx_backends_put_refused(&state->backends, out);
}

static void nginx_tick(struct probe *probe, uint64_t now_ns)
{
	struct nginx_state *state = probe->state;

	nginx_discovery_tick(&state->discovery, probe);
	nginx_backends_note_nginx(&state->backends, state->discovery.watches_any, now_ns);
	nginx_backends_tick(&state->backends, now_ns);
	nginx_auto_routes_expire(&state->routes.learned, now_ns);
}

static bool nginx_on_event(struct probe *probe, const void *data, size_t size)
{
	const struct nginx_request *request = data;
	const struct nginx_notice *notice = data;
	struct nginx_state *state = probe->state;
	struct nginx_decoded decoded;
	struct nginx_timed timed = { 0 };
	const char *route;

	if (notice->kind >= NGINX_ASKED) {
		nginx_backends_feed(&state->backends, &state->routes, data, size);
		return false;
	}
	if (notice->kind != NGINX_REQUEST) {
		nginx_discovery_notice(&state->discovery, probe, notice, size);
		return false;
	}
	if (!nginx_decode(data, size, &decoded)) {
		probe_count_lost(probe, LOSS_UNREADABLE, 1);
		return false;
	}
	if (request->tries_left_out)
		probe_count_lost(probe, LOSS_MAP_FULL, request->tries_left_out);
	route = nginx_routes_find(&state->routes, &decoded, request->time_ns);
	if (probe->counting)
		timed = nginx_count(&state->counts, probe, request, &decoded, route);
	nginx_backends_end(&state->backends,
			   (struct nginx_ended){ request, &decoded, route,
						 .timed = { timed.by_location, timed.by_route } },
			   size);
	return true;
}

const struct probe_set nginx_set = {
	.name = "nginx",
	.summary = "how long nginx requests take, by server, location and status",
	.settings = settings_table,
	.trace_options = nginx_trace_options,
	.settings_size = sizeof(struct nginx_settings),
	.state_size = sizeof(struct nginx_state),
	.ring_size = "2M",
	.metrics = nginx_metrics,
	.views = nginx_views,
	.fields = nginx_fields,
	.capabilities = capabilities,
	.timed = true,
	.stands_alone = true,
	.may_be_idle = true,
	.services = (const struct probe_service *const[]){ &activity_service, NULL },
	.check_options = nginx_check_options,
	.load = nginx_load,
	.unload = nginx_unload,
	.start = nginx_start,
	.configure = nginx_configure,
	.stop = nginx_stop,
	.on_event = nginx_on_event,
	.tick = nginx_tick,
	.collect = nginx_collect,
	.put_findings = nginx_put_findings,
	.explain = nginx_explain,
	.matches = nginx_matches,
};
