/* The life of one set or service. Each step that may be slow is a job, and its `done` takes the next step. */
#include "probes/core/instance.h"

#include <bpf/btf.h>
#include <errno.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/clock.h"

static struct instance *instance_of_job(struct job *job)
{
	return (struct instance *)((char *)job - offsetof(struct instance, job));
}

static void submit(struct instance *instance, void (*work)(struct job *), void (*done)(struct job *))
{
	instance->job = (struct job){ .work = work, .done = done, .group = (uintptr_t)instance };
	worker_submit(instance->owner->worker, &instance->job);
}

static void on_event(void *user, const void *event, size_t size)
{
	struct instance *instance = user;
	uint64_t unallocated = instance->unallocated;

	if (instance->probe.set->on_event(&instance->probe, event, size))
		instance->events++;
	/* An event is one loss, however many of its series failed. */
	instance->unallocated = MIN(instance->unallocated, unallocated + 1);
}

static void unload(struct job *job)
{
	struct instance *instance = instance_of_job(job);

	if (instance->probe.state)
		instance->probe.set->unload(&instance->probe);
	free(TAKE_PTR(instance->probe.state));
	loader_release(instance);
}

static void load(struct job *job)
{
	struct instance *instance = instance_of_job(job);
	struct probe *probe = &instance->probe;

	/* What a service lacked, the set may lack too, and can then say so in its own terms. */
	instance->error = loader_prepare(instance) ?: instance->error;
	if (instance->error < 0)
		return;
	probe->state = calloc(1, MAX(probe->set->state_size, 1));
	instance->error = probe->state ? probe->set->load(probe) : -ENOMEM;
	btf__free(TAKE_PTR(instance->kernel_btf));
}

static int create_metrics(struct instance *instance)
{
	const struct metric_spec *specs = instance->probe.set->metrics;
	size_t families = 0;

	while (specs && specs[families].name)
		families++;
	instance->probe.metrics = calloc(families + 1, sizeof(*instance->probe.metrics));
	instance->labels = calloc(families + 1, sizeof(*instance->labels));
	if (!instance->probe.metrics || !instance->labels)
		return -ENOMEM;
	for (size_t i = 0; i < families; i++) {
		const struct label_spec *labels = specs[i].labels;
		size_t count = 0;

		instance->probe.metrics[i] = metric_new(instance->owner->options.metrics, &specs[i]);
		if (!instance->probe.metrics[i])
			return -ENOMEM;
		metric_count_failures(instance->probe.metrics[i], &instance->unallocated);
		while (count < METRIC_LABELS_MAX && labels[count].name)
			count++;
		instance->labels[i].first_value =
			count && strcmp(labels[0].name, "unit") == 0 ? WHO_LABEL_COUNT : 0;
		instance->labels[i].values = count - instance->labels[i].first_value;
	}
	return 0;
}

static void free_metrics(struct instance *instance)
{
	for (struct metric **metric = instance->probe.metrics; metric && *metric; metric++)
		metric_free(*metric);
	free(TAKE_PTR(instance->probe.metrics));
	free(TAKE_PTR(instance->labels));
}

static int begin(struct instance *instance)
{
	struct probes *probes = instance->owner;
	struct probe *probe = &instance->probe;
	int r = probe->counting ? create_metrics(instance) : 0;

	if (r == 0)
		r = rings_watch(&instance->rings, probes->options.loop, drain_on_wake, probes);
	instance->started = r == 0;
	if (r == 0 && probe->set->start)
		r = probe->set->start(probe);
	if (r < 0)
		return r;
	/* Services go first, since sets rely on their events: see rings_drain(). */
	if (instance->slot->service)
		DL_PREPEND(probes->draining, &instance->rings);
	else
		DL_APPEND(probes->draining, &instance->rings);
	instance->sample.time_ns = monotonic_ns();
	instance->state = SET_RUNNING;
	return 0;
}

