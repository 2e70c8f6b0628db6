#include "probes/sets/nginx/search.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/parallel.h"
#include "probes/sets/nginx/in_flight.h"
#include "probes/sets/nginx/names.h"
#include "probes/sets/nginx/processes.skel.h"
#include "probes/sets/nginx/settings.h"

/* A file as seen through one mount. Containers of one image each have a view of their own of one binary. */
struct view {
	struct table_entry entry;
	struct file_stamp stamp;
	struct nginx_binary *binary; /* NULL until it has been read */
	bool being_read;
	bool seen;
};

struct pass {
	struct nginx_search *search;
	struct probe *probe;
	const struct nginx_exits *exits;
	bool read_again; /* even a view that is known */
};

int nginx_search_load(struct nginx_search *search, struct probe *probe)
{
	const struct nginx_settings *settings = probe->settings;

	search->views.max_entries = NGINX_VIEWS_MAX;
	search->bpf = processes_bpf__open_opts(probe_open_options(probe));
	if (!search->bpf)
		return probe_fail(probe, errno, "cannot open the BPF object: %s", strerror(errno));
	bpf_map__set_max_entries(search->bpf->maps.nginx_in_flight, settings->max_in_flight);
	bpf_map__set_map_flags(search->bpf->maps.nginx_in_flight, probe_on_demand_flag(probe));
	bpf_program__set_autoload(search->bpf->progs.nginx_moved, probe->scope != NULL);

	int r = probe_load(probe, search->bpf->skeleton);
	r = r ?: nginx_shared_init(&search->shared, probe, search->bpf->obj);
	if (r < 0)
		return r;
	r = file_resolver_new(&search->resolver);
	if (r < 0)
		return probe_fail(probe, r, "cannot load the BPF program that identifies files: %s",
				  strerror(-r));
	return probe_attach(probe, search->bpf->skeleton);
}

void nginx_search_unload(struct nginx_search *search, struct probe *probe)
{
	struct uprobe_removals removals = { 0 };
	struct nginx_binary *binary, *next;

	LL_CONCAT(search->binaries, search->released);
	LL_FOREACH (search->binaries, binary)
		nginx_binary_begin_detaching(binary, &removals);
	uprobe_finish_removals(&removals);
	LL_FOREACH_SAFE (search->binaries, binary, next) {
		nginx_binary_detach(binary, probe);
		nginx_binary_free(binary);
	}
	table_clear(&search->views);
	file_resolver_release(search->resolver);
	kernel_types_free(search->shared.types);
	processes_bpf__destroy(search->bpf);
}

static bool may_pass(int error)
{
	return error == -EMFILE || error == -ENFILE || error == -ENOMEM;
}

/* It never blocks. A device number has 32 bits in the kernel. */
static int key_of(int reference, const struct file_stamp *stamp, struct table_key *ret)
{
	struct statx status;

	if (statx(reference, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status) < 0)
		return -errno;
	*ret = TABLE_KEY(status.stx_mnt_id << 32 | stamp->device, stamp->inode);
	return 0;
}

/* ---- Readings that have come back ---- */

/* How many more binaries there may be, if all of them get probes. */
static size_t room_left(const struct nginx_search *search)
{
	const struct nginx_binary *binary;
	size_t files = 0, attached = 0;

	LL_FOREACH (search->binaries, binary) {
		files++;
		attached += binary->state == NGINX_BINARY_ATTACHED;
	}
	return MIN(NGINX_FILES_MAX - files, NGINX_BINARIES_MAX - attached);
}

static struct nginx_binary *binary_of(const struct nginx_search *search, const struct nginx_reading *reading)
{
	struct nginx_binary *binary = NULL;

	if (reading->open_error == 0)
		LL_SEARCH_SCALAR(search->binaries, binary, id.inode, reading->id.inode);
	return binary;
}

/* Binaries that get their probes side by side. */
struct batch {
	struct nginx_search *search;
	struct probe *probe;
	size_t count;
	struct nginx_reading *readings[NGINX_BINARIES_MAX];
	struct nginx_binary *binaries[NGINX_BINARIES_MAX];
};

static bool is_new(const struct batch *batch, const struct nginx_reading *reading)
{
	for (size_t i = 0; i < batch->count; i++)
		if (batch->readings[i]->id.inode == reading->id.inode)
			return false;
	return reading->open_error == 0 && !binary_of(batch->search, reading);
}

static void make_binary(void *user, size_t index)
{
	struct batch *batch = user;

	batch->binaries[index] =
		nginx_binary_new(batch->probe, &batch->search->shared, batch->readings[index]);
}

