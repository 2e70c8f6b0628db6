#include "probes/names/cgroups.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/table.h"
#include "probes/names/cgroup_name.h"
#include "probes/names/cgroups.skel.h"
#include "probes/names/cgroups_event.h"
#include "probes/names/containers.h"

#define SCAN_DEPTH_MAX 64
#define MISSES 1021
/* Between scans for the cgroups that had no room, unless there is room for them all. */
#define REFILL_SECONDS 60

struct cgroups_settings {
	uint64_t max_cgroups;
	struct runtime_places places;
};

static bool check_directory(const char *text, struct buffer *why)
{
	if (*text != '/')
		buffer_puts(why, "a directory must be given by its full path");
	return *text == '/';
}

#define PLACE(name, place, fallback, help)                                                                   \
	{                                                                                                    \
		name, SETTING_LIST, offsetof(struct cgroups_settings, places.directories[place]), fallback,  \
			help, .check = check_directory                                                       \
	}

static const struct setting settings[] = {
	{ "max_cgroups", SETTING_NUMBER, offsetof(struct cgroups_settings, max_cgroups), "65536",
	  "Cgroups whose unit, container and pod are kept.", .min = 1, .max = 4000000 },
	PLACE("docker", PLACE_DOCKER, "/var/lib/docker, /var/snap/docker/common/var-lib-docker",
	      "Docker's data-root."),
	PLACE("containerd", PLACE_CONTAINERD, "/run/containerd, /run/k3s/containerd, /run/k0s/containerd",
	      "containerd's state directory."),
	PLACE("storage", PLACE_STORAGE, "/var/lib/containers/storage, /run/containers/storage",
	      "The graphroot and runroot of Podman and CRI-O."),
	PLACE("kubelet_logs", PLACE_KUBELET, "/var/log",
	      "Where the kubelet has its pods and containers directories."),
	PLACE("homes", PLACE_HOMES, "/home/*", "Home directories, for rootless Podman and Docker."),
	{ 0 },
};

struct entry {
	struct table_entry entry;
	struct cgroup_name name;
	struct container *container; /* NULL if it is in none */
	uint64_t removed_ns;	     /* 0 while it exists */
	unsigned scan;		     /* the last one that saw it */
	struct entry *prev, *next;   /* among the removed */
	char text[];
};

struct cgroups {
	struct cgroups_bpf *skeleton;
	struct table entries;
	struct containers containers;
	struct entry *removed; /* oldest first */
	size_t removed_count;
	unsigned scan;
	uint64_t scanned_ns;
	uint64_t events_lost; /* by the last scan */
	size_t nameless;      /* cgroups that exist, and that there was no room for */
	bool warned;
	/* Until then, an unknown id may be that of a cgroup which went unseen, or was forgotten early. */
	uint64_t gaps_until_ns;
	uint64_t misses[MISSES]; /* the unknown ids that were last asked for, so that each counts once */
};

static struct entry *find(const struct cgroups *cgroups, uint64_t id)
{
	return table_find(&cgroups->entries, TABLE_KEY(id));
}

static const char *keep(char **cursor, const char *text)
{
	char *start = *cursor;

	*cursor = mempcpy(start, text, strlen(text) + 1);
	return start;
}

static bool has_room(const struct cgroups *cgroups, size_t count)
{
	return table_count(&cgroups->entries) + count <= cgroups->entries.max_entries;
}

/* No cgroup that exists is evicted, since a name that was never looked up may be needed at any time. */
static void add(struct cgroups *cgroups, uint64_t id, const char *path)
{
	struct entry *entry = find(cgroups, id);
	struct cgroup_name_text name;
	char *cursor;

	if (!entry && has_room(cgroups, 1)) {
		cgroup_name_parse(path, &name);
		entry = table_add(&cgroups->entries, TABLE_KEY(id), sizeof(*entry),
				  strlen(name.unit) + strlen(name.container_id) + strlen(name.pod_uid) + 3);
		if (entry) {
			cursor = entry->text;
			entry->name.unit = keep(&cursor, name.unit);
			entry->name.container_id = keep(&cursor, name.container_id);
			entry->name.pod_uid = keep(&cursor, name.pod_uid);
			entry->container = containers_hold(&cgroups->containers, &name);
		}
	}
	if (entry)
		entry->scan = cgroups->scan;
	else
		cgroups->nameless++;
}