bool set_uses_service(const struct probe_set *set, const struct probe_service *service)
{
	for (const struct probe_service *const *used = set->services; used && *used; used++)
		if (*used == service)
			return true;
	return service->for_all;
}

static void hold_services(struct instance *instance)
{
	for (size_t i = 0; i < SERVICES_MAX; i++) {
		const struct slot *slot = &instance->owner->services[i];
		struct instance *service = slot->current;

		if (!slot->service || !set_uses_service(instance->probe.set, slot->service))
			continue;
		if (service && service->state == SET_RUNNING) {
			service->users++;
			health_read_losses(service);
			instance->services[i].instance = service;
			memcpy(instance->services[i].lost_before, service->lost, sizeof(service->lost));
		} else if (!slot->service->loss_without) {
			instance->error = probe_fail(&instance->probe, service ? service->error : ENOMEM,
						     "%s: %s", slot->service->set.name,
						     service ? service->failure : "out of memory");
		}
	}
}

static void release_services(struct instance *instance)
{
	for (size_t i = 0; i < SERVICES_MAX; i++)
		if (instance->services[i].instance)
			TAKE_PTR(instance->services[i].instance)->users--;
}

void probe_set_stands_alone(struct probe *probe, bool alone)
{
	instance_of(probe)->rings.stands_alone = alone;
}

struct probe *probe_service(const struct probe *probe, const struct probe_service *service)
{
	for (size_t i = 0; i < SERVICES_MAX; i++) {
		struct instance *held = instance_of(probe)->services[i].instance;

		if (held && held->probe.set == &service->set)
			return &held->probe;
	}
	abort();
}

static void on_unloaded(struct job *job)
{
	struct instance *instance = instance_of_job(job);

	if (!instance->stopping) {
		instance->state = SET_FAILED;
		return;
	}
	instance->slot->leaving = NULL;
	set_settings_free(instance->settings);
	free(instance->scope);
	free(instance);
}

/* Runs after the set's last job, since its jobs are done in order. */
static void on_quiet(struct job *job)
{
	struct instance *instance = instance_of_job(job);
	struct probe *probe = &instance->probe;

	if (instance->state == SET_RUNNING)
		DL_DELETE(instance->owner->draining, &instance->rings);
	if (instance->started && probe->set->stop)
		probe->set->stop(probe);
	instance->started = false;
	rings_unwatch(&instance->rings);
	free_metrics(instance);
	while (instance->target_count)
		probe_remove_target(probe, instance->targets[0].name);
	release_services(instance);
	submit(instance, unload, on_unloaded);
}

static void wind_down(struct instance *instance)
{
	jobs_abandon_file_jobs(instance);
	submit(instance, NULL, on_quiet);
}

static void on_loaded(struct job *job)
{
	struct instance *instance = instance_of_job(job);

	if (instance->error >= 0 && !instance->stopping)
		instance->error = begin(instance);
	if (instance->error < 0 && !*instance->failure)
		probe_fail(&instance->probe, instance->error, "cannot start: %s", strerror(-instance->error));
	if (instance->state != SET_RUNNING)
		wind_down(instance);
}

/* What the sets capture follows from what the sinks ask for. */
static void take_wishes(struct probe *probe, const struct probes_options *options)
{
	struct sink *const *sinks = options->sinks;
	struct record_wish *wish = &probe->wish;

	for (size_t i = 0; i < SINKS_MAX && sinks[i]; i++) {
		if (sinks[i]->keeps && !probe->keep_ns)
			continue;
		wish->slowest |= sinks[i]->wish.slowest;
		wish->all |= sinks[i]->wish.all;
		wish->failed |= sinks[i]->wish.failed;
		if (sinks[i]->wish.slower_ns)
			wish->slower_ns = MIN(wish->slower_ns ?: UINT64_MAX, sinks[i]->wish.slower_ns);
	}
	probe->recording = wish->all;
	/* The kernel may leave an event out only if one sink is all that could want it. */
	if (!probe->counting && sinks[0] && !sinks[1] && sinks[0]->filter)
		probe->filter = sinks[0]->filter->task;
}

