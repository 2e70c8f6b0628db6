/* The containers that cgroups belong to: has their names read in file jobs, keeps them, and exports them. */
#pragma once

#include "base/table.h"
#include "probes/names/runtimes.h"
#include "probes/probe_set.h"

#define CONTAINER_SERIES_MAX 2000

extern const struct metric_spec containers_metrics[];

/* Rootless containers have a job of their own, so that a hung home directory delays no others. */
enum {
	LANE_SYSTEM,
	LANE_USERS,
	LANES
};

/* Starts as zeros. It has no limit of its own: each container is held by a cgroup, and those have one. */
struct containers {
	struct probe *probe;
	const struct runtime_places *places;
	struct table table;
	bool reading[LANES];
	bool has_new; /* some container may be due at once */
	bool changed; /* since the series were made */
	uint64_t warned_ns;
};

struct container;

/* `places` lasts until the next call. Every running container is read again. */
void containers_configure(struct containers *containers, struct probe *probe,
			  const struct runtime_places *places);
void containers_clear(struct containers *containers);

/* For a new cgroup. NULL if it is in no container, which the other calls accept. */
struct container *containers_hold(struct containers *containers, const struct cgroup_name_text *name);
/* That cgroup was removed, and some time later is forgotten. */
void containers_note_removal(struct containers *containers, struct container *container);
void containers_release(struct containers *containers, struct container *container);

/* Main thread. Reads those that have just started. `sonde trace` waits for that, so its filters miss nothing.
 */
void containers_read_new(struct containers *containers);
/* Main thread, about once a second. Also reads those that are due again, and renews the series. */
void containers_update(struct containers *containers);

/* Fills in `container`, `pod` and `namespace`, until control returns to the event loop. */
void container_lend_names(const struct container *container, struct cgroup_name *name);
