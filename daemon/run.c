/* `sonde run`: the daemon, and its reload. */
#include <errno.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "daemon/arguments.h"
#include "daemon/commands.h"
#include "daemon/loop.h"
#include "daemon/server.h"

struct daemon {
	struct settings_sources sources;
	struct server server;
	sd_event_source *expiry;
	uint64_t expiry_ns;
	bool changing;	    /* sets are starting or stopping */
	bool reload_wanted; /* as soon as they have */
};

static void daemon_clear(struct daemon *daemon)
{
	server_stop(&daemon->server);
	probes_free(daemon->server.probes);
	keeper_free(daemon->server.keeper);
	metrics_free(daemon->server.metrics);
	sd_event_source_disable_unref(daemon->expiry);
	sd_event_unref(daemon->server.loop);
}

static int on_expiry(sd_event_source *timer, uint64_t usec _unused_, void *user)
{
	struct daemon *daemon = user;

	metrics_expire(daemon->server.metrics, monotonic_ns());
	return loop_repeat(timer, daemon->expiry_ns);
}

static void configure_stores(struct daemon *daemon, const struct settings *settings)
{
	uint64_t ttl_ns = settings->series_ttl_ns ? settings->series_ttl_ns : UINT64_MAX;

	metrics_configure(daemon->server.metrics, settings->max_series, settings->series_ttl_ns);
	daemon->server.created_lines = settings->created_lines;
	keeper_configure(daemon->server.keeper, settings);
	server_configure_events(&daemon->server, settings);
	/* Each pass visits every series, so make no more of them than the time to live calls for. */
	daemon->expiry_ns = MAX(MIN(ttl_ns / 8, 15 * NS_PER_S), 100 * NS_PER_MS);
	loop_repeat(daemon->expiry, daemon->expiry_ns);
}

/* Everything that can refuse the new settings comes before anything changes. */
static int apply_new_settings(struct daemon *daemon, struct buffer *error)
{
	_cleanup_(settings_clear) struct settings settings = { 0 };
	int r = settings_load(&settings, &daemon->sources, error);

	if (r == 0)
		r = probes_check_scope(settings.probes.cgroup, error);
	if (r == 0)
		r = server_configure(&daemon->server, &settings, error);
	if (r < 0)
		return r;
	server_configure_socket(&daemon->server, settings.socket);
	probes_collect(daemon->server.probes);
	configure_stores(daemon, &settings);
	/* A drain is what tells the kernel of a new `slower`. */
	probes_collect(daemon->server.probes);
	r = probes_apply(daemon->server.probes, &settings.probes);
	if (r < 0)
		buffer_printf(error, "cannot use the cgroup %s: %s", settings.probes.cgroup, strerror(-r));
	return r;
}

static void reload(struct daemon *daemon)
{
	_cleanup_buffer_ struct buffer error = { 0 };

	daemon->reload_wanted = false;
	sd_notify(false, "RELOADING=1");
	probes_raise_privileges(daemon->server.probes, true);
	daemon->changing = apply_new_settings(daemon, &error) == 0;
	probes_raise_privileges(daemon->server.probes, false);
	if (daemon->changing)
		return;
	log_error("%s", buffer_string(&error));
	log_error("the reload failed, and the old settings stay in force");
	sd_notify(false, "READY=1\nSTATUS=The last reload failed; running with the old settings");
}

static int on_hangup(sd_event_source *source _unused_, const struct signalfd_siginfo *signal _unused_,
		     void *user)
{
	struct daemon *daemon = user;

	daemon->reload_wanted = true;
	if (!daemon->changing)
		reload(daemon);
	return 0;
}

static void describe_sets(const struct probes *probes, struct buffer *out)
{
	for (size_t i = 0; i < probe_set_count; i++) {
		struct set_status status;

		probes_status(probes, i, &status);
		if (status.state != SET_DISABLED)
			buffer_printf(out, "%s%s %s", out->size ? ", " : "", probe_sets[i]->name,
				      status.state == SET_RUNNING ? "running" : "failed");
	}
	if (out->size == 0)
		buffer_puts(out, "no probe set is enabled");
}

static void on_settled(void *user)
{
	_cleanup_buffer_ struct buffer sets = { 0 };
	struct daemon *daemon = user;
	size_t running = loop_report_failures(daemon->server.probes);

	describe_sets(daemon->server.probes, &sets);
	if (running == 0 && !daemon->server.ready) {
		log_error("nothing to do: %s", buffer_string(&sets));
		sd_event_exit(daemon->server.loop, EXIT_FAILURE);
		return;
	}
	log_info("%s: %s", daemon->server.ready ? "reloaded" : "ready", buffer_string(&sets));
	sd_notifyf(false, "READY=1\nSTATUS=%s", buffer_string(&sets));
	daemon->server.ready = true;
	daemon->changing = false;
	if (daemon->reload_wanted)
		reload(daemon);
}

static int prepare(struct daemon *daemon)
{
	struct server *server = &daemon->server;
	sigset_t hangup;
	int r;

	sigemptyset(&hangup);
	sigaddset(&hangup, SIGHUP);
	sigprocmask(SIG_BLOCK, &hangup, NULL);
	r = loop_new(&server->loop);
	if (r < 0)
		return r;
	server->metrics = metrics_new();
	server->keeper = server->metrics ? keeper_new(server->metrics) : NULL;
	r = server->keeper ? process_metrics_init(&server->process, server->metrics) : -ENOMEM;
	if (r >= 0)
		r = sd_event_add_signal(server->loop, NULL, SIGHUP, on_hangup, daemon);
	if (r >= 0)
		r = sd_event_set_watchdog(server->loop, true);
	if (r >= 0)
		r = loop_add_timer(server->loop, &daemon->expiry, 0, on_expiry, daemon);
	return r < 0 ? log_errno(r, "cannot start") : 0;
}

int daemon_run(int argc, char **argv, struct sink *sink)
{
	_cleanup_(settings_clear) struct settings settings = { 0 };
	_cleanup_(daemon_clear) struct daemon daemon = { .changing = true };
	_cleanup_buffer_ struct buffer error = { 0 };
	struct probes_options options = { .sinks = { NULL, sink },
					  .on_settled = on_settled,
					  .user = &daemon };
	int status =
		arguments_load(argc, argv, "Runs the daemon in the foreground. SIGHUP reloads the settings.",
			       &daemon.sources, &settings);

	if (status != CARRY_ON)
		return status;
	if (prepare(&daemon) < 0)
		return EXIT_FAILURE;
	configure_stores(&daemon, &settings);
	if (server_configure(&daemon.server, &settings, &error) < 0) {
		log_error("%s", buffer_string(&error));
		return EXIT_FAILURE;
	}
	server_configure_socket(&daemon.server, settings.socket);
	options.sinks[0] = &daemon.server.keeper->sink;
	options.loop = daemon.server.loop;
	options.metrics = daemon.server.metrics;
	status = loop_run(&daemon.server.probes, &options, &settings.probes);
	sd_notify(false, "STOPPING=1");
	/* The journal is to get the last minute whole. */
	if (daemon.server.probes)
		probes_collect(daemon.server.probes);
	return status;
}

int command_run(int argc, char **argv)
{
	return daemon_run(argc, argv, NULL);
}
