#include <bpf/bpf.h>
#include <errno.h>
#include <linux/magic.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "probes/activity/join.h"
#include "probes/core/capabilities.h"
#include "probes/core/instance.h"
#include "probes/names/cgroups.h"

/* A scrape drains too, and so does a ring that fills, so the daemon's timer can be slow. */
#define DAEMON_DRAIN_US 250000
#define TRACE_DRAIN_US 50000
#define COLLECT_TRIES_MAX 50
#define TIMER_ACCURACY_US 5000
#define TICK_NS (NS_PER_S - 20 * NS_PER_MS)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names to declare */
#define FOREACH_INSTANCE(instance, probes)                                                                   \
	for (size_t index_ = 0; index_ < SET_COUNT; index_++)                                                \
		for (struct instance *instance = (probes)->instances[index_]; instance; (instance) = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static bool drain(struct probes *probes, size_t budget)
{
	uint64_t horizon_ns;
	bool complete;

	if (probes->options.tracer)
		tracer_follow_clock(probes->options.tracer);
	complete = rings_drain(probes->draining, budget, &horizon_ns);
	if (!complete)
		sd_event_source_set_enabled(probes->catch_up, SD_EVENT_ONESHOT);
	if (probes->options.tracer)
		tracer_release(probes->options.tracer, horizon_ns);
	if (probes->options.on_drained)
		probes->options.on_drained(probes->options.user);
	return complete;
}

int probes_on_wake(sd_event_source *source _unused_, int fd _unused_, uint32_t events _unused_, void *user)
{
	drain(user, DRAIN_BUDGET);
	return 0;
}

/* A timer that is always due, rather than a deferred source, so that the loop polls between two budgets. */
static int on_catch_up(sd_event_source *source _unused_, uint64_t usec _unused_, void *user)
{
	drain(user, DRAIN_BUDGET);
	return 0;
}

/* A service's cgroup is removed and made anew at each restart. The kernel's map would keep the old one. */
static bool follow_scope(struct probes *probes)
{
	struct stat status;

	if (!probes->scope || probes->phase != PHASE_SETTLED || stat(probes->scope, &status) < 0 ||
	    status.st_ino == probes->scope_id || loader_set_scope(probes) < 0)
		return false;
	if (!probes->options.tracer)
		log_info("the cgroup %s was made anew, and is watched again", probes->scope);
	return true;
}

static void tick_cgroups(struct probes *probes, uint64_t now_ns)
{
	struct instance *cgroups = probes->cgroups;
	bool moved = follow_scope(probes);
	uint64_t lost;

	if (!cgroups || cgroups->state != SET_RUNNING)
		return;
	cgroups->probe.set->tick(&cgroups->probe, now_ns);
	lost = cgroups->lost[LOSS_RING_FULL];
	health_read_losses(cgroups);
	if (!moved && lost == cgroups->lost[LOSS_RING_FULL])
		return;
	cgroups_rescan(&cgroups->probe);
	if (probes->options.metrics)
		metrics_forget(probes->options.metrics);
}

static int on_timer(sd_event_source *source, uint64_t usec _unused_, void *user)
{
	struct probes *probes = user;
	uint64_t now_ns;

	drain(probes, DRAIN_BUDGET);
	now_ns = monotonic_ns();
	sd_event_source_set_time(source, now_ns / NS_PER_US +
						 (probes->options.tracer ? TRACE_DRAIN_US : DAEMON_DRAIN_US));
	if (now_ns - probes->ticked_ns < TICK_NS)
		return 0;
	probes->ticked_ns = now_ns;
	tick_cgroups(probes, now_ns);
	FOREACH_INSTANCE (instance, probes) {
		if (instance->state != SET_RUNNING)
			continue;
		if (instance->probe.set->tick)
			instance->probe.set->tick(&instance->probe, now_ns);
		health_sample(instance, now_ns);
	}
	return 0;
}

void probes_collect(struct probes *probes)
{
	/* With no budget, a drain stops short only behind an event whose program has lost its CPU. */
	for (int tries = 1; !drain(probes, SIZE_MAX) && tries < COLLECT_TRIES_MAX; tries++)
		;
	FOREACH_INSTANCE (instance, probes) {
		if (instance->state == SET_RUNNING && instance->probe.set->collect)
			instance->probe.set->collect(&instance->probe);
		health_read_losses(instance);
		health_export(instance);
	}
}

bool probes_have_view(const struct probes *probes)
{
	FOREACH_INSTANCE (instance, probes)
		if (instance->state == SET_RUNNING && instance->probe.own_view)
			return true;
	return false;
}

void probes_draw(struct probes *probes, struct buffer *out)
{
	FOREACH_INSTANCE (instance, probes)
		if (instance->state == SET_RUNNING && instance->probe.own_view)
			instance->probe.set->draw(&instance->probe, out);
}

static void update_join(struct probes *probes)
{
	bool roles[JOIN_IO + 1] = { false };
	__u32 key = 0, active;

	FOREACH_INSTANCE (instance, probes)
		roles[instance->probe.set->join_role] |= instance->state == SET_RUNNING;
	active = probes->join_allowed && roles[JOIN_STATEMENTS] && roles[JOIN_IO];
	join_set_active(probes->join, active);
	if (probes->join_fd >= 0)
		bpf_map_update_elem(probes->join_fd, &key, &active, BPF_ANY);
}

void probes_raise_privileges(struct probes *probes, bool raised)
{
	capabilities_use(raised ? CAPABILITIES_ALL : probes->capabilities);
}

static void use_capabilities(struct job *job)
{
	capabilities_use(
		((struct probes *)((char *)job - offsetof(struct probes, privileges_job)))->capabilities);
}

/* The daemon keeps in use only what its sets need. Capabilities belong to a thread, so both must change. */
static void limit_capabilities(struct probes *probes)
{
	probes->capabilities = probes->options.tracer ? CAPABILITIES_ALL : capabilities_of(&cgroups_set);
	for (size_t i = 0; i < SET_COUNT; i++)
		if (probes->instances[i] || probes->wanted[i])
			probes->capabilities |= capabilities_of(probe_sets[i]);
	probes->privileges_job = (struct job){ .work = use_capabilities, .done = use_capabilities };
	worker_submit(probes->worker, &probes->privileges_job);
}

static void start_wanted(struct probes *probes)
{
	probes->phase = PHASE_STARTING;
	limit_capabilities(probes);
	if (!probes->cgroups) {
		struct set_settings *settings = set_settings_new(&cgroups_set);

		free(probes->scope);
		probes->scope = probes->wanted_scope ? strdup(probes->wanted_scope) : NULL;
		probes->scope_id = 0;
		/* Out of memory. No set may run without the scope that it was meant to have. */
		if (!settings || (probes->wanted_scope && !probes->scope)) {
			set_settings_free(settings);
			return;
		}
		probes->cgroups = instance_start(probes, settings);
	}
	for (size_t i = 0; i < SET_COUNT; i++) {
		if (!probes->wanted[i])
			continue;
		probes->instances[i] = instance_start(probes, TAKE_PTR(probes->wanted[i]));
	}
}

static void settle(struct probes *probes)
{
	bool any_running = false;

	probes->phase = PHASE_SETTLED;
	update_join(probes);
	FOREACH_INSTANCE (instance, probes) {
		any_running |= instance->state == SET_RUNNING;
		health_export(instance);
	}
	if (any_running && probes->cgroups && probes->cgroups->state == SET_FAILED)
		log_warning("units and containers will have no names: %s", probes->cgroups->failure);
	/* Loading leaves megabytes of the kernel's type information behind in the heap. */
	malloc_trim(0);
	probes->options.on_settled(probes->options.user);
}

static void on_idle(void *user)
{
	struct probes *probes = user;

	if (probes->phase == PHASE_STOPPING)
		start_wanted(probes);
	else if (probes->phase == PHASE_STARTING)
		settle(probes);
}

int probes_check_scope(const char *cgroup, struct buffer *error)
{
	struct statfs filesystem;
	struct stat status;

	if (!*cgroup)
		return 0;
	if (statfs(cgroup, &filesystem) < 0 || stat(cgroup, &status) < 0)
		buffer_printf(error, "cannot use the cgroup %s: %m", cgroup);
	else if (filesystem.f_type != CGROUP2_SUPER_MAGIC || !S_ISDIR(status.st_mode))
		buffer_printf(error, "cannot use the cgroup %s: it is not a directory of cgroup v2", cgroup);
	else
		return 0;
	buffer_puts(error, "; name a directory below the mount that `findmnt -t cgroup2` shows");
	return -EINVAL;
}

int probes_apply(struct probes *probes, struct probes_settings *settings)
{
	char *scope = *settings->cgroup ? realpath(settings->cgroup, NULL) : NULL;
	bool restart_all;

	if (*settings->cgroup && !scope)
		return -errno;
	restart_all = settings->ring_cpus != probes->ring_cpus ||
		      strcmp(scope ? scope : "", probes->scope ? probes->scope : "") != 0;
	free(probes->wanted_scope);
	probes->wanted_scope = scope;
	probes->join_allowed = settings->join;
	probes->pid_label = settings->pid_label;
	if (probes->options.metrics)
		metrics_forget(probes->options.metrics);

	for (size_t i = 0; i < SET_COUNT; i++) {
		struct instance *instance = probes->instances[i];

		if (instance && !restart_all && instance->state == SET_RUNNING &&
		    set_settings_equal(instance->settings, settings->sets[i]))
			continue;
		instance_stop(&probes->instances[i]);
		if (settings->sets[i]->enabled)
			probes->wanted[i] = TAKE_PTR(settings->sets[i]);
	}
	if (restart_all || (probes->cgroups && probes->cgroups->state != SET_RUNNING))
		instance_stop(&probes->cgroups);
	probes->ring_cpus = settings->ring_cpus;
	update_join(probes);
	probes->phase = PHASE_STOPPING;
	if (worker_load(probes->worker) == 0)
		start_wanted(probes);
	return 0;
}

static int _printf_(2, 0) print_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
	return level == LIBBPF_DEBUG ? 0 : vfprintf(stderr, format, arguments);
}

