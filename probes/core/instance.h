/* The inside of probes.h and probe_set.h, for the files that implement them. */
#pragma once

#include <pthread.h>

#include "probes/core/probes.h"
#include "probes/core/rings.h"
#include "probes/core/syscalls.h"
#include "probes/core/worker.h"

#define KERNEL_BTF_PATH "/sys/kernel/btf/vmlinux"
#define INSTANCE_PROGRAMS_MAX 512

/* A loaded program whose skipped runs count as the set's. */
struct program {
	const void *object;
	int fd;
	uint64_t skipped_before;
};

/* A set or service, from when it is asked to start until it has stopped. One that fails stays, to say why. */
struct instance {
	struct probe probe; /* first, so that either leads to the other */
	struct probes *owner;
	struct slot *slot;
	struct set_settings *settings;
	enum set_state state;
	bool started; /* its `start` has been called, and its `stop` not yet */
	bool ready;   /* its first jobs are done */
	bool stopping;
	struct job job; /* loads, then unloads */
	struct set_job *jobs;
	size_t job_count;
	int error;
	char failure[1024];
	struct btf *kernel_btf; /* while it loads */

	char *scope;
	int scope_fd;
	uint64_t scope_id;
	uint64_t ring_cpus;

	/* The services that it holds, by their slot, and what each had lost by then. */
	struct {
		struct instance *instance;
		uint64_t lost_before[LOSS_REASONS];
	} services[SERVICES_MAX];
	/* Of a service. */
	size_t users;
	const struct bpf_map *lent[SERVICE_MAPS_MAX];

	struct rings rings;
	bool rings_are_due; /* it has only its first, small ring */
	int losses_fd, dials_fd;
	uint64_t events;
	uint64_t lost_in_user[LOSS_REASONS];
	uint64_t unallocated;	     /* events for whose series there was no memory */
	uint64_t lost[LOSS_REASONS]; /* in all, when last read */
	struct {
		uint64_t time_ns, events, lost;
		double event_rate, loss_rate;
		uint64_t warned_ns, warned_lost;
	} sample;

	pthread_mutex_t programs_lock;
	struct program programs[INSTANCE_PROGRAMS_MAX];
	size_t program_count;
	uint64_t skipped_by_forgotten;

	struct target targets[PROBE_TARGETS_MAX];
	size_t target_count;
	const char *hooks;

	struct {
		size_t first_value; /* past the WHO labels, if it has them */
		size_t values;
	} * labels; /* for each metric */
};

/* The place of one set or service. Its next instance starts once the last has left the kernel. */
struct slot {
	const struct probe_service *service; /* NULL for a set */
	struct set_settings *wanted;
	struct instance *current, *leaving;
	uint64_t blind_since_ns; /* while a set restarts, or else 0 */
	uint64_t blind_ns;	 /* of its earlier restarts */
	void *heirloom;
	void (*free_heirloom)(void *heirloom);
};

enum {
	HEALTH_UP,
	HEALTH_EVENTS,
	HEALTH_TARGETS,
	HEALTH_LOST,
	HEALTH_BLIND,
	HEALTH_METRICS
};

struct probes {
	struct probes_options options;
	struct worker *worker;
	struct metric *health[HEALTH_METRICS];
	sd_event_source *timer, *catch_up, *lease_signal;
	uint64_t ticked_ns;

	struct slot sets[SETS_MAX], services[SERVICES_MAX];
	const struct slot *names; /* the service that names cgroups */
	struct rings *draining;
	struct sink *listing; /* during probes_list_running() */
	bool applying;	      /* `on_settled` is due */
	uint64_t capabilities;

	char *scope; /* NULL for none */
	uint64_t ring_cpus;
	bool pid_label;
	struct keep_settings keep; /* zeros unless records are kept */

	struct bpf_object_open_opts open_options;
	struct syscalls syscalls;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names to declare */
#define FOREACH_SLOT(each, slots)                                                                            \
	for (__typeof__(&(slots)[0]) each = (slots); each < (slots) + ELEMENTSOF(slots); each++)
#define FOREACH_INSTANCE(each, slots)                                                                        \
	FOREACH_SLOT (slot_, slots)                                                                          \
		for (struct instance *each = slot_->current; each; (each) = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct instance *instance_of(const struct probe *probe)
{
	return (struct instance *)probe;
}

/* The set that runs there, or is to; NULL if none. */
static inline const struct probe_set *set_of(const struct slot *slot)
{
	return slot->wanted ? slot->wanted->set : slot->current ? slot->current->probe.set : NULL;
}

/* instance.c: the life of one set or service. */
bool set_uses_service(const struct probe_set *set, const struct probe_service *service);
/* Gives it the present limits on kept records. */
void instance_follow_keep(struct instance *instance);
/* Takes the slot's `wanted`, and makes its `current`. */
void instance_start(struct probes *probes, struct slot *slot);
/* Moves the slot's `current`, if any, to `leaving`, which is NULL again once that is freed. */
void instance_stop(struct slot *slot);
/* Stops the slot's `current`, if any, and has another start with `settings`, which it takes. */
void instance_replace(struct slot *slot, struct set_settings *settings);
/* Gives a running set `settings`, which it takes, between two of its jobs. If it will not have them, it
 * restarts. */
void instance_configure(struct instance *instance, struct set_settings *settings);

/* jobs.c */
void jobs_abandon_file_jobs(struct instance *instance);
void jobs_tell_of_stuck_ones(struct instance *instance);
/* Whether it has no jobs, or only stuck ones. */
bool jobs_are_quiet(const struct instance *instance);

/* loader.c. The first two are for a helper thread. */
int loader_prepare(struct instance *instance);
void loader_release(struct instance *instance);
/* Runs of its programs, and of the shared ones that it has hooked, that the kernel has skipped. */
uint64_t loader_skipped(struct instance *instance);
int loader_set_scope(struct instance *instance);
void loader_set_floor(struct instance *instance, uint64_t floor_ns);

/* hooks.c. It has called probe_fail() if the environment asks for hooks that there are not. */
int hooks_check(struct probe *probe);

/* health.c: what sonde says about its sets. */
int health_init(struct probes *probes);
void health_read_losses(struct instance *instance);
void health_export(struct instance *instance);
void health_sample(struct instance *instance, uint64_t now_ns);
void health_export_blindness(struct probes *probes, const struct slot *slot);
void health_forget(struct instance *instance);

/* leases.c */
int leases_watch(struct probes *probes);

/* drain.c: taking events in, and the timers. */
int drain_start(struct probes *probes);
int drain_on_wake(sd_event_source *source, int fd, uint32_t events, void *user);
