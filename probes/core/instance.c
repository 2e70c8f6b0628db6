/* The life of one set. Each step that may be slow is a job, and its `done` takes the next step. */
#include "probes/core/instance.h"

#include <bpf/btf.h>
#include <errno.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/clock.h"

#define JOBS_MAX 1024

struct set_job {
	struct job job;
	struct probe *probe;
	void (*work)(struct probe *probe, void *job);
	void (*done)(struct probe *probe, void *job);
	void *argument;
};

static struct instance *instance_of_job(struct job *job)
{
	return (struct instance *)((char *)job - offsetof(struct instance, job));
}

static void submit(struct instance *instance, void (*work)(struct job *), void (*done)(struct job *))
{
	instance->job = (struct job){ .work = work, .done = done };
	worker_submit(instance->owner->worker, &instance->job);
}

static void on_event(void *user, const void *event, size_t size)
{
	struct instance *instance = user;

	instance->events += instance->probe.set->on_event(&instance->probe, event, size);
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

	instance->error = loader_prepare(instance);
	if (instance->error < 0)
		return;
	probe->state = calloc(1, MAX(probe->set->state_size, 1));
	instance->error = probe->state ? probe->set->load(probe) : -ENOMEM;
	btf__free(TAKE_PTR(instance->owner->kernel_btf));
}

static int create_metrics(struct instance *instance)
{
	const struct metric_spec *specs = instance->probe.set->metrics;
	struct metrics *store = instance->owner->options.metrics;

	for (size_t i = 0; store && specs && specs[i].name; i++) {
		const struct label_spec *labels = specs[i].labels;
		size_t count = 0;

		instance->probe.metrics[i] = metric_new(store, &specs[i]);
		if (!instance->probe.metrics[i])
			return -ENOMEM;
		while (count < METRIC_LABELS_MAX && labels[count].name)
			count++;
		instance->labels[i].first_value =
			count && strcmp(labels[0].name, "unit") == 0 ? WHO_LABEL_COUNT : 0;
		instance->labels[i].values = count - instance->labels[i].first_value;
	}
	return 0;
}

static int begin(struct instance *instance)
{
	struct probes *probes = instance->owner;
	struct probe *probe = &instance->probe;
	int r = create_metrics(instance);

	if (r == 0)
		r = rings_watch(&instance->rings, probes->options.loop, probes_on_wake, probes);
	if (r == 0 && probe->set->start)
		r = probe->set->start(probe);
	if (r < 0)
		return r;
	/* The names of cgroups go first: see rings_drain(). */
	if (instance == probes->cgroups)
		DL_PREPEND(probes->draining, &instance->rings);
	else
		DL_APPEND(probes->draining, &instance->rings);
	instance->sample.time_ns = monotonic_ns();
	instance->state = SET_RUNNING;
	return 0;
}

static void on_unloaded(struct job *job)
{
	struct instance *instance = instance_of_job(job);

	if (!instance->stopping) {
		instance->state = SET_FAILED;
		return;
	}
	set_settings_free(instance->settings);
	free(instance);
}

/* Runs after the set's last job, since jobs are done in order. */
static void on_quiet(struct job *job)
{
	struct instance *instance = instance_of_job(job);
	struct probe *probe = &instance->probe;

	if (instance->state == SET_RUNNING) {
		DL_DELETE(instance->owner->draining, &instance->rings);
		if (probe->set->stop)
			probe->set->stop(probe);
	}
	rings_unwatch(&instance->rings);
	for (size_t i = 0; i < PROBE_METRICS_MAX; i++)
		metric_free(TAKE_PTR(probe->metrics[i]));
	while (instance->target_count)
		probe_remove_target(probe, instance->targets[0].name);
	submit(instance, unload, on_unloaded);
}

static void on_loaded(struct job *job)
{
	struct instance *instance = instance_of_job(job);

	if (instance->error >= 0 && !instance->stopping)
		instance->error = begin(instance);
	if (instance->error < 0 && !*instance->failure)
		probe_fail(&instance->probe, instance->error, "cannot start: %s", strerror(-instance->error));
	if (instance->state != SET_RUNNING)
		submit(instance, NULL, on_quiet);
}

struct instance *instance_start(struct probes *probes, struct set_settings *settings)
{
	struct instance *instance = calloc(1, sizeof(*instance));
	const struct tracer *tracer = probes->options.tracer;

	if (!instance) {
		log_error("%s: cannot start: out of memory", settings->set->name);
		set_settings_free(settings);
		return NULL;
	}
	instance->probe = (struct probe){
		.set = settings->set,
		.settings = settings->own,
		.scope = probes->scope,
		.tracing = tracer,
		.filter = tracer ? tracer->options->filter : (struct task_filter){ .uid = NO_UID },
		.has_pattern = tracer && tracer->options->pattern,
		.join = probes->join,
	};
	instance->owner = probes;
	instance->settings = settings;
	instance->state = SET_STARTING;
	instance->losses_fd = -1;
	instance->rings.on_event = on_event;
	instance->rings.user = instance;
	pthread_mutex_init(&instance->programs_lock, NULL);
	submit(instance, load, on_loaded);
	return instance;
}

void instance_stop(struct instance **slot)
{
	struct instance *instance = TAKE_PTR(*slot);

	if (!instance)
		return;
	instance->stopping = true;
	health_forget(instance);
	/* One that is starting has a job under way, and will notice. */
	if (instance->state != SET_STARTING)
		submit(instance, NULL, on_quiet);
}

static void run_set_job(struct job *job)
{
	struct set_job *set_job = (struct set_job *)job;

	set_job->work(set_job->probe, set_job->argument);
}

static void finish_set_job(struct job *job)
{
	struct set_job *set_job = (struct set_job *)job;

	if (set_job->done)
		set_job->done(set_job->probe, set_job->argument);
	free(set_job);
}

int probe_run_job(struct probe *probe, void (*work)(struct probe *probe, void *job),
		  void (*done)(struct probe *probe, void *job), void *job)
{
	struct instance *instance = instance_of(probe);
	struct set_job *set_job;

	if (instance->stopping || instance->error < 0)
		return -ESHUTDOWN;
	if (worker_load(instance->owner->worker) >= JOBS_MAX)
		return -ENOBUFS;
	set_job = malloc(sizeof(*set_job));
	if (!set_job)
		return -ENOMEM;
	*set_job = (struct set_job){ { run_set_job, finish_set_job }, probe, work, done, job };
	worker_submit(instance->owner->worker, &set_job->job);
	return 0;
}

void probe_log(const struct probe *probe, int priority, const char *format, ...)
{
	const struct probes_options *options = &instance_of(probe)->owner->options;
	_cleanup_buffer_ struct buffer message = { 0 };
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(&message, format, arguments);
	va_end(arguments);
	if (options->on_log && priority != LOG_DEBUG)
		options->on_log(options->user, probe->set, priority, buffer_string(&message));
	else if (!options->tracer || priority <= LOG_WARNING || log_debugging())
		log_message(priority, "%s: %s", probe->set->name, buffer_string(&message));
}
