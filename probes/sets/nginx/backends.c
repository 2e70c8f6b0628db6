#include "probes/sets/nginx/backends.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "probes/sets/nginx/turns.skel.h"

/* How long a hook can be later than what follows from its call. */
#define LATENESS_NS (500 * NS_PER_MS)
/* How long the hooks outlast the last nginx, whose backends may still be at work. */
#define LINGER_NS (3 * NS_PER_S)
#define CLIENT_LEFT 499

struct waiting {
	struct waiting *prev, *next;
	struct chain_request *request;
	char *route;
	size_t size;
	uint64_t event[];
};

struct refused {
	struct table_entry entry;
	char name[64];
	const char *reason;
};

static const char *const reasons[REFUSALS] = {
	[REFUSAL_EVENT_LOOP] =
		"it waits in an event loop in the middle of a request, so one thread may serve several",
	[REFUSAL_OVERLAP] = "one of its threads reads a new request before it has answered the last",
	[REFUSAL_HANDOVER] = "one of its threads answers a request that another has read",
};

/* ---- Requests ---- */

static void finish(struct nginx_backends *backends, struct chain_request *request, struct nginx_ended ended)
{
	struct chain chain;

	chain_finish(backends->chains, request, links_state(backends->probe)->lost_ns, &chain);
	ended.chain = &chain;
	ended.chains = backends->chains;
	backends->on_ended(backends->probe, &ended);
	chain_clear(&chain);
}

static void finish_waiting(struct nginx_backends *backends, struct waiting *waiting)
{
	const struct nginx_request *event = (const void *)waiting->event;
	struct nginx_decoded decoded;

	DL_DELETE(backends->waiting, waiting);
	backends->waiting_count--;
	nginx_decode(event, waiting->size, &decoded);
	finish(backends, waiting->request, (struct nginx_ended){ event, &decoded, waiting->route });
	free(waiting->route);
	free(waiting);
}

/* Finishes those that are at least so ready, or that ended before `before_ns`. */
static void finish_ready(struct nginx_backends *backends, enum chain_readiness enough, uint64_t before_ns)
{
	struct waiting *waiting, *next;

	DL_FOREACH_SAFE (backends->waiting, waiting, next)
		if (waiting->event[0] < before_ns ||
		    chain_readiness(backends->chains, waiting->request) <= enough)
			finish_waiting(backends, waiting);
}

static bool wait_for_backend(struct nginx_backends *backends, struct chain_request *request,
			     const struct nginx_ended *ended, size_t size)
{
	struct waiting *waiting = malloc(sizeof(*waiting) + size);

	if (!waiting)
		return false;
	*waiting = (struct waiting){ .request = request,
				     .route = ended->route ? strdup(ended->route) : NULL,
				     .size = size };
	memcpy(waiting->event, ended->event, size);
	DL_APPEND(backends->waiting, waiting);
	if (++backends->waiting_count > BACKENDS_WAITING_MAX)
		finish_waiting(backends, backends->waiting);
	return true;
}

void nginx_backends_end(struct nginx_backends *backends, struct nginx_ended ended, size_t size)
{
	const struct nginx_request *event = ended.event;
	const struct nginx_decoded *decoded = ended.decoded;
	const struct nginx_decoded_try *last =
		decoded->try_count ? &decoded->tries[decoded->try_count - 1] : NULL;
	struct chain_request *request = NULL;

	if (backends->chains && (last || !(event->flags & NGINX_HAS_TRIES)))
		request = chains_take_request(
			backends->chains,
			&(struct chain_end){
				.pid = event->task.pid,
				.address = event->address,
				.start_ns = event->time_ns - event->duration_ns,
				.end_ns = event->time_ns,
				.cut_short = event->status == CLIENT_LEFT ||
					     (last && last->ns[NGINX_HEADER] == NGINX_NOT_REACHED),
			});
	if (!backends->chains || (!last && !request))
		backends->on_ended(backends->probe, &ended);
	else if (chain_readiness(backends->chains, request) == CHAIN_READY ||
		 !wait_for_backend(backends, request, &ended, size))
		finish(backends, request, ended);
}

void nginx_backends_feed(struct nginx_backends *backends, struct nginx_routes *routes, const void *data,
			 size_t size)
{
	const struct nginx_request *event = data;
	struct nginx_decoded decoded;

	if (backends->chains && event->kind != NGINX_ASKED)
		chains_feed(backends->chains, data, size);
	else if (backends->chains && nginx_decode(event, size, &decoded))
		chains_ask(backends->chains, event,
			   &(struct link_parent){ nginx_routes_find(routes, &decoded, event->time_ns),
						  decoded.location });
}

void nginx_backends_collect(struct nginx_backends *backends)
{
	finish_ready(backends, CHAIN_MAY_GO_ON, backends->probe->counting ? 0 : UINT64_MAX);
}

void nginx_backends_tick(struct nginx_backends *backends, uint64_t now_ns)
{
	if (!backends->chains)
		return;
	finish_ready(backends, CHAIN_READY, now_ns - LATENESS_NS);
	chains_expire(backends->chains, now_ns - LATENESS_NS);
}

/* ---- Backends ---- */

static bool read_counters(const struct task_id *task, uint64_t *cpu_ns, uint64_t *queue_ns)
{
	char path[64], line[128], *rest;
	FILE *file;
	bool read;

	snprintf(path, sizeof(path), "/proc/%u/task/%u/schedstat", task->pid, task->tid);
	file = fopen(path, "re");
	if (!file)
		return false;
	read = fgets(line, sizeof(line), file);
	fclose(file);
	if (read) {
		*cpu_ns = strtoull(line, &rest, 10);
		*queue_ns = strtoull(rest, NULL, 10);
	}
	return read;
}

