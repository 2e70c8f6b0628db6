/* Runs the probe sets: starts and stops them to match the settings, drains their events, and reports on them.
 */
#pragma once

#include <systemd/sd-event.h>

#include "probes/core/service.h"
#include "probes/core/set_settings.h"
#include "probes/core/sink.h"

/* Of [events]. */
struct keep_settings {
	uint64_t keep_ns, memory, slower_ns;
};

/* A part of `memory` is for the sets' own summaries. */
static inline uint64_t keep_summary_bytes(const struct keep_settings *settings)
{
	return settings->memory / 4;
}

struct probes_settings {
	struct keep_settings keep;
	char *cgroup;
	uint64_t ring_cpus;
	bool pid_label;
	/* Each list ends at its first NULL, and has the same order every time. */
	struct set_settings *sets[SETS_MAX];
	struct set_settings *services[SERVICES_MAX];
};

struct probes_options {
	sd_event *loop;
	struct metrics *metrics;       /* to count events in, or NULL */
	struct sink *sinks[SINKS_MAX]; /* to offer records to; ends at its first NULL */
	bool interactive;	       /* someone is watching: drain often, and log little */
	/* Takes what the sets log in place of the log, from any thread. Failures to start are not among
	 * it. */
	void (*on_log)(void *user, const struct probe_set *set, int priority, const char *message);
	/* After probes_apply(): every enabled set has attached to what was already running, or has failed. */
	void (*on_settled)(void *user);
	/* After each drain. */
	void (*on_drained)(void *user);
	void *user;
};

struct target {
	char *name, *text;
	bool attached;
};

enum set_state {
	SET_DISABLED,
	SET_STARTING,
	SET_RUNNING,
	SET_FAILED
};

/* Good until control returns to the event loop. */
struct set_status {
	enum set_state state;
	const char *failure;
	const char *hooks; /* which kind it has chosen, or NULL */
	const struct target *targets;
	size_t target_count;
	struct metric *const *metrics; /* ends in NULL; NULL unless it is counting */
	uint64_t events;
	uint64_t lost[LOSS_REASONS];
	double event_rate, loss_rate; /* a second, lately */
};

extern const char *const loss_reason_names[LOSS_REASONS];

struct probes;

int probes_new(struct probes **result, const struct probes_options *options);

/* Stops every set and waits for that. */
void probes_free(struct probes *probes);

/* Whether `cgroup` can be a scope; "" can. */
int probes_check_scope(const char *cgroup, struct buffer *error);

/*
 * Starts, stops and restarts sets, in the background, until they match `settings`. A running set stays if its
 * scope is the same, and only settings that are marked `live` differ. It takes the settings of sets and
 * services. Wait for `on_settled` before the next call.
 */
int probes_apply(struct probes *probes, struct probes_settings *settings);

/* Whether some set was stopped to take new settings, and has neither attached again nor failed. */
bool probes_are_restarting(const struct probes *probes);

/* Takes in every event that has finished, and brings the counts of losses up to date. */
void probes_collect(struct probes *probes);

void probes_status(const struct probes *probes, size_t set, struct set_status *status);

/* The cgroup directory that limits every set, or NULL. */
const char *probes_scope(const struct probes *probes);

/* Calls `visit` with the name of each cgroup in the scope. */
void probes_visit_names(struct probes *probes, void (*visit)(void *user, const struct cgroup_name *name),
			void *user);

/* Gives all that is in progress to the sink's `take`. */
void probes_list_running(struct probes *probes, struct sink *sink);

/* Calls the `put_findings` of the set with this name, if it runs and has one. */
void probes_put_findings(struct probes *probes, const char *name, struct buffer *out);

/* Calls the `answer` of the set with this name. If that cannot be done, `reply` says why. */
int probes_ask(struct probes *probes, const char *name, char *question, struct buffer *reply);

/* Has the sets that have a view of their own draw it. */
void probes_draw(struct probes *probes, struct buffer *out);
bool probes_have_view(const struct probes *probes);

/* Puts all permitted capabilities in use on the main thread, for a moment, or returns to those of the sets.
 */
void probes_raise_privileges(struct probes *probes, bool raised);
