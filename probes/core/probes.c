/* Starts and stops sets and services until they match the settings. Each goes at its own pace. */
#include <errno.h>
#include <linux/magic.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "probes/core/capabilities.h"
#include "probes/core/instance.h"

bool probes_have_view(const struct probes *probes)
{
	FOREACH_INSTANCE (instance, probes->sets)
		if (instance->state == SET_RUNNING && instance->probe.own_view)
			return true;
	return false;
}

void probes_draw(struct probes *probes, struct buffer *out)
{
	FOREACH_INSTANCE (instance, probes->sets)
		if (instance->state == SET_RUNNING && instance->probe.own_view)
			instance->probe.set->draw(&instance->probe, out);
}

int probes_ask(struct probes *probes, const char *name, char *question, struct buffer *reply)
{
	FOREACH_INSTANCE (instance, probes->sets) {
		const struct probe_set *set = instance->probe.set;

		if (instance->state != SET_RUNNING || strcmp(set->name, name) != 0)
			continue;
		if (set->answer)
			return set->answer(&instance->probe, question, reply);
		buffer_printf(reply, "the set %s takes no questions", name);
		return -EOPNOTSUPP;
	}
	buffer_printf(reply, "the set %s is not running; see its status page, or `sonde doctor`", name);
	return -ESRCH;
}

void probes_put_findings(struct probes *probes, const char *name, struct buffer *out)
{
	FOREACH_INSTANCE (instance, probes->sets)
		if (instance->state == SET_RUNNING && instance->probe.set->put_findings &&
		    strcmp(instance->probe.set->name, name) == 0)
			instance->probe.set->put_findings(&instance->probe, out);
}

void probes_raise_privileges(struct probes *probes, bool raised)
{
	capabilities_use(raised ? CAPABILITIES_ALL : probes->capabilities);
}

const char *probes_scope(const struct probes *probes)
{
	return probes->scope;
}

bool probes_are_restarting(const struct probes *probes)
{
	FOREACH_SLOT (slot, probes->sets)
		if (slot->blind_since_ns)
			return true;
	return false;
}

/* The daemon keeps in use only what its sets need. Capabilities belong to a thread, so all must change. */
static void limit_capabilities(struct probes *probes)
{
	probes->capabilities = probes->options.interactive ? CAPABILITIES_ALL : capabilities_of(NULL);
	FOREACH_SLOT (slot, probes->sets)
		probes->capabilities |= capabilities_of(set_of(slot));
	capabilities_use(probes->capabilities);
	worker_renew_threads(probes->worker);
}

/* Whether it was started under the present values of the settings that all sets share. */
static bool is_up_to_date(const struct instance *instance)
{
	const struct probes *probes = instance->owner;

	return instance->ring_cpus == probes->ring_cpus &&
	       !instance->probe.keep_ns == !probes->keep.keep_ns &&
	       strcmp(instance->scope ?: "", probes->scope ?: "") == 0;
}

static bool is_needed(const struct probes *probes, const struct probe_service *service)
{
	FOREACH_SLOT (slot, probes->sets) {
		bool lives = slot->wanted || (slot->current && slot->current->state != SET_FAILED);

		if (lives && set_uses_service(set_of(slot), service))
			return true;
	}
	return false;
}

static void advance_service(struct probes *probes, struct slot *slot)
{
	struct instance *current = slot->current;
	bool needed = is_needed(probes, slot->service);

	if (current)
		jobs_tell_of_stuck_ones(current);
	if (current && !current->users && (!needed || !is_up_to_date(current)))
		instance_stop(slot);
	if (needed && slot->wanted && !slot->current && !slot->leaving)
		instance_start(probes, slot);
}

static bool has_its_services(const struct probes *probes, const struct probe_set *set)
{
	FOREACH_SLOT (slot, probes->services) {
		if (slot->service && set_uses_service(set, slot->service) &&
		    (slot->wanted || (slot->current && slot->current->state == SET_STARTING)))
			return false;
	}
	return true;
}

static void advance_set(struct probes *probes, struct slot *slot)
{
	struct instance *current = slot->current;

	if (current)
		jobs_tell_of_stuck_ones(current);
	if (current && current->state != SET_STARTING && jobs_are_quiet(current))
		current->ready = true;
	if (slot->wanted && !slot->leaving && has_its_services(probes, slot->wanted->set))
		instance_start(probes, slot);
	if (slot->blind_since_ns && !slot->wanted && (!slot->current || slot->current->ready)) {
		slot->blind_ns += monotonic_ns() - slot->blind_since_ns;
		slot->blind_since_ns = 0;
	}
}

static bool is_settled(const struct probes *probes)
{
	FOREACH_SLOT (slot, probes->sets)
		if (slot->wanted || slot->leaving || (slot->current && !slot->current->ready))
			return false;
	FOREACH_SLOT (slot, probes->services)
		if (slot->leaving || (slot->current && slot->current->state == SET_STARTING))
			return false;
	return true;
}

static void settle(struct probes *probes)
{
	probes->applying = false;
	FOREACH_INSTANCE (instance, probes->sets)
		health_export(instance);
	FOREACH_INSTANCE (service, probes->services)
		if (service->state == SET_FAILED && service->slot->service->loss_without)
			log_warning("%s: %s", service->slot->service->loss_without, service->failure);
	/* Loading leaves megabytes of the kernel's type information behind in the heap. */
	malloc_trim(0);
	probes->options.on_settled(probes->options.user);
}