void instance_follow_keep(struct instance *instance)
{
	const struct keep_settings *keep = &instance->owner->keep;

	instance->probe.keep_ns = keep->keep_ns;
	instance->probe.slow_ns = keep->slower_ns;
	instance->probe.summary_bytes = keep_summary_bytes(keep);
}

void **probe_heirloom(struct probe *probe)
{
	struct slot *slot = instance_of(probe)->slot;

	slot->free_heirloom = probe->set->free_heirloom;
	return &slot->heirloom;
}

void instance_start(struct probes *probes, struct slot *slot)
{
	struct set_settings *settings = TAKE_PTR(slot->wanted);
	struct instance *instance = calloc(1, sizeof(*instance));

	/* No set may run without the scope that it was meant to have. */
	if (!instance || (probes->scope && !(instance->scope = strdup(probes->scope)))) {
		log_error("%s: cannot start: out of memory", settings->set->name);
		set_settings_free(settings);
		free(instance);
		return;
	}
	instance->probe = (struct probe){
		.set = settings->set,
		.settings = settings->own,
		.scope = instance->scope,
		.counting = probes->options.metrics,
		.interactive = probes->options.interactive,
		.filter.uid = NO_UID,
	};
	instance->owner = probes;
	instance_follow_keep(instance);
	take_wishes(&instance->probe, &probes->options);
	instance->slot = slot;
	instance->settings = settings;
	instance->ring_cpus = probes->ring_cpus;
	instance->state = SET_STARTING;
	instance->losses_fd = instance->dials_fd = instance->scope_fd = -1;
	instance->rings.on_event = on_event;
	instance->rings.user = instance;
	instance->rings.stands_alone = settings->set->stands_alone;
	pthread_mutex_init(&instance->programs_lock, NULL);
	if (!slot->service)
		hold_services(instance);
	slot->current = instance;
	submit(instance, load, on_loaded);
}

void instance_stop(struct slot *slot)
{
	struct instance *instance = TAKE_PTR(slot->current);

	if (!instance)
		return;
	slot->leaving = instance;
	instance->stopping = true;
	health_forget(instance);
	/* One that is starting has a job under way, and will notice. */
	if (instance->state != SET_STARTING)
		wind_down(instance);
}

void instance_replace(struct slot *slot, struct set_settings *settings)
{
	if (slot->current && slot->current->state == SET_RUNNING)
		slot->blind_since_ns = monotonic_ns();
	instance_stop(slot);
	slot->wanted = settings;
}

static void configure(struct probe *probe, void *job)
{
	struct instance *instance = instance_of(probe);
	struct set_settings *old = instance->settings, *settings = job;

	if (instance->stopping) {
		set_settings_free(settings);
		return;
	}
	probe->settings = settings->own;
	if (probe->set->configure(probe, old->own)) {
		instance->settings = settings;
		set_settings_free(old);
	} else {
		probe->settings = old->own;
		instance_replace(instance->slot, settings);
	}
}

void instance_configure(struct instance *instance, struct set_settings *settings)
{
	instance->ready = false;
	if (probe_run_job(&instance->probe, NULL, configure, settings) < 0)
		instance_replace(instance->slot, settings);
}

void probe_log(const struct probe *probe, int priority, const char *format, ...)
{
	const struct probes_options *options = &instance_of(probe)->owner->options;
	_cleanup_buffer_ struct buffer message = { 0 };
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(&message, format, arguments);
	va_end(arguments);
	if (message.failed)
		log_message(priority, "%s: " LOG_NO_MEMORY, probe->set->name);
	else if (options->on_log && priority != LOG_DEBUG)
		options->on_log(options->user, probe->set, priority, buffer_string(&message));
	else if (!options->interactive || priority <= LOG_WARNING || log_debugging())
		log_message(priority, "%s: %s", probe->set->name, buffer_string(&message));
}