/* Counts the cgroups that have found no room since `nameless` was `before`. */
static void count_nameless(struct probe *probe, size_t before)
{
	struct cgroups *cgroups = probe->state;

	if (cgroups->nameless <= before)
		return;
	probe_count_lost(probe, LOSS_MAP_FULL, cgroups->nameless - before);
	if (!cgroups->warned)
		probe_log(
			probe, LOG_WARNING,
			"there are more than %zu cgroups, so some have no name; raise max_cgroups in [names]",
			cgroups->entries.max_entries);
	cgroups->warned = true;
}

static void expect_gaps(struct cgroups *cgroups)
{
	cgroups->gaps_until_ns = monotonic_ns() + CGROUPS_REMOVED_SECONDS * NS_PER_S;
}

static void forget_oldest(struct cgroups *cgroups)
{
	struct entry *entry = cgroups->removed;

	DL_DELETE(cgroups->removed, entry);
	cgroups->removed_count--;
	containers_release(&cgroups->containers, entry->container);
	table_remove(&cgroups->entries, entry);
}

/* Cgroups that exist come before those that were removed. */
static void make_room(struct cgroups *cgroups, size_t count)
{
	while (cgroups->removed && !has_room(cgroups, count)) {
		forget_oldest(cgroups);
		expect_gaps(cgroups);
	}
}

static void mark_removed(struct cgroups *cgroups, struct entry *entry)
{
	if (!entry || entry->removed_ns)
		return;
	entry->removed_ns = monotonic_ns();
	containers_note_removal(&cgroups->containers, entry->container);
	DL_APPEND(cgroups->removed, entry);
	cgroups->removed_count++;
}

/* A cgroup's id is the inode number of its directory. Returns false if a directory could not be read. */
static bool scan_below(struct cgroups *cgroups, struct buffer *path, int depth)
{
	_cleanup_closedir_ DIR *directory = opendir(buffer_string(path));
	size_t size = path->size;
	bool whole = true;

	if (!directory)
		return errno == ENOENT;
	for (const struct dirent *child; (child = readdir(directory)); path->size = size) {
		if (child->d_type != DT_DIR || strcmp(child->d_name, ".") == 0 ||
		    strcmp(child->d_name, "..") == 0)
			continue;
		buffer_printf(path, "/%s", child->d_name);
		add(cgroups, child->d_ino, buffer_string(path));
		if (depth < SCAN_DEPTH_MAX)
			whole &= scan_below(cgroups, path, depth + 1);
	}
	return whole;
}

static void find_mount(struct buffer *path)
{
	_cleanup_fclose_ FILE *mounts = fopen("/proc/self/mounts", "re");
	struct mntent mount;
	char line[4096];

	while (mounts && !path->size && getmntent_r(mounts, &mount, line, sizeof(line)))
		if (strcmp(mount.mnt_type, "cgroup2") == 0)
			buffer_puts(path, mount.mnt_dir);
}

static void scan(struct probe *probe)
{
	_cleanup_buffer_ struct buffer path = { 0 };
	struct cgroups *cgroups = probe->state;
	size_t nameless = cgroups->nameless;
	struct stat status;
	bool whole;

	cgroups->scanned_ns = monotonic_ns();
	if (probe->scope)
		buffer_puts(&path, probe->scope);
	else
		find_mount(&path);
	if (stat(buffer_string(&path), &status) < 0) {
		if (!probe->scope && cgroups->scan++ == 0)
			probe_log(probe, LOG_NOTICE,
				  "cgroup v2 is not mounted, so units and containers have no names");
		return;
	}
	if (probe->scope)
		cgroups->skeleton->bss->scope_id = status.st_ino;
	cgroups->scan++;
	cgroups->nameless = 0;
	add(cgroups, status.st_ino, buffer_string(&path));
	whole = scan_below(cgroups, &path, 0);
	count_nameless(probe, nameless);
	if (!whole)
		return;
	for (struct entry *entry = table_oldest(&cgroups->entries); entry; entry = table_newer(entry))
		if (entry->scan != cgroups->scan)
			mark_removed(cgroups, entry);
}

static void take_settings(struct probe *probe)
{
	const struct cgroups_settings *taken = probe->settings;
	struct cgroups *cgroups = probe->state;

	cgroups->entries.max_entries = taken->max_cgroups;
	containers_configure(&cgroups->containers, probe, &taken->places);
}

static void configure(struct probe *probe)
{
	struct cgroups *cgroups = probe->state;

	take_settings(probe);
	containers_update(&cgroups->containers);
}