/* Returns whether to go on: a binary that gets no probes leaves room for another. */
static bool add_binaries(struct nginx_search *search, struct probe *probe)
{
	struct batch batch = { search, probe };
	size_t room = room_left(search), made = 0;
	struct nginx_reading *reading;

	LL_FOREACH (search->read, reading) {
		if (!is_new(&batch, reading))
			continue;
		search->too_many |= room == 0;
		if (batch.count < room)
			batch.readings[batch.count++] = reading;
	}
	parallel_for(batch.count, make_binary, &batch);
	for (size_t i = 0; i < batch.count; i++) {
		struct nginx_binary *binary = batch.binaries[i];

		if (binary)
			LL_APPEND(search->binaries, binary);
		if (!binary || binary->transient)
			search->error = binary ? -EMFILE : -ENOMEM;
		made += binary != NULL;
	}
	return made > 0 && made == batch.count;
}

/* Without a binary the view goes, and the next search has the file read again. */
static void take_reading(struct nginx_search *search, struct probe *probe, struct nginx_reading *reading)
{
	struct view *view = table_find(&search->views, reading->view);
	struct nginx_binary *binary = binary_of(search, reading);
	int r = reading->open_error;

	if (binary && !binary->runner)
		binary->runner = reading->pid;
	if (binary && !binary->view_in_use)
		r = nginx_binary_move(binary, probe, &search->shared, reading);
	if (may_pass(r))
		search->error = r;
	if (view && binary) {
		view->binary = binary;
		view->being_read = false;
	} else {
		table_remove(&search->views, view);
	}
}

static void take_readings(struct nginx_search *search, struct probe *probe)
{
	struct nginx_reading *reading, *next;

	while (add_binaries(search, probe))
		;
	LL_FOREACH_SAFE (TAKE_PTR(search->read), reading, next) {
		take_reading(search, probe, reading);
		search->readings--;
		nginx_reading_free(reading);
	}
}

/* ---- Looking at the processes ---- */

/* Has the kernel report the exit of every process with this one's name. */
static void watch_name(struct nginx_search *search, pid_t pid)
{
	char comm[COMM_SIZE], other[COMM_SIZE], present = 1;

	if (process_name(pid, comm) < 0)
		return;

	/* When full, forget any name: if it is still in use, the next search puts it back. */
	int names = bpf_map__fd(search->bpf->maps.nginx_names);
	if (bpf_map_update_elem(names, comm, &present, BPF_ANY) == -E2BIG &&
	    bpf_map_get_next_key(names, NULL, other) == 0 && bpf_map_delete_elem(names, other) == 0)
		bpf_map_update_elem(names, comm, &present, BPF_ANY);
}

static bool is_candidate(const char *path, const void *binaries)
{
	return nginx_match_path(binaries, path) != NGINX_MATCH_NO;
}

/* -ENOENT if the process runs nothing like nginx. */
static int find_program(pid_t pid, const struct string_list *binaries, char path[PATH_MAX])
{
	int r = process_exe_path(pid, path);

	if (r < 0)
		return r;
	if (nginx_is_loader(path))
		return process_find_code(pid, is_candidate, binaries, path);
	return is_candidate(path, binaries) ? process_find_exe(pid) : -ENOENT;
}

/* Takes `reference`. */
static int read_view(struct nginx_search *search, const struct view *model, int reference, pid_t pid,
		     const char *path)
{
	struct nginx_reading *reading =
		nginx_reading_new(search->resolver, reference, &model->stamp, pid, path,
				  nginx_match_path(&search->patterns, path) == NGINX_MATCH_YES);
	struct view *view = reading ? table_add(&search->views, model->entry.key, sizeof(*view), 0) : NULL;

	if (!view) {
		if (reading)
			nginx_reading_free(reading);
		return -ENOMEM;
	}
	view->stamp = model->stamp;
	view->binary = model->binary;
	view->seen = view->being_read = true;
	reading->view = model->entry.key;
	LL_APPEND(search->to_read, reading);
	search->readings++;
	return 0;
}

static void see_view(struct view *view, pid_t pid)
{
	struct nginx_binary *binary = view->binary;

	view->seen = true;
	if (!binary || binary->view_in_use)
		return;
	binary->view_in_use = memcmp(&binary->view, &view->entry.key, sizeof(binary->view)) == 0;
	if (binary->view_in_use || !binary->runner)
		binary->runner = pid;
}

