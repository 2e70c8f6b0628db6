/* The mysql set: its settings, and how the capture, the decoder and the SQL sets' reporting fit together. */
#include <errno.h>

#include "probes/sets/mysql/command.h"
#include "probes/sets/mysql/mysql.skel.h"
#include "probes/sets/mysql/running.h"
#include "probes/sets/mysql/servers.h"
#include "probes/sockets/capture.h"
#include "probes/sockets/sweep.h"

/* Commands that can wait behind others, over all connections. Few servers read ahead, but clients write
 * ahead. */
#define SPILLED_FOR_SERVERS 1024
#define SPILLED_FOR_CLIENTS 16384
/* Threads of servers whose sleeps are followed, besides one for each connection. */
#define HELPER_THREADS 2048

struct mysql_state {
	struct mysql_bpf *bpf;
	struct decoder *decoder;
	struct tls_watcher *tls;
	struct mysql_servers *servers;
	struct sql_report report;
	struct capture_sweep sweep;
	struct capture_census census;
	struct decoder_usage reported;
	uint64_t skipped;
};

static const struct metric_spec metrics[] = { SQL_METRICS("mysql", "MySQL", "schema", "the error number"),
					      { 0 } };

static struct sql_report *report_of(void *probe)
{
	return &((struct mysql_state *)((struct probe *)probe)->state)->report;
}

static void on_command(void *probe, const struct mysql_decoded *decoded)
{
	struct sql_command command = mysql_as_sql(decoded);

	sql_report_command(report_of(probe), &command);
}

static void on_start(void *probe, const struct mysql_decoded *decoded)
{
	struct sql_command command = mysql_as_sql(decoded);

	sql_report_beginning(report_of(probe), &command);
}

static void on_connection(void *probe, struct mysql_connection *connection, bool decoded)
{
	sql_report_connection(report_of(probe), &connection->session, connection->encrypted, decoded);
}

static void on_login(void *probe, const struct mysql_connection *connection, const char *result)
{
	sql_report_login(report_of(probe), &connection->session, result);
}

static void on_end(void *probe, struct mysql_connection *connection, uint64_t time_ns)
{
	sql_report_end(report_of(probe), &connection->session, connection->id, time_ns);
}

static void on_wake(void *probe, struct mysql_connection *connection, const struct mysql_waits_event *event,
		    const struct mysql_connection *waker)
{
	struct sql_wake wake = { event->event.time_ns, event->note.blocked_ns, waker ? &waker->session : NULL,
				 mysql_connection_of(event->note.waker) };

	sql_report_wake(report_of(probe), &connection->session, &wake);
}

static void on_server(struct probe *probe, pid_t pid, const char *name)
{
	const struct sql_settings *settings = probe->settings;
	struct mysql_state *state = probe->state;

	probe_expect_events(probe);
	if (settings->side != SQL_SIDE_CLIENT)
		mysql_servers_watch(state->servers, pid, name, false);
}

static void on_process(void *user, struct mysql_connection *connection, bool needs_probes)
{
	const struct task_id *task = &connection->session.task;
	const struct probe *probe = user;
	const struct sql_settings *settings = probe->settings;
	struct mysql_state *state = probe->state;
	pid_t pid = (pid_t)task->pid;

	if (!settings->decode_tls && needs_probes)
		decoder_give_up_tls(state->decoder, pid);
	sql_report_socket(&state->report, &connection->session, connection->id);
	if (pid && !connection->session.client)
		mysql_servers_watch(state->servers, pid, task->comm, needs_probes);
	else if (pid && settings->decode_tls && !sql_is_only_for_links(&state->report, &connection->session))
		tls_watch_process(state->tls, pid, task->comm, TLS_CLIENT,
				  needs_probes ? TLS_IN_USE : TLS_IF_IT_STAYS);
}

static void on_tls_failure(struct probe *probe, pid_t pid)
{
	struct mysql_state *state = probe->state;

	decoder_give_up_tls(state->decoder, pid);
}