static void on_refused_exit(void *probe, void *entry, enum table_exit why _unused_)
{
	probe_remove_target(probe, ((struct refused *)entry)->name);
}

static void on_backend(void *user, const struct task_id *task, int refusal)
{
	struct nginx_backends *backends = user;
	struct refused *refused;

	table_remove(&backends->refused, table_find(&backends->refused, TABLE_KEY(task->pid)));
	backends->linker.backends += refusal == REFUSAL_NONE;
	refused =
		refusal > 0 ? table_add(&backends->refused, TABLE_KEY(task->pid), sizeof(*refused), 0) : NULL;
	if (!refused)
		return;
	snprintf(refused->name, sizeof(refused->name), "backend %.*s (PID %u)", COMM_SIZE, task->comm,
		 task->pid);
	refused->reason = reasons[refusal];
	/* It is no fault, so it must not raise the alert for targets that cannot be attached. */
	probe_set_target(backends->probe, refused->name, true, "its requests are not linked: %s",
			 refused->reason);
}

void nginx_backends_put_refused(const struct nginx_backends *backends, struct buffer *out)
{
	for (const struct refused *refused = table_oldest(&backends->refused); refused;
	     refused = table_newer(refused)) {
		text_put_escaped(out, refused->name, strlen(refused->name));
		buffer_printf(out, ": its requests are not linked: %s\n", refused->reason);
	}
}

/* ---- Life ---- */

static const struct link_parent *on_work(void *user, const struct link_work *work)
{
	return chains_take_work(((struct nginx_backends *)user)->chains, work);
}

static void on_database_socket(void *user, uint32_t socket, bool readable)
{
	chains_note_database_socket(((struct nginx_backends *)user)->chains, socket, readable);
}

static bool socket_is_unread(void *user, uint32_t socket)
{
	return chains_socket_is_unread(((struct nginx_backends *)user)->chains, socket);
}

static void switch_off(struct nginx_backends *backends)
{
	links_state(backends->probe)->on = false;
	turns_bpf__detach(backends->bpf);
	finish_ready(backends, CHAIN_INCOMPLETE, 0);
	chains_free(TAKE_PTR(backends->chains));
	table_clear(&backends->refused);
}

static void switch_on(struct nginx_backends *backends)
{
	const struct chains_options options = { backends, on_backend, read_counters };
	int r;

	backends->chains = chains_new(&options);
	/* What was known of processes is stale, since their exits went unseen. */
	r = backends->chains ? links_forget_processes(backends->probe) : -ENOMEM;
	r = r ?: turns_bpf__attach(backends->bpf);
	if (r < 0) {
		probe_log(backends->probe, LOG_WARNING, "cannot link requests to their backends: %s",
			  strerror(-r));
		switch_off(backends);
		return;
	}
	links_state(backends->probe)->lost_ns = monotonic_ns();
	links_state(backends->probe)->on = true;
}

static void follow_sources(void *user)
{
	struct nginx_backends *backends = user;
	const struct nginx_settings *settings = backends->probe->settings;
	bool wanted = backends->nginx_seen_ns &&
		      (settings->backends == NGINX_BACKENDS_YES || links_have_sources(backends->probe));

	if (wanted && !backends->chains)
		switch_on(backends);
	else if (!wanted && backends->chains)
		switch_off(backends);
	probe_set_stands_alone(backends->probe, !backends->chains);
}

void nginx_backends_note_nginx(struct nginx_backends *backends, bool runs, uint64_t now_ns)
{
	if (runs)
		backends->nginx_seen_ns = now_ns;
	else if (now_ns - backends->nginx_seen_ns > LINGER_NS)
		backends->nginx_seen_ns = 0;
	if (backends->bpf)
		follow_sources(backends);
}

int nginx_backends_load(struct nginx_backends *backends, struct probe *probe)
{
	const struct nginx_settings *settings = probe->settings;
	bool by_socket = probe_has_socket_hooks(probe);
	struct turns_bpf *bpf;

	backends->probe = probe;
	if (settings->backends == NGINX_BACKENDS_NO)
		return 0;
	bpf = backends->bpf = turns_bpf__open_opts(probe_open_options(probe));
	if (!bpf)
		return probe_fail(probe, errno, "cannot open the BPF object: %m");
	probe_set_hooks(
		probe,
		by_socket
			? "for links, while an nginx runs: sock_send_length and sock_recv_length, which only socket calls pay for"
			: "for links, while an nginx runs: sys_exit, which every syscall pays for");
	bpf_program__set_autoload(bpf->progs.turns_send, by_socket);
	bpf_program__set_autoload(bpf->progs.turns_receive, by_socket);
	bpf_program__set_autoload(bpf->progs.turns_syscall, !by_socket);
	return probe_load(probe, bpf->skeleton);
}

void nginx_backends_unload(struct nginx_backends *backends)
{
	turns_bpf__destroy(backends->bpf);
}

void nginx_backends_start(struct nginx_backends *backends,
			  void (*on_ended)(struct probe *probe, const struct nginx_ended *ended))
{
	backends->on_ended = on_ended;
	if (!backends->bpf)
		return;
	backends->refused = (struct table){ BACKENDS_NAMED_MAX, .on_exit = on_refused_exit, backends->probe };
	backends->linker =
		(struct linker){ backends, follow_sources, on_work, on_database_socket, socket_is_unread };
	links_set_linker(backends->probe, &backends->linker);
	follow_sources(backends);
}

void nginx_backends_stop(struct nginx_backends *backends)
{
	if (backends->chains)
		switch_off(backends);
	links_set_linker(backends->probe, NULL);
}
