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

/* A set, from when it is asked to start until it has stopped. One that fails stays, to say why. */
struct instance {
	struct probe probe; /* first, so that either leads to the other */
	struct probes *owner;
	struct set_settings *settings;
	enum set_state state;
	bool stopping;
	struct job job; /* loads, then unloads */
	int error;
	char failure[1024];

	struct rings rings;
	int losses_fd;
	uint64_t events;
	uint64_t lost_in_user[LOSS_REASONS];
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

	struct {
		size_t first_value; /* past the WHO labels, if it has them */
		size_t values;
	} labels[PROBE_METRICS_MAX];
};

enum {
	HEALTH_UP,
	HEALTH_EVENTS,
	HEALTH_TARGETS,
	HEALTH_LOST,
	HEALTH_METRICS
};

struct probes {
	struct probes_options options;
	struct worker *worker;
	struct join *join;
	struct metric *health[HEALTH_METRICS];
	sd_event_source *timer, *catch_up;
	uint64_t ticked_ns;

	struct instance *cgroups;
	struct instance *instances[SET_COUNT];
	struct rings *draining;

	/* What probes_apply() asked for and is still to do. */
	enum {
		PHASE_SETTLED,
		PHASE_STOPPING,
		PHASE_STARTING
	} phase;
	struct set_settings *wanted[SET_COUNT];
	char *wanted_scope;
	struct job privileges_job;
	uint64_t capabilities;

	char *scope; /* NULL for none */
	uint64_t scope_id;
	uint64_t ring_cpus;
	bool join_allowed;
	bool pid_label;

	/* Made by the helper thread when the first set loads. */
	struct bpf_object_open_opts open_options;
	struct btf *kernel_btf;
	struct syscalls syscalls;
	int scope_fd, contexts_fd, join_fd;
};

static inline struct instance *instance_of(const struct probe *probe)
{
	return (struct instance *)probe;
}

/* instance.c: the life of one set. */
struct instance *instance_start(struct probes *probes, struct set_settings *settings);
/* `*slot` is NULL from now on, and the instance is freed once the helper thread is idle. */
void instance_stop(struct instance **slot);

/* loader.c, on the helper thread. */
int loader_prepare(struct instance *instance);
void loader_release(struct instance *instance);
int loader_set_scope(struct probes *probes);

/* health.c: what sonde says about its sets. */
int health_init(struct probes *probes);
void health_read_losses(struct instance *instance);
void health_export(struct instance *instance);
void health_sample(struct instance *instance, uint64_t now_ns);
void health_forget(struct instance *instance);

/* probes.c */
int probes_on_wake(sd_event_source *source, int fd, uint32_t events, void *user);
