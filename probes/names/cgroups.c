#include "probes/names/cgroups.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <sys/stat.h>
#include <uthash.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "probes/names/cgroups.skel.h"
#include "probes/names/cgroups_event.h"

#define SCAN_DEPTH_MAX 64

struct entry {
	uint64_t id;
	struct cgroup_name name;
	uint64_t removed_ns; /* 0 while it exists */
	unsigned scan;	     /* the last one that saw it */
	struct entry *prev, *next;
	UT_hash_handle hh;
	char text[];
};

struct cgroups {
	struct cgroups_bpf *skeleton;
	struct entry *entries;
	struct entry *removed; /* oldest first */
	size_t removed_count;
	unsigned scan;
};

static struct entry *find(const struct cgroups *cgroups, uint64_t id)
{
	struct entry *entry;

	HASH_FIND(hh, cgroups->entries, &id, sizeof(id), entry);
	return entry;
}

const struct cgroup_name *cgroups_find(struct probe *probe, uint64_t id)
{
	const struct entry *entry = find(probe->state, id);

	return entry ? &entry->name : NULL;
}

static const char *keep(char **cursor, const char *text)
{
	char *start = *cursor;

	*cursor = mempcpy(start, text, strlen(text) + 1);
	return start;
}

static void add(struct cgroups *cgroups, uint64_t id, const char *path)
{
	struct entry *entry = find(cgroups, id);
	struct cgroup_name_text name;
	char *cursor;

	if (!entry && HASH_COUNT(cgroups->entries) < CGROUPS_MAX) {
		cgroup_name_parse(path, &name);
		entry = calloc(1, sizeof(*entry) + strlen(name.unit) + strlen(name.container_id) +
					  strlen(name.pod_uid) + 3);
		if (!entry)
			return;
		cursor = entry->text;
		entry->id = id;
		entry->name.unit = keep(&cursor, name.unit);
		entry->name.container_id = keep(&cursor, name.container_id);
		entry->name.pod_uid = keep(&cursor, name.pod_uid);
		HASH_ADD(hh, cgroups->entries, id, sizeof(entry->id), entry);
	}
	if (entry)
		entry->scan = cgroups->scan;
}

static void forget_oldest(struct cgroups *cgroups)
{
	struct entry *entry = cgroups->removed;

	DL_DELETE(cgroups->removed, entry);
	HASH_DEL(cgroups->entries, entry);
	cgroups->removed_count--;
	free(entry);
}

static void mark_removed(struct cgroups *cgroups, struct entry *entry)
{
	if (!entry || entry->removed_ns)
		return;
	entry->removed_ns = monotonic_ns();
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

void cgroups_rescan(struct probe *probe)
{
	_cleanup_buffer_ struct buffer path = { 0 };
	struct cgroups *cgroups = probe->state;
	struct stat status;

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
	add(cgroups, status.st_ino, buffer_string(&path));
	if (!scan_below(cgroups, &path, 0))
		return;
	for (struct entry *entry = cgroups->entries; entry; entry = entry->hh.next)
		if (entry->scan != cgroups->scan)
			mark_removed(cgroups, entry);
}

static int cgroups_load(struct probe *probe)
{
	struct cgroups *cgroups = probe->state;
	int r;

	cgroups->skeleton = cgroups_bpf__open_opts(probe_open_options(probe));
	if (!cgroups->skeleton)
		return probe_fail(probe, errno, "cannot open the BPF object: %m");
	/* Until the scan has the scope's real id, nothing is in it. */
	cgroups->skeleton->bss->scope_id = probe->scope ? UINT64_MAX : 0;
	r = probe_load(probe, cgroups->skeleton->skeleton);
	if (r == 0)
		r = probe_attach(probe, cgroups->skeleton->skeleton);
	if (r == 0)
		cgroups_rescan(probe);
	return r;
}

static void cgroups_unload(struct probe *probe)
{
	struct cgroups *cgroups = probe->state;
	struct entry *entry = cgroups->entries, *next;

	HASH_CLEAR(hh, cgroups->entries);
	for (; entry; entry = next) {
		next = entry->hh.next;
		free(entry);
	}
	cgroups_bpf__destroy(cgroups->skeleton);
}

static bool cgroups_on_event(struct probe *probe, const void *data, size_t size)
{
	const struct cgroup_event *event = data;
	struct cgroups *cgroups = probe->state;

	if (size > offsetof(struct cgroup_event, path))
		add(cgroups, event->id, event->path);
	else
		mark_removed(cgroups, find(cgroups, event->id));
	return false;
}

static void cgroups_tick(struct probe *probe, uint64_t now_ns)
{
	struct cgroups *cgroups = probe->state;

	while (cgroups->entries && cgroups->removed &&
	       (cgroups->removed_count > CGROUPS_REMOVED_MAX ||
		now_ns > cgroups->removed->removed_ns + CGROUPS_REMOVED_SECONDS * NS_PER_S))
		forget_oldest(cgroups);
}

const struct probe_set cgroups_set = {
	.name = "cgroup names",
	.state_size = sizeof(struct cgroups),
	.ring_size = "256K",
	.load = cgroups_load,
	.unload = cgroups_unload,
	.on_event = cgroups_on_event,
	.tick = cgroups_tick,
};
