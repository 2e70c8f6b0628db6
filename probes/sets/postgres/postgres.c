/* The postgres set: how the capture, the decoder and the SQL sets' reporting fit together. */
#include <errno.h>

#include "base/cleanup.h"
#include "probes/sets/postgres/decoder.h"
#include "probes/sets/postgres/postgres.skel.h"
#include "probes/sets/postgres/servers.h"
#include "probes/sockets/capture.h"
#include "probes/sockets/sweep.h"

#define PROXY_NAME "pgbouncer"
/* Entries of an LRU map that each CPU sets aside. */
#define LRU_ENTRIES_PER_CPU 128

struct postgres {
	struct postgres_bpf *bpf;
	struct postgres_decoder *decoder;
	struct postgres_servers *servers;
	struct tls_watcher *tls;
	struct sql_report report;
	struct capture_sweep sweep;
	struct capture_census census;
	uint64_t evictions, skipped;
};

static const struct metric_spec metrics[] = {
	SQL_METRICS("postgres", "PostgreSQL", "database", "the SQLSTATE"), { 0 }
};

static void on_server(struct probe *probe, pid_t pid, const char *name)
{
	const struct sql_settings *settings = probe->settings;
	struct postgres *postgres = probe->state;

	probe_expect_events(probe);
	if (!settings->decode_tls || settings->side == SQL_SIDE_CLIENT)
		return;
	if (strcmp(name, PROXY_NAME) == 0)
		tls_watch_process(postgres->tls, pid, name, TLS_SERVER, TLS_NOW);
	else
		postgres_servers_watch(postgres->servers, pid, name);
}

static void on_tls_failure(struct probe *probe, pid_t pid)
{
	postgres_decoder_give_up_tls(((struct postgres *)probe->state)->decoder, pid);
}

static void on_process(void *user, const struct postgres_notice *notice)
{
	struct probe *probe = user;
	const struct sql_settings *settings = probe->settings;
	bool in_use = notice->event.kind == POSTGRES_TLS_STARTED, client = notice->event.client;
	pid_t pid = (pid_t)notice->task.pid;

	if (!settings->decode_tls && in_use)
		on_tls_failure(probe, pid);
	if (!pid || !settings->decode_tls || (client && settings->side == SQL_SIDE_SERVER))
		return;
	if (!notice->backend)
		tls_watch_process(((struct postgres *)probe->state)->tls, pid, notice->task.comm,
				  client ? TLS_CLIENT : TLS_SERVER,
				  in_use   ? TLS_IN_USE
				  : client ? TLS_IF_IT_STAYS
					   : TLS_NOW);
	else if (notice->event.kind == POSTGRES_UNREADABLE)
		on_server(probe, pid, notice->task.comm);
}

static int load_programs(struct probe *probe, struct postgres_bpf *bpf)
{
	const struct sql_settings *settings = probe->settings;
	bool servers = settings->side != SQL_SIDE_CLIENT,
	     detailed = servers && settings->waits == SQL_WAITS_DETAILED;
	size_t backends =
		settings->max_connections + LRU_ENTRIES_PER_CPU * (size_t)MAX(libbpf_num_possible_cpus(), 1);
	int r;

	bpf->rodata->postgres_servers = servers;
	bpf->rodata->postgres_clients = settings->side != SQL_SIDE_SERVER;
	bpf->rodata->postgres_text_limit = settings->max_statement_bytes;
	bpf->rodata->postgres_wants_messages = settings->raw;
	bpf->rodata->activity_detailed = detailed;
	bpf_map__set_max_entries(bpf->maps.postgres_connections, settings->max_connections);
	bpf_map__set_map_flags(bpf->maps.postgres_connections, probe_on_demand_flag(probe));
	bpf_map__set_max_entries(bpf->maps.postgres_backends, servers ? backends : 1);
	bpf_map__set_max_entries(bpf->maps.sleepers, detailed ? backends : 1);
	bpf_program__set_autoload(bpf->progs.sleep_ends, detailed);
	bpf_program__set_autoload(bpf->progs.sleep_begins, detailed);
	r = capture_prepare(probe, CAPTURE_PROGRAMS(bpf, postgres)) ?: probe_load(probe, bpf->skeleton);
	if (r == 0 && servers)
		r = probe_attach_program(probe, bpf->progs.postgres_exit, &bpf->links.postgres_exit);
	if (r < 0 || !detailed)
		return r;
	r = probe_attach_program(probe, bpf->progs.sleep_ends, &bpf->links.sleep_ends);
	return r ?: probe_attach_program(probe, bpf->progs.sleep_begins, &bpf->links.sleep_begins);
}