static int make_helpers(struct probe *probe)
{
	const struct sql_settings *settings = probe->settings;
	struct mysql_state *state = probe->state;
	struct tls_programs programs = capture_tls_programs(probe);
	struct decoder_options options = {
		.max_connections = settings->max_connections,
		.max_prepared = settings->max_prepared_statements,
		.max_shown = sql_max_shown(probe),
		.raw = settings->raw,
		.user = probe,
		.on_command = on_command,
		.on_start = on_start,
		.on_connection = on_connection,
		.on_login = on_login,
		.on_end = on_end,
		.on_wake = on_wake,
		.on_process = on_process,
	};

	state->decoder = decoder_new(&options);
	state->tls = tls_watcher_new(probe, &programs, on_tls_failure);
	state->servers = mysql_servers_new(probe, state->bpf, state->tls, settings->decode_tls);
	return state->decoder && state->tls && state->servers ? 0
							      : probe_fail(probe, -ENOMEM, "out of memory");
}

static int mysql_load(struct probe *probe)
{
	const struct sql_settings *settings = probe->settings;
	bool servers = settings->side != SQL_SIDE_CLIENT, clients = settings->side != SQL_SIDE_SERVER;
	struct mysql_state *state = probe->state;
	bool detailed = servers && settings->waits == SQL_WAITS_DETAILED;
	struct mysql_bpf *bpf;
	int r;

	bpf = state->bpf = mysql_bpf__open_opts(probe_open_options(probe));
	if (!bpf)
		return probe_fail(probe, errno, "cannot open the BPF object: %s", strerror(errno));
	bpf->rodata->mysql_sides = (servers ? MYSQL_SERVER : 0) | (clients ? MYSQL_CLIENT : 0);
	bpf->rodata->mysql_text_limit = settings->max_statement_bytes;
	bpf->rodata->mysql_wants_messages = settings->raw;
	bpf_map__set_max_entries(bpf->maps.mysql_connections, settings->max_connections);
	bpf_map__set_map_flags(bpf->maps.mysql_connections, probe_on_demand_flag(probe));
	bpf_map__set_max_entries(bpf->maps.mysql_spilled,
				 clients ? SPILLED_FOR_CLIENTS : SPILLED_FOR_SERVERS);
	bpf->rodata->mysql_announces_starts = probe->recording && !probe->counting;
	bpf->rodata->activity_detailed = detailed;
	bpf_program__set_autoload(bpf->progs.sleep_begins, detailed);
	bpf_program__set_autoload(bpf->progs.sleep_ends, detailed);
	bpf_map__set_max_entries(bpf->maps.sleepers,
				 detailed ? settings->max_connections + HELPER_THREADS : 1);
	bpf->bss->mysql_epoch = 1;
	state->sweep = (struct capture_sweep){ bpf->maps.mysql_connections, bpf->progs.mysql_sweep };
	state->census = (struct capture_census){ bpf->maps.mysql_connections };
	r = capture_prepare(probe, CAPTURE_PROGRAMS(bpf, mysql)) ?: probe_load(probe, bpf->skeleton);
	if (r == 0 && detailed)
		r = probe_attach_program(probe, bpf->progs.sleep_ends, &bpf->links.sleep_ends)
			    ?: probe_attach_program(probe, bpf->progs.sleep_begins, &bpf->links.sleep_begins);
	return r ?: make_helpers(probe);
}

static void mysql_unload(struct probe *probe)
{
	struct mysql_state *state = probe->state;

	mysql_servers_free(state->servers);
	tls_watcher_free(state->tls);
	capture_census_clear(&state->census);
	decoder_free(state->decoder);
	mysql_bpf__destroy(state->bpf);
}

static int mysql_start(struct probe *probe)
{
	const struct sql_settings *settings = probe->settings;
	struct mysql_state *state = probe->state;
	const struct capture_protocol protocol = {
		.programs = CAPTURE_PROGRAMS(state->bpf, mysql),
		.wants_write_starts = settings->side != SQL_SIDE_SERVER,
		.server_names = { MYSQL_SERVER_NAMES },
		.on_server = on_server,
	};
	int r = sql_report_start(&state->report, probe, settings);

	state->report.tls = state->tls;
	r = r ?: tls_watch_libraries(state->tls, sql_tls_libraries(settings));
	return r ?: capture_register(probe, &protocol);
}