static int cgroups_load(struct probe *probe)
{
	struct cgroups *cgroups = probe->state;
	int r;

	take_settings(probe);
	cgroups->skeleton = cgroups_bpf__open_opts(probe_open_options(probe));
	if (!cgroups->skeleton)
		return probe_fail(probe, errno, "cannot open the BPF object: %m");
	/* Until the scan has the scope's real id, nothing is in it. */
	cgroups->skeleton->bss->scope_id = probe->scope ? UINT64_MAX : 0;
	r = probe_load(probe, cgroups->skeleton->skeleton);
	if (r == 0)
		r = probe_attach(probe, cgroups->skeleton->skeleton);
	if (r == 0)
		scan(probe);
	return r;
}

static int cgroups_start(struct probe *probe)
{
	struct cgroups *cgroups = probe->state;

	containers_update(&cgroups->containers);
	return 0;
}

static void cgroups_unload(struct probe *probe)
{
	struct cgroups *cgroups = probe->state;

	table_clear(&cgroups->entries);
	containers_clear(&cgroups->containers);
	cgroups_bpf__destroy(cgroups->skeleton);
}

static bool cgroups_on_event(struct probe *probe, const void *data, size_t size)
{
	const struct cgroup_event *event = data;
	struct cgroups *cgroups = probe->state;
	struct entry *entry = find(cgroups, event->id);
	size_t nameless = cgroups->nameless;

	if (size > offsetof(struct cgroup_event, path)) {
		make_room(cgroups, !entry);
		add(cgroups, event->id, event->path);
		count_nameless(probe, nameless);
		containers_read_new(&cgroups->containers);
	} else if (entry) {
		mark_removed(cgroups, entry);
	} else if (nameless) {
		cgroups->nameless--;
	}
	return false;
}

static void rescan(struct probe *probe)
{
	scan(probe);
	service_forget_series(probe);
}

/* A scan finds the cgroups that a full ring has hidden, unless they have gone again. */
static void mend_full_ring(struct probe *probe)
{
	struct cgroups *cgroups = probe->state;
	uint64_t lost = probe_lost(probe, LOSS_RING_FULL);

	if (lost == cgroups->events_lost)
		return;
	cgroups->events_lost = lost;
	expect_gaps(cgroups);
	rescan(probe);
}

static const struct cgroup_name *name_of(struct entry *entry)
{
	container_lend_names(entry->container, &entry->name);
	return &entry->name;
}

static const struct cgroup_name *name_cgroup(struct probe *probe, uint64_t id)
{
	struct cgroups *cgroups = probe->state;
	struct entry *entry = find(cgroups, id);

	if (!entry && id && cgroups->misses[id % MISSES] != id) {
		cgroups->misses[id % MISSES] = id;
		mend_full_ring(probe);
		entry = find(cgroups, id);
		/* One that had no room was counted then. */
		if (!entry && !cgroups->nameless && monotonic_ns() < cgroups->gaps_until_ns)
			probe_count_lost(probe, LOSS_MAP_FULL, 1);
	}
	return entry ? name_of(entry) : NULL;
}

static void visit_names(struct probe *probe, void (*visit)(void *user, const struct cgroup_name *name),
			void *user)
{
	const struct cgroups *cgroups = probe->state;

	for (struct entry *entry = table_oldest(&cgroups->entries); entry; entry = table_newer(entry))
		visit(user, name_of(entry));
}

static void cgroups_tick(struct probe *probe, uint64_t now_ns)
{
	struct cgroups *cgroups = probe->state;

	mend_full_ring(probe);
	while (cgroups->removed && now_ns > cgroups->removed->removed_ns + CGROUPS_REMOVED_SECONDS * NS_PER_S)
		forget_oldest(cgroups);
	while (cgroups->removed_count > CGROUPS_REMOVED_MAX) {
		forget_oldest(cgroups);
		expect_gaps(cgroups);
	}
	containers_update(&cgroups->containers);
	if (!cgroups->nameless)
		return;
	make_room(cgroups, cgroups->nameless);
	if (has_room(cgroups,
		     now_ns > cgroups->scanned_ns + REFILL_SECONDS * NS_PER_S ? 1 : cgroups->nameless))
		rescan(probe);
}

const struct probe_service names_service = {
	.set = {
		.name = "cgroup names",
		.settings = settings,
		.settings_size = sizeof(struct cgroups_settings),
		.state_size = sizeof(struct cgroups),
		.ring_size = "256K",
		.metrics = containers_metrics,
		.load = cgroups_load,
		.start = cgroups_start,
		.unload = cgroups_unload,
		.on_event = cgroups_on_event,
		.tick = cgroups_tick,
	},
	.section = "names",
	.for_all = true,
	.shares_map_full = true,
	.configure = configure,
	.loss_without = "units and containers will have no names",
	.on_new_scope = rescan,
	.name_cgroup = name_cgroup,
	.visit_names = visit_names,
};