static int postgres_load(struct probe *probe)
{
	const struct sql_settings *settings = probe->settings;
	struct tls_programs programs = capture_tls_programs(probe);
	struct postgres *postgres = probe->state;
	struct postgres_bpf *bpf = postgres->bpf = postgres_bpf__open_opts(probe_open_options(probe));
	int r = bpf ? load_programs(probe, bpf) : probe_fail(probe, errno, "cannot open the BPF object: %m");

	if (r < 0)
		return r;
	postgres->sweep = (struct capture_sweep){ bpf->maps.postgres_connections, bpf->progs.postgres_sweep };
	postgres->census = (struct capture_census){ bpf->maps.postgres_connections };
	postgres->tls = tls_watcher_new(probe, &programs, on_tls_failure);
	postgres->decoder = postgres_decoder_new(&(struct postgres_decoder_options){
		&postgres->report, settings->max_connections, settings->max_prepared_statements,
		settings->max_statement_bytes, settings->raw, on_process, probe });
	if (!postgres->tls || !postgres->decoder)
		return probe_fail(probe, ENOMEM, "out of memory");
	postgres->decoder->pool.reader.max_shown = sql_max_shown(probe);
	r = postgres_servers_new(probe, bpf, &postgres->servers);
	return r < 0 ? probe_fail(probe, r, "cannot load the program that tells files apart: %s",
				  strerror(-r))
		     : 0;
}

static void postgres_unload(struct probe *probe)
{
	struct postgres *postgres = probe->state;

	postgres_servers_free(postgres->servers);
	tls_watcher_free(postgres->tls);
	capture_census_clear(&postgres->census);
	postgres_decoder_free(postgres->decoder);
	postgres_bpf__destroy(postgres->bpf);
}

static int postgres_start(struct probe *probe)
{
	const struct sql_settings *settings = probe->settings;
	struct postgres *postgres = probe->state;
	int r = sql_report_start(&postgres->report, probe, settings);

	postgres->report.tls = postgres->tls;
	r = r ?: tls_watch_libraries(postgres->tls, sql_tls_libraries(settings));
	return r
		       ?: capture_register(probe,
					   &(struct capture_protocol){
						   CAPTURE_PROGRAMS(postgres->bpf, postgres),
						   .wants_write_starts = settings->side != SQL_SIDE_SERVER,
						   .server_names = { POSTGRES_SERVER_NAMES, PROXY_NAME },
						   .on_server = on_server,
					   });
}

static bool postgres_configure(struct probe *probe, const void *old)
{
	const struct sql_settings *settings = probe->settings;
	struct postgres *postgres = probe->state;
	int r = 0;

	if (sql_report_configure(&postgres->report, settings) < 0)
		return false;
	postgres->decoder->pool.reader.max_shown = sql_max_shown(probe);
	if (!settings->decode_tls) {
		postgres_servers_review(postgres->servers, true);
		tls_forget_processes(postgres->tls);
	} else if (!((const struct sql_settings *)old)->decode_tls) {
		postgres_decoder_doubt(postgres->decoder);
		r = capture_look_for_servers(probe);
	}
	if (tls_watch_libraries(postgres->tls, sql_tls_libraries(settings)) < 0 || r < 0)
		probe_log(probe, LOG_WARNING, "out of memory, so some TLS is not decoded; reload again");
	return true;
}