static bool mysql_configure(struct probe *probe, const void *old)
{
	const struct sql_settings *settings = probe->settings, *before = old;
	struct mysql_state *state = probe->state;

	if (sql_report_configure(&state->report, settings) < 0)
		return false;
	decoder_set_max_shown(state->decoder, sql_max_shown(probe));
	mysql_servers_allow_probes(state->servers, settings->decode_tls);
	if (!settings->decode_tls)
		tls_forget_processes(state->tls);
	if (tls_watch_libraries(state->tls, sql_tls_libraries(settings)) < 0 ||
	    (settings->decode_tls && !before->decode_tls && capture_look_for_servers(probe) < 0))
		probe_log(probe, LOG_WARNING, "out of memory, so some TLS is not decoded; reload again");
	return true;
}

static void mysql_stop(struct probe *probe)
{
	struct mysql_state *state = probe->state;

	capture_unregister(probe);
	sql_report_stop(&state->report);
}

static bool mysql_on_event(struct probe *probe, const void *event, size_t size)
{
	struct mysql_state *state = probe->state;

	probe_expect_events(probe);
	return decoder_feed(state->decoder, event, size) &&
	       (((const struct mysql_event *)event)->side == MYSQL_SERVER ||
		state->report.settings->side != SQL_SIDE_SERVER);
}

static void mysql_collect(struct probe *probe)
{
	struct mysql_state *state = probe->state;
	struct decoder_usage usage;

	if (capture_census_is_ready(&state->census)) {
		decoder_close_missing(state->decoder, &state->census);
		capture_census_clear(&state->census);
	}
	usage = decoder_usage(state->decoder);
	probe_count_lost(probe, LOSS_MAP_FULL, usage.texts_dropped - state->reported.texts_dropped);
	sql_report_collect(&state->report);
	if (probe->counting) {
		mysql_list_running(&state->report, state->decoder,
				   bpf_map__fd(state->bpf->maps.mysql_connections), false);
		series_set(metric_series(probe->metrics[SQL_OPEN_CONNECTIONS], NULL), usage.connections);
		series_set(metric_series(probe->metrics[SQL_PREPARED], NULL), usage.prepared);
		series_add(metric_series(probe->metrics[SQL_PREPARED_EVICTIONS], NULL),
			   usage.prepared_evictions - state->reported.prepared_evictions);
	}
	state->reported = usage;
}

static void list_running(struct probe *probe)
{
	struct mysql_state *state = probe->state;

	mysql_list_running(&state->report, state->decoder, bpf_map__fd(state->bpf->maps.mysql_connections),
			   true);
}

static void mysql_tick(struct probe *probe, uint64_t now_ns)
{
	struct mysql_state *state = probe->state;
	uint64_t skipped = probe_lost(probe, LOSS_SKIPPED);

	if (skipped != state->skipped)
		state->bpf->bss->mysql_epoch++;
	state->skipped = skipped;
	sql_report_tick(&state->report, now_ns);
	capture_sweep(probe, &state->sweep, now_ns);
	capture_census_tick(probe, &state->census, state->bpf->bss->mysql_closes_lost);
	tls_watcher_tick(state->tls);
	mysql_servers_tick(state->servers);
}

static void mysql_on_writer(struct probe *probe)
{
	struct mysql_state *state = probe->state;

	tls_watcher_on_writer(state->tls);
	mysql_servers_tick(state->servers);
}

const struct probe_set mysql_set = {
	.name = "mysql",
	.summary = "which MySQL and MariaDB statements are slow or failing",
	.settings = sql_settings_table,
	.trace_options = sql_trace_options,
	.settings_size = sizeof(struct sql_settings),
	.state_size = sizeof(struct mysql_state),
	.ring_size = "4M",
	.metrics = metrics,
	.views = sql_views,
	.fields = sql_fields,
	.running_fields = sql_running_fields,
	.capabilities = sql_capabilities,
	.timed = true,
	.caseless = true,
	.may_be_idle = true,
	.services = (const struct probe_service *const[]){ &capture_service, &activity_service, NULL },
	.load = mysql_load,
	.unload = mysql_unload,
	.on_event = mysql_on_event,
	.start = mysql_start,
	.configure = mysql_configure,
	.stop = mysql_stop,
	.tick = mysql_tick,
	.collect = mysql_collect,
	.on_writer = mysql_on_writer,
	.list_running = list_running,
	.explain = sql_explain,
};
