/*
 * A service is what several sets share: socket capture, activities, the names of cgroups. It lives as a set
 * does, with a ring and BPF programs of its own. It starts before the first set that lists it in `services`,
 * and stops after the last.
 */
#pragma once

#include "probes/probe_set.h"

#define SERVICES_MAX 8
#define SERVICE_MAPS_MAX 12

struct probe_service {
	struct probe_set set;

	/* The rest is optional. */
	const char *section; /* that holds its settings */
	bool for_all;	     /* every set uses it, without listing it */
	/* What the user loses if it cannot start. If this is NULL, the sets that use it fail too. */
	const char *loss_without;
	bool shares_losses; /* its losses count as those of each set that uses it */
	/* Only its `map_full` does, and from its own start: what it had no room for, later sets lack too. */
	bool shares_map_full;

	/* A reload has replaced `probe->settings`. */
	void (*configure)(struct probe *probe);
	/* The scope's directory was removed and made again. */
	void (*on_new_scope)(struct probe *probe);
	/* For the one service that names cgroups. NULL if the id is not known. */
	const struct cgroup_name *(*name_cgroup)(struct probe *probe, uint64_t id);
	/* For that service too: calls `visit` with each name that it holds. */
	void (*visit_names)(struct probe *probe, void (*visit)(void *user, const struct cgroup_name *name),
			    void *user);
};

/* From the service's `load`: the objects that its sets load get this map in place of theirs of that name. */
int service_lend_map(struct probe *service, const struct bpf_map *map);

/* Drops the short cuts from events to series, for when a cgroup's id may have another name than it had. */
void service_forget_series(struct probe *service);