static int visit(pid_t pid, void *context)
{
	struct pass *pass = context;
	struct nginx_search *search = pass->search;
	struct view model = { 0 };
	char path[PATH_MAX];

	/* The kernel announces an exit while the process still has its program. */
	if (nginx_exits_include(pass->exits, pid))
		return 0;

	/* `sonde trace -p` should cost other binaries nothing. */
	if (pass->probe->filter.pid && pass->probe->filter.pid != (__u32)pid)
		return 0;

	_cleanup_close_ int reference = find_program(pid, &search->patterns, path);
	int r = reference < 0 ? reference : file_stamp_of(reference, &model.stamp);
	r = r ?: key_of(reference, &model.stamp, &model.entry.key);
	if (r < 0)
		return may_pass(r) ? r : 0;

	watch_name(search, pid);
	struct view *view = table_find(&search->views, model.entry.key);
	if (view && (view->being_read || file_stamp_equal(&view->stamp, &model.stamp))) {
		see_view(view, pid);
		if (view->being_read || !pass->read_again)
			return 0;
		model.binary = view->binary;
	}
	if (search->readings < NGINX_FILES_MAX && (view || table_count(&search->views) < NGINX_VIEWS_MAX))
		return read_view(search, &model, TAKE_FD(reference), pid, path);
	search->crowded = true;
	return 0;
}

/* Forgets the views of one binary, or with NULL those that no process has. */
static void drop_views(struct nginx_search *search, const struct nginx_binary *binary)
{
	for (struct view *view = table_oldest(&search->views), *next; view; view = next) {
		next = table_newer(view);
		if (binary ? view->binary == binary : !view->being_read && !view->seen)
			table_remove(&search->views, view);
	}
}

/* Lets go of the binaries that is_over() picks, side by side. */
static void release(struct nginx_search *search, struct probe *probe,
		    bool (*is_over)(const struct nginx_search *search, const struct nginx_binary *binary))
{
	struct uprobe_removals removals = { 0 };
	struct nginx_binary *over = NULL, *binary, *next;

	LL_FOREACH_SAFE (search->binaries, binary, next) {
		if (!is_over(search, binary))
			continue;
		nginx_binary_begin_detaching(binary, &removals);
		drop_views(search, binary);
		LL_DELETE(search->binaries, binary);
		LL_PREPEND(over, binary);
	}
	uprobe_finish_removals(&removals);
	LL_FOREACH (over, binary) {
		nginx_binary_detach(binary, probe);
		/* Not on the main thread: the last reference to a mount waits for it to be written out. */
		closep(&binary->reference);
	}
	LL_CONCAT(search->released, over);
}

/* Whether a file that cannot be probed is taken for nginx depends on the patterns. */
static bool is_outdated(const struct nginx_search *search, const struct nginx_binary *binary)
{
	return binary->transient || nginx_binary_changed(binary) ||
	       (search->patterns_changed && binary->state != NGINX_BINARY_ATTACHED);
}

static bool is_unused(const struct nginx_search *search _unused_, const struct nginx_binary *binary)
{
	return !binary->runner;
}

/* Returns whether every binary was found again. */
static bool scan(struct pass *pass)
{
	struct nginx_search *search = pass->search;
	struct nginx_binary *unseen;

	search->error = process_scan(pass->probe->scope, visit, pass);
	LL_SEARCH_SCALAR(search->binaries, unseen, runner, 0);
	return !unseen;
}

static void rescan(struct nginx_search *search, struct probe *probe)
{
	_cleanup_free_ struct nginx_exits *exits =
		nginx_exits_take(bpf_map__fd(search->bpf->maps.nginx_exits));
	struct pass pass = { .search = search, .probe = probe, .exits = exits };
	struct nginx_binary *binary;

	if (!exits) {
		search->error = -ENOMEM;
		return;
	}
	search->unfinished = nginx_in_flight_sweep(bpf_map__fd(search->bpf->maps.nginx_in_flight), exits);

	release(search, probe, is_outdated);
	search->patterns_changed = false;
	LL_FOREACH (search->binaries, binary) {
		binary->runner = 0;
		binary->view_in_use = false;
	}
	for (struct view *view = table_oldest(&search->views); view; view = table_newer(view))
		view->seen = false;
	search->crowded = false;
	search->too_many &= room_left(search) == 0;

	/* A daemon that forks and exits can slip through one pass, so look again before letting go. */
	if (!scan(&pass))
		scan(&pass);
	if (search->error)
		return;
	drop_views(search, NULL);

	/* A binary moves to another view when a reading through that comes back. */
	pass.read_again = true;
	LL_FOREACH (search->binaries, binary)
		if (binary->runner && !binary->view_in_use)
			search->error = visit(binary->runner, &pass) ?: search->error;
}

void nginx_search_run(struct nginx_search *search, struct probe *probe)
{
	struct nginx_binary *unused;

	if (search->rescan)
		rescan(search, probe);
	take_readings(search, probe);

	/* A file that is being read may turn out to be an unused binary, in a container that has just
	 * started. */
	LL_SEARCH_SCALAR(search->binaries, unused, runner, 0);
	search->lingering = unused && search->readings > search->stuck_readings;
	if (!search->error && !search->lingering)
		release(search, probe, is_unused);
}
