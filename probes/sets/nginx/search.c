#include "probes/sets/nginx/search.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "probes/sets/nginx/in_flight.h"
#include "probes/sets/nginx/names.h"
#include "probes/sets/nginx/processes.skel.h"
#include "probes/sets/nginx/settings.h"

/* A file as some processes see it. Containers of one image each have a view of their own of one binary. */
struct view {
	struct table_entry entry;
	struct file_stamp stamp;
	struct nginx_binary *binary; /* NULL while it is being read */
	bool seen;
};

struct pass {
	struct nginx_search *search;
	struct probe *probe;
	const struct nginx_exits *exits;
};

int nginx_search_load(struct nginx_search *search, struct probe *probe)
{
	const struct nginx_settings *settings = probe->settings;

	search->views.max_entries = NGINX_VIEWS_MAX;
	search->bpf = processes_bpf__open_opts(probe_open_options(probe));
	if (!search->bpf)
		return probe_fail(probe, errno, "cannot open the BPF object: %s", strerror(errno));
	bpf_map__set_max_entries(search->bpf->maps.nginx_in_flight, settings->max_in_flight);
	bpf_program__set_autoload(search->bpf->progs.nginx_moved, probe->scope != NULL);

	int r = probe_load(probe, search->bpf->skeleton);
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
	processes_bpf__destroy(search->bpf);
}

static bool may_pass(int error)
{
	return error == -EMFILE || error == -ENFILE || error == -ENOMEM;
}

static struct table_key key_of(const struct file_stamp *stamp)
{
	return TABLE_KEY(stamp->device, stamp->inode);
}

/* ---- Readings that have come back ---- */

static bool has_room(const struct nginx_search *search)
{
	const struct nginx_binary *binary;
	size_t files = 0, attached = 0;

	LL_FOREACH (search->binaries, binary) {
		files++;
		attached += binary->state == NGINX_BINARY_ATTACHED;
	}
	return files < NGINX_FILES_MAX && attached < NGINX_BINARIES_MAX;
}

/* NULL if there is none, in which case the next search has the file read again. */
static struct nginx_binary *binary_of(struct nginx_search *search, struct probe *probe,
				      struct nginx_reading *reading)
{
	struct nginx_binary *binary;

	if (reading->open_error < 0) {
		search->error = may_pass(reading->open_error) ? reading->open_error : search->error;
		return NULL;
	}
	LL_SEARCH_SCALAR(search->binaries, binary, id.inode, reading->id.inode);
	if (binary)
		return binary;
	if (!has_room(search)) {
		search->too_many = true;
		return NULL;
	}
	binary = nginx_binary_new(probe, search->bpf, reading);
	if (binary)
		LL_APPEND(search->binaries, binary);
	if (!binary || binary->transient)
		search->error = binary ? -EMFILE : -ENOMEM;
	return binary;
}

static void take_readings(struct nginx_search *search, struct probe *probe)
{
	struct nginx_reading *reading, *next;

	LL_FOREACH_SAFE (TAKE_PTR(search->read), reading, next) {
		struct view *view = table_find(&search->views, key_of(&reading->stamp));
		struct nginx_binary *binary = binary_of(search, probe, reading);

		if (binary && !binary->runner)
			binary->runner = reading->pid;
		if (view && binary)
			view->binary = binary;
		else
			table_remove(&search->views, view);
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
static int add_view(struct nginx_search *search, int reference, const struct file_stamp *stamp, pid_t pid,
		    const char *path)
{
	struct nginx_reading *reading =
		nginx_reading_new(search->resolver, reference, stamp, pid, path,
				  nginx_match_path(&search->patterns, path) == NGINX_MATCH_YES);
	struct view *view = reading ? table_add(&search->views, key_of(stamp), sizeof(*view), 0) : NULL;

	if (!view) {
		if (reading)
			nginx_reading_free(reading);
		return -ENOMEM;
	}
	view->stamp = *stamp;
	view->seen = true;
	LL_APPEND(search->to_read, reading);
	search->readings++;
	return 0;
}

static int visit(pid_t pid, void *context)
{
	struct pass *pass = context;
	struct nginx_search *search = pass->search;
	struct file_stamp stamp;
	char path[PATH_MAX];

	/* The kernel announces an exit while the process still has its program. */
	if (nginx_exits_include(pass->exits, pid))
		return 0;

	/* `sonde trace -p` should cost other binaries nothing. */
	if (pass->probe->filter.pid && pass->probe->filter.pid != (__u32)pid)
		return 0;

	_cleanup_close_ int reference = find_program(pid, &search->patterns, path);
	int r = reference < 0 ? reference : file_stamp_of(reference, &stamp);
	if (r < 0)
		return may_pass(r) ? r : 0;

	watch_name(search, pid);
	struct view *view = table_find(&search->views, key_of(&stamp));
	if (view && (!view->binary || file_stamp_equal(&view->stamp, &stamp))) {
		view->seen = true;
		if (view->binary && !view->binary->runner)
			view->binary->runner = pid;
		return 0;
	}
	if (search->readings < NGINX_FILES_MAX && table_count(&search->views) < NGINX_VIEWS_MAX)
		return add_view(search, TAKE_FD(reference), &stamp, pid, path);
	search->crowded = true;
	return 0;
}

/* Forgets the views of one binary, or with NULL those that no process has. */
static void drop_views(struct nginx_search *search, const struct nginx_binary *binary)
{
	for (struct view *view = table_oldest(&search->views), *next; view; view = next) {
		next = table_newer(view);
		if (binary ? view->binary == binary : view->binary && !view->seen)
			table_remove(&search->views, view);
	}
}

static void release(struct nginx_search *search, struct probe *probe, struct nginx_binary *binary)
{
	nginx_binary_detach(binary, probe);
	drop_views(search, binary);
	LL_DELETE(search->binaries, binary);
	LL_PREPEND(search->released, binary);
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
	struct nginx_binary *binary, *next;

	if (!exits) {
		search->error = -ENOMEM;
		return;
	}
	search->unfinished = nginx_in_flight_sweep(bpf_map__fd(search->bpf->maps.nginx_in_flight), exits);

	LL_FOREACH_SAFE (search->binaries, binary, next) {
		binary->runner = 0;
		/* Whether a file that cannot be probed is taken for nginx depends on the patterns. */
		if (binary->transient || nginx_binary_changed(binary) ||
		    (search->patterns_changed && binary->state != NGINX_BINARY_ATTACHED))
			release(search, probe, binary);
	}
	search->patterns_changed = false;
	for (struct view *view = table_oldest(&search->views); view; view = table_newer(view))
		view->seen = false;
	search->crowded = false;
	search->too_many &= !has_room(search);

	/* A daemon that forks and exits can slip through one pass, so look again before letting go. */
	if (!scan(&pass))
		scan(&pass);
	if (!search->error)
		drop_views(search, NULL);
}

void nginx_search_run(struct nginx_search *search, struct probe *probe)
{
	struct nginx_binary *binary, *next;

	if (search->rescan)
		rescan(search, probe);
	take_readings(search, probe);

	/* A file that is being read may turn out to be one of these, in a container that has just started. */
	search->lingering = false;
	LL_FOREACH_SAFE (search->binaries, binary, next) {
		if (binary->runner || search->error)
			continue;
		if (search->readings > search->stuck_readings)
			search->lingering = true;
		else
			release(search, probe, binary);
	}
}