static void postgres_stop(struct probe *probe)
{
	capture_unregister(probe);
	sql_report_stop(&((struct postgres *)probe->state)->report);
}

static bool postgres_on_event(struct probe *probe, const void *event, size_t size)
{
	probe_expect_events(probe);
	probe_count_events(probe,
			   postgres_decoder_feed(((struct postgres *)probe->state)->decoder, event, size));
	return false;
}

static void postgres_collect(struct probe *probe)
{
	struct postgres *postgres = probe->state;
	struct pipeline_pool *pool = &postgres->decoder->pool;
	uint64_t evictions = prepared_evictions(pool->named) + prepared_evictions(pool->passing);

	if (capture_census_is_ready(&postgres->census)) {
		postgres_decoder_close_missing(postgres->decoder, &postgres->census);
		capture_census_clear(&postgres->census);
	}
	for (enum loss_reason reason = 0; reason < LOSS_REASONS; reason++)
		probe_count_lost(probe, reason, pool->lost[reason]);
	memset(pool->lost, 0, sizeof(pool->lost));
	sql_report_collect(&postgres->report);
	if (!probe->counting)
		return;
	postgres_decoder_list(postgres->decoder, false);
	series_set(metric_series(probe->metrics[SQL_OPEN_CONNECTIONS], NULL),
		   table_count(&postgres->decoder->connections));
	series_set(metric_series(probe->metrics[SQL_PREPARED], NULL), prepared_count(pool->named));
	series_add(metric_series(probe->metrics[SQL_PREPARED_EVICTIONS], NULL),
		   evictions - postgres->evictions);
	postgres->evictions = evictions;
}

static void postgres_list_running(struct probe *probe)
{
	postgres_decoder_list(((struct postgres *)probe->state)->decoder, true);
}

static void postgres_tick(struct probe *probe, uint64_t now_ns)
{
	struct postgres *postgres = probe->state;
	uint64_t skipped = probe_lost(probe, LOSS_SKIPPED);

	if (skipped != postgres->skipped)
		postgres_decoder_doubt(postgres->decoder);
	postgres->skipped = skipped;
	sql_report_tick(&postgres->report, now_ns);
	capture_sweep(probe, &postgres->sweep, now_ns);
	capture_census_tick(probe, &postgres->census, postgres->bpf->bss->postgres_closes_lost);
	tls_watcher_tick(postgres->tls);
	postgres_servers_review(postgres->servers, false);
}

/* A program cannot be written to while it runs, so a server's file has no server left. */
static void postgres_on_writer(struct probe *probe)
{
	struct postgres *postgres = probe->state;

	tls_watcher_on_writer(postgres->tls);
	postgres_servers_review(postgres->servers, false);
}

const struct probe_set postgres_set = {
	.name = "postgres",
	.summary = "which PostgreSQL statements are slow or failing",
	.opt_in = true,
	.timed = true,
	.caseless = true,
	.may_be_idle = true,
	.ring_size = "4M",
	.state_size = sizeof(struct postgres),
	.settings_size = sizeof(struct sql_settings),
	.settings = sql_settings_table,
	.trace_options = sql_trace_options,
	.capabilities = sql_capabilities,
	.metrics = metrics,
	.fields = sql_database_fields,
	.running_fields = sql_database_running_fields,
	.views = sql_database_views,
	.explain = sql_explain,
	.services = (const struct probe_service *const[]){ &capture_service, &activity_service, NULL },
	.load = postgres_load,
	.unload = postgres_unload,
	.start = postgres_start,
	.configure = postgres_configure,
	.stop = postgres_stop,
	.on_event = postgres_on_event,
	.tick = postgres_tick,
	.collect = postgres_collect,
	.list_running = postgres_list_running,
	.on_writer = postgres_on_writer,
};