static void prepare_process(void)
{
	struct rlimit files;

	libbpf_set_print(log_debugging() ? print_libbpf : NULL);
	/* Before Linux 5.11, BPF maps count as locked memory. This needs a capability that is soon put away.
	 */
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

static int start_timers(struct probes *probes)
{
	sd_event *loop = probes->options.loop;
	int r = sd_event_add_time(loop, &probes->timer, CLOCK_MONOTONIC, 0, TIMER_ACCURACY_US, on_timer,
				  probes);

	if (r >= 0)
		r = sd_event_source_set_enabled(probes->timer, SD_EVENT_ON);
	if (r >= 0)
		r = sd_event_add_time(loop, &probes->catch_up, CLOCK_MONOTONIC, 0, 1, on_catch_up, probes);
	return r;
}

int probes_new(struct probes **result, const struct probes_options *options)
{
	struct probes *probes = malloc(sizeof(*probes));
	int r;

	if (!probes)
		return -ENOMEM;
	*probes = (struct probes){
		.options = *options,
		.join = join_new(),
		.capabilities = CAPABILITIES_ALL,
		/* Left to itself, libbpf looks in the BTF of modules too, which takes CAP_SYS_ADMIN. */
		.open_options = { .sz = sizeof(probes->open_options), .btf_custom_path = KERNEL_BTF_PATH },
		.scope_fd = -1,
		.contexts_fd = -1,
		.join_fd = -1,
	};
	prepare_process();
	r = probes->join ? health_init(probes) : -ENOMEM;
	if (r >= 0)
		r = worker_new(&probes->worker, options->loop, on_idle, probes);
	if (r >= 0)
		r = start_timers(probes);
	if (r < 0) {
		probes_free(probes);
		return r;
	}
	*result = probes;
	return 0;
}

void probes_free(struct probes *probes)
{
	if (!probes)
		return;
	probes->phase = PHASE_SETTLED;
	for (size_t i = 0; i < SET_COUNT; i++) {
		instance_stop(&probes->instances[i]);
		set_settings_free(probes->wanted[i]);
	}
	instance_stop(&probes->cgroups);
	if (probes->worker)
		worker_finish(probes->worker);
	worker_free(probes->worker);
	sd_event_source_disable_unref(probes->timer);
	sd_event_source_disable_unref(probes->catch_up);
	for (size_t i = 0; i < HEALTH_METRICS; i++)
		metric_free(probes->health[i]);
	closep(&probes->scope_fd);
	closep(&probes->contexts_fd);
	closep(&probes->join_fd);
	if (probes->join)
		join_free(probes->join);
	free(probes->scope);
	free(probes->wanted_scope);
	free(probes);
}