static void advance(void *user)
{
	struct probes *probes = user;

	FOREACH_SLOT (slot, probes->services)
		if (slot->service)
			advance_service(probes, slot);
	FOREACH_SLOT (slot, probes->sets)
		advance_set(probes, slot);
	if (probes->applying && is_settled(probes))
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

static bool may_stay(const struct instance *instance)
{
	return instance && instance->state == SET_RUNNING && is_up_to_date(instance);
}

static void apply_to_set(struct slot *slot, struct set_settings **settings)
{
	enum settings_change change = may_stay(slot->current)
					      ? set_settings_compare(slot->current->settings, *settings)
					      : SETTINGS_NEED_RESTART;

	if (!(*settings)->enabled) {
		instance_stop(slot);
		slot->blind_ns = 0;
	} else if (change == SETTINGS_NEED_RESTART) {
		instance_replace(slot, TAKE_PTR(*settings));
	} else if (change == SETTINGS_LIVE_CHANGE) {
		instance_configure(slot->current, TAKE_PTR(*settings));
	}
}

static void apply_to_service(struct probes *probes, struct slot *slot, struct set_settings *settings)
{
	struct instance *current = slot->current;

	slot->service = (const struct probe_service *)settings->set;
	if (slot->service->name_cgroup)
		probes->names = slot;
	set_settings_free(TAKE_PTR(slot->wanted));
	if (!may_stay(current)) {
		slot->wanted = settings;
		if (current && current->state == SET_FAILED)
			instance_stop(slot);
		return;
	}
	set_settings_free(current->settings);
	current->settings = settings;
	current->probe.settings = settings->own;
	if (slot->service->configure)
		slot->service->configure(&current->probe);
}

static void apply_keep(struct probes *probes, const struct keep_settings *keep)
{
	probes->keep = (struct keep_settings){ 0 };
	for (size_t i = 0; i < SINKS_MAX && probes->options.sinks[i]; i++)
		if (probes->options.sinks[i]->keeps && keep->keep_ns)
			probes->keep = *keep;
	FOREACH_INSTANCE (instance, probes->sets)
		if (may_stay(instance))
			instance_follow_keep(instance);
}

int probes_apply(struct probes *probes, struct probes_settings *settings)
{
	char *scope = *settings->cgroup ? realpath(settings->cgroup, NULL) : NULL;

	if (*settings->cgroup && !scope)
		return -errno;
	free(probes->scope);
	probes->scope = scope;
	probes->ring_cpus = settings->ring_cpus;
	probes->pid_label = settings->pid_label;
	apply_keep(probes, &settings->keep);
	if (probes->options.metrics)
		metrics_forget(probes->options.metrics);

	for (size_t i = 0; i < SETS_MAX && settings->sets[i]; i++)
		apply_to_set(&probes->sets[i], &settings->sets[i]);
	for (size_t i = 0; i < SERVICES_MAX && settings->services[i]; i++)
		apply_to_service(probes, &probes->services[i], TAKE_PTR(settings->services[i]));
	limit_capabilities(probes);
	probes->applying = true;
	worker_announce(probes->worker);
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

int probes_new(struct probes **result, const struct probes_options *options)
{
	struct probes *probes = malloc(sizeof(*probes));
	int r;

	if (!probes)
		return -ENOMEM;
	*probes = (struct probes){
		.options = *options,
		.capabilities = CAPABILITIES_ALL,
		/* Left to itself, libbpf looks in the BTF of modules too, which takes CAP_SYS_ADMIN. */
		.open_options = { .sz = sizeof(probes->open_options), .btf_custom_path = KERNEL_BTF_PATH },
		.syscalls.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	prepare_process();
	r = health_init(probes);
	if (r >= 0)
		r = worker_new(&probes->worker, options->loop, advance, probes);
	if (r >= 0)
		r = drain_start(probes);
	if (r >= 0)
		r = leases_watch(probes);
	if (r < 0) {
		probes_free(probes);
		return r;
	}
	*result = probes;
	return 0;
}

static bool is_empty(const struct probes *probes)
{
	FOREACH_INSTANCE (service, probes->services)
		return false;
	return is_settled(probes);
}

void probes_free(struct probes *probes)
{
	if (!probes)
		return;
	probes->applying = false;
	FOREACH_SLOT (slot, probes->sets) {
		set_settings_free(TAKE_PTR(slot->wanted));
		instance_stop(slot);
	}
	FOREACH_SLOT (slot, probes->services)
		set_settings_free(TAKE_PTR(slot->wanted));
	while (!is_empty(probes))
		worker_wait(probes->worker);
	FOREACH_SLOT (slot, probes->sets)
		if (slot->heirloom)
			slot->free_heirloom(slot->heirloom);
	worker_free(probes->worker);
	sd_event_source_disable_unref(probes->timer);
	sd_event_source_disable_unref(probes->catch_up);
	sd_event_source_disable_unref(probes->lease_signal);
	for (size_t i = 0; i < HEALTH_METRICS; i++)
		metric_free(probes->health[i]);
	free(probes->scope);
	free(probes);
}
