#include "probes/names/containers.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "exporters/series_hash.h"
#include "probes/core/capabilities.h"

#define QUERIES_MAX 1024 /* in one job */
/* A container with no name is tried again after 1 s, 2 s and so on up to this. One with a name may be
 * renamed. */
#define REREAD_NS (300 * NS_PER_S)
#define WARN_EVERY_NS (60 * NS_PER_S)
#define NEVER UINT64_MAX

struct container {
	struct table_entry entry;
	struct runtime_query known; /* its `id` is "" if the cgroup's path has the name */
	size_t cgroups, live_cgroups;
	uint64_t due_ns, delay_ns;
	bool warned;
	char short_id[];
};

struct reading {
	struct containers *containers;
	size_t lane, count;
	struct runtime_places places;
	struct runtime_query queries[];
};

const struct metric_spec containers_metrics[] = {
	{ "sonde_container_info",
	  METRIC_GAUGE,
	  "Always 1. The names of a container, to join on container_id.",
	  { UNBOUNDED_LABEL("container_id"), UNBOUNDED_LABEL("container"), UNBOUNDED_LABEL("image"),
	    UNBOUNDED_LABEL("pod_uid"), UNBOUNDED_LABEL("pod"), UNBOUNDED_LABEL("namespace") },
	  .pinned = true },
	{ 0 },
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is a name to declare */
#define FOREACH_CONTAINER(each, containers)                                                                  \
	for (struct container *each = table_oldest(&(containers)->table); each; each = table_newer(each))
/* NOLINTEND(bugprone-macro-parentheses) */

static struct table_key key_of(const char *short_id, size_t length)
{
	struct series_hash hash = series_hash_of(short_id, length);

	return TABLE_KEY(hash.low, hash.high);
}

static void free_names(void *user _unused_, void *entry, enum table_exit why _unused_)
{
	runtime_query_clear(&((struct container *)entry)->known);
}

static void read_soon(struct containers *containers, struct container *container)
{
	container->due_ns = *container->known.id ? 0 : NEVER;
	container->delay_ns = NS_PER_S;
	containers->has_new = true;
}

void containers_configure(struct containers *containers, struct probe *probe,
			  const struct runtime_places *places)
{
	containers->probe = probe;
	containers->places = places;
	containers->table.max_entries = SIZE_MAX;
	containers->table.on_exit = free_names;
	FOREACH_CONTAINER (container, containers)
		if (container->live_cgroups)
			read_soon(containers, container);
}

void containers_clear(struct containers *containers)
{
	table_clear(&containers->table);
}

struct container *containers_hold(struct containers *containers, const struct cgroup_name_text *name)
{
	size_t length = strlen(name->container_id);
	struct table_key key = key_of(name->container_id, length);
	struct container *container = table_use(&containers->table, key);

	if (!container) {
		container =
			length ? table_add(&containers->table, key, sizeof(*container), length + 1) : NULL;
		if (!container)
			return NULL;
		memcpy(container->short_id, name->container_id, length);
		memcpy(container->known.id, name->full_id, sizeof(name->full_id));
		memcpy(container->known.pod_uid, name->pod_uid, sizeof(name->pod_uid));
		container->known.user = name->user;
		if (!*name->full_id)
			container->known.names[NAME_CONTAINER] = strdup(name->container_id);
	}
	container->cgroups++;
	if (container->live_cgroups++ == 0) {
		read_soon(containers, container);
		containers->changed = true;
	}
	return container;
}

void containers_note_removal(struct containers *containers, struct container *container)
{
	if (container && --container->live_cgroups == 0) {
		table_use(&containers->table, container->entry.key);
		containers->changed = true;
	}
}

void containers_release(struct containers *containers, struct container *container)
{
	if (container && --container->cgroups == 0) {
		table_remove(&containers->table, container);
		containers->changed = true;
	}
}

void container_lend_names(const struct container *container, struct cgroup_name *name)
{
	static const struct runtime_query nothing;
	char *const *names = container ? container->known.names : nothing.names;

	name->container = names[NAME_CONTAINER] ?: "";
	name->pod = names[NAME_POD] ?: "";
	name->namespace = names[NAME_NAMESPACE] ?: "";
}

static bool has_name(const struct container *container)
{
	return container->known.names[NAME_CONTAINER] || container->known.names[NAME_POD];
}

/* At the cap, those that exited first give way. */
static void export(struct containers *containers)
{
	struct metric *metric = containers->probe->counting ? containers->probe->metrics[0] : NULL;
	size_t named = 0;

	if (!metric || !containers->changed)
		return;
	containers->changed = false;
	metric_clear(metric);
	metric_set_limit(metric, CONTAINER_SERIES_MAX);
	FOREACH_CONTAINER (container, containers)
		named += has_name(container);
	FOREACH_CONTAINER (container, containers) {
		char *const *names = container->known.names;

		if (has_name(container) && named > CONTAINER_SERIES_MAX && !container->live_cgroups)
			named--;
		else if (has_name(container))
			series_set(
				metric_series(metric,
					      (const char *[]){ container->short_id, names[NAME_CONTAINER],
								names[NAME_IMAGE], container->known.pod_uid,
								names[NAME_POD], names[NAME_NAMESPACE] }),
				1);
	}
}

/* A name is replaced but never lost, since the files may go before the cgroup does. */
static void learn(struct containers *containers, struct runtime_query *query)
{
	struct container *container =
		table_find(&containers->table, key_of(query->id, CONTAINER_SHORT_DIGITS));
	uint64_t now_ns = monotonic_ns();

	if (!container)
		return;
	for (size_t i = 0; i < NAMES; i++) {
		char **name = &container->known.names[i];

		if (!query->names[i] || (*name && strcmp(*name, query->names[i]) == 0))
			continue;
		free(*name);
		*name = TAKE_PTR(query->names[i]);
		containers->changed = true;
	}
	if (container->known.names[NAME_CONTAINER]) {
		if (container->due_ns)
			container->due_ns = now_ns + REREAD_NS;
	} else if (query->problem && !container->warned &&
		   (!containers->warned_ns || now_ns > containers->warned_ns + WARN_EVERY_NS)) {
		probe_log(containers->probe, LOG_WARNING, "the container %s has no name: cannot read %s",
			  container->short_id, query->problem);
		container->warned = true;
		containers->warned_ns = now_ns;
	}
}

/* The runtimes' files are root's alone. Only this thread gets to pass that, and only while it reads them. */
static void read_files(void *job)
{
	uint64_t capabilities = capabilities_in_use();
	struct reading *reading = job;

	capabilities_use(capabilities | UINT64_C(1) << CAP_DAC_READ_SEARCH);
	runtimes_read(&reading->places, reading->queries, reading->count);
	capabilities_use(capabilities);
}

static void reading_free(struct reading *reading)
{
	for (size_t i = 0; i < reading->count; i++)
		runtime_query_clear(&reading->queries[i]);
	for (size_t i = 0; i < PLACES; i++)
		string_list_free(&reading->places.directories[i]);
	free(reading);
}

static void on_read(struct probe *probe, void *job)
{
	struct reading *reading = job;
	struct containers *containers = reading->containers;

	if (probe) {
		containers->reading[reading->lane] = false;
		for (size_t i = 0; i < reading->count; i++)
			learn(containers, &reading->queries[i]);
		export(containers);
		containers_read_new(containers);
	}
	reading_free(reading);
}

static void on_stuck(struct probe *probe, void *job _unused_)
{
	probe_log(
		probe, LOG_WARNING,
		"a directory in [names] does not answer, so new containers may have no names until it does");
}

static const struct file_job how_to_read = { read_files, on_read, on_stuck };

/* One that has exited is read only if it never was. */
static bool is_due(const struct container *container, size_t lane, uint64_t now_ns)
{
	return (container->known.user ? LANE_USERS : LANE_SYSTEM) == lane &&
	       container->due_ns <= (container->live_cgroups ? now_ns : 0);
}

static struct reading *reading_new(struct containers *containers, size_t lane, size_t count, uint64_t now_ns)
{
	struct reading *reading = calloc(1, sizeof(*reading) + count * sizeof(reading->queries[0]));

	if (!reading)
		return NULL;
	reading->containers = containers;
	reading->lane = lane;
	for (size_t kind = 0; kind < PLACES; kind++)
		for (size_t i = 0; i < containers->places->directories[kind].count; i++)
			string_list_append(&reading->places.directories[kind],
					   containers->places->directories[kind].items[i]);
	FOREACH_CONTAINER (container, containers) {
		struct runtime_query *query = &reading->queries[reading->count];

		if (reading->count == count || !is_due(container, lane, now_ns))
			continue;
		*query = container->known;
		memset(query->names, 0, sizeof(query->names));
		reading->count++;
		container->due_ns = monotonic_ns() + container->delay_ns;
		container->delay_ns = MIN(2 * container->delay_ns, REREAD_NS);
	}
	return reading;
}

static void read_due(struct containers *containers, size_t lane, uint64_t now_ns)
{
	struct probe *probe = containers->probe;
	struct reading *reading;
	size_t count = 0;
	int r;

	if (containers->reading[lane]) {
		containers->has_new = true;
		return;
	}
	FOREACH_CONTAINER (container, containers)
		count += is_due(container, lane, now_ns);
	containers->has_new |= count > QUERIES_MAX;
	reading = count ? reading_new(containers, lane, MIN(count, QUERIES_MAX), now_ns) : NULL;
	if (!reading)
		return;
	containers->reading[lane] = true;
	/* No file system has the device 0, and the lanes share it: each has one job at most. */
	r = (probe->interactive ? probe_await_file_job : probe_run_file_job)(probe, 0, &how_to_read, reading);
	if (r == -EINPROGRESS) {
		on_stuck(probe, NULL);
	} else if (r < 0) {
		containers->reading[lane] = false;
		reading_free(reading);
	}
}

static void read_lanes(struct containers *containers, uint64_t now_ns)
{
	containers->has_new = false;
	for (size_t lane = 0; lane < LANES; lane++)
		read_due(containers, lane, now_ns);
}

void containers_read_new(struct containers *containers)
{
	if (containers->has_new)
		read_lanes(containers, 0);
}

void containers_update(struct containers *containers)
{
	read_lanes(containers, monotonic_ns());
	export(containers);
}
