/* A set that exists only in the tests, to show that a protocol is one folder and one line in a list. */
#include <errno.h>

#include "probes/sockets/capture.h"
#include "probes/sockets/sweep.h"
#include "tests/extended/sets/ping/event.h"
#include "tests/extended/sets/ping/ping.skel.h"

struct ping {
	struct ping_bpf *bpf;
	struct tls_watcher *tls;
	struct capture_sweep sweep;
};

#define SPARE(number)                                                                                        \
	{                                                                                                    \
		"sonde_ping_spare" #number, METRIC_GAUGE,                                                    \
			"Shows that a set may have any number of families."                                  \
	}

static const struct metric_spec metrics[] = {
	{ "sonde_ping_answers_total",
	  METRIC_COUNTER,
	  "Answers to pings.",
	  { WHO_LABELS, LABEL("result"), LABEL("transport") } },
	SPARE(1),
	SPARE(2),
	SPARE(3),
	SPARE(4),
	SPARE(5),
	SPARE(6),
	SPARE(7),
	SPARE(8),
	SPARE(9),
	SPARE(10),
	SPARE(11),
	SPARE(12),
	SPARE(13),
	{ 0 },
};

static const struct field fields[] = { { "result", "RESULT" }, { 0 } };

static void on_server(struct probe *probe, pid_t pid, const char *name)
{
	tls_watch_process(((struct ping *)probe->state)->tls, pid, name, TLS_SERVER, TLS_NOW);
}

static void on_tls_failure(struct probe *probe _unused_, pid_t pid _unused_)
{
}

static int load(struct probe *probe)
{
	struct tls_programs programs = capture_tls_programs(probe);
	struct ping *ping = probe->state;

	ping->tls = tls_watcher_new(probe, &programs, on_tls_failure);
	ping->bpf = ping_bpf__open_opts(probe_open_options(probe));
	if (!ping->tls || !ping->bpf)
		return probe_fail(probe, errno, "cannot open the BPF object: %m");
	ping->sweep = (struct capture_sweep){ ping->bpf->maps.ping_sockets, ping->bpf->progs.ping_sweep };
	return capture_prepare(probe, CAPTURE_PROGRAMS(ping->bpf, ping))
		       ?: probe_load(probe, ping->bpf->skeleton);
}

static void unload(struct probe *probe)
{
	struct ping *ping = probe->state;

	tls_watcher_free(ping->tls);
	ping_bpf__destroy(ping->bpf);
}

static int start(struct probe *probe)
{
	const struct ping *ping = probe->state;

	for (size_t i = 1; probe->counting && metrics[i].name; i++)
		series_set(metric_series(probe->metrics[i], NULL), i);
	return capture_register(probe, &(struct capture_protocol){ CAPTURE_PROGRAMS(ping->bpf, ping),
								   .server_names = { "pingd*" },
								   .on_server = on_server });
}

static bool on_event(struct probe *probe, const void *data, size_t size _unused_)
{
	const struct ping_event *event = data;
	const char *labels[] = { event->failed ? "failed" : "ok", event->encrypted ? "tls" : "plain" };

	if (probe->counting)
		series_add(probe_series(probe, 0, &event->task, labels), 1);
	if (probe_wants_record(probe, event->failed, event->duration_ns))
		probe_offer(probe, &(struct record){ event->time_ns, &event->task, event->failed,
						     DURATION_VALUE(event->duration_ns),
						     .values = (struct value[]){ text_value(labels[0]) } });
	return true;
}

static void tick(struct probe *probe, uint64_t now_ns)
{
	struct ping *ping = probe->state;

	capture_sweep(probe, &ping->sweep, now_ns);
	tls_watcher_tick(ping->tls);
}

static void on_writer(struct probe *probe)
{
	tls_watcher_on_writer(((struct ping *)probe->state)->tls);
}

const struct probe_set ping_set = {
	.name = "ping",
	.summary = "how pings are answered",
	.state_size = sizeof(struct ping),
	.ring_size = "256K",
	.metrics = metrics,
	.fields = fields,
	.capabilities = (const struct capability_need[]){ { CAP_SYS_ADMIN, "to attach uprobes", true },
							  { CAP_SYS_PTRACE, "to find libraries", true },
							  { 0 } },
	.timed = true,
	.services = (const struct probe_service *const[]){ &capture_service, NULL },
	.load = load,
	.unload = unload,
	.start = start,
	.stop = capture_unregister,
	.on_event = on_event,
	.tick = tick,
	.on_writer = on_writer,
};
