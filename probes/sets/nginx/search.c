#include "probes/sets/nginx/search.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <utlist.h>

#include "probes/sets/nginx/events.h"
#include "probes/sets/nginx/in_flight.h"
#include "probes/sets/nginx/names.h"
#include "probes/sets/nginx/processes.skel.h"
#include "probes/sets/nginx/settings.h"

struct pass {
	struct nginx_search *search;
	struct probe *probe;
	const struct nginx_exits *exits;
};

/* A process's program has its symbolic links resolved, so a path that has one would never match. */
static int make_patterns(const struct string_list *binaries, struct string_list *ret)
{
	ret->items = calloc(2 * binaries->count + 1, sizeof(*ret->items));
	if (!ret->items)
		return -ENOMEM;

	for (size_t i = 0; i < binaries->count; i++) {
		char *given = strdup(binaries->items[i]);
		if (!given)
			return -ENOMEM;
		ret->items[ret->count++] = given;

		char *real = given[0] == '/' ? realpath(given, NULL) : NULL;
		if (real)
			ret->items[ret->count++] = real;
	}
	return 0;
}

int nginx_search_load(struct nginx_search *search, struct probe *probe)
{
	const struct nginx_settings *settings = probe->settings;

	if (make_patterns(&settings->binaries, &search->patterns) < 0)
		return probe_fail(probe, ENOMEM, "out of memory");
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
	struct nginx_binary *binary, *next;

	LL_CONCAT(search->binaries, search->released);
	LL_FOREACH_SAFE (search->binaries, binary, next) {
		nginx_binary_detach(binary, probe);
		nginx_binary_free(binary);
	}
	file_resolver_free(search->resolver);
	processes_bpf__destroy(search->bpf);
	for (size_t i = 0; i < search->patterns.count; i++)
		free(search->patterns.items[i]);
	free(search->patterns.items);
}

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
static int open_program(pid_t pid, const struct string_list *binaries, char path[PATH_MAX])
{
	int r = process_exe_path(pid, path);

	if (r < 0)
		return r;
	if (nginx_is_loader(path))
		return process_open_code(pid, is_candidate, binaries, path);
	return is_candidate(path, binaries) ? process_open_exe(pid) : -ENOENT;
}

static int add_binary(struct pass *pass, int fd, struct file_id id, pid_t pid, const char *path)
{
	struct nginx_search *search = pass->search;
	struct nginx_binary *binary;
	size_t files = 0, attached = 0;

	LL_FOREACH (search->binaries, binary) {
		files++;
		attached += binary->state == NGINX_BINARY_ATTACHED;
	}
	if (files >= NGINX_FILES_MAX || attached >= NGINX_BINARIES_MAX) {
		search->too_many = true;
		close(fd);
		return 0;
	}

	binary = nginx_binary_new(fd, id, pid, path);
	if (!binary)
		return -ENOMEM;
	LL_APPEND(search->binaries, binary);
	nginx_binary_attach(binary,
			    &(struct nginx_attach){
				    .probe = pass->probe,
				    .shared = search->bpf,
				    .path = path,
				    .certain = nginx_match_path(&search->patterns, path) == NGINX_MATCH_YES,
			    });
	return 0;
}

static int visit(pid_t pid, void *context)
{
	struct pass *pass = context;
	struct nginx_search *search = pass->search;
	struct nginx_binary *binary;
	char path[PATH_MAX];
	struct file_id id;

	/* The kernel announces an exit while the process still has its program. */
	if (nginx_exits_include(pass->exits, pid))
		return 0;

	/* `sonde trace -p` should cost other binaries nothing. */
	if (pass->probe->filter.pid && pass->probe->filter.pid != (__u32)pid)
		return 0;

	_cleanup_close_ int fd = open_program(pid, &search->patterns, path);
	int r = fd < 0 ? fd : file_resolver_identify(search->resolver, fd, &id);
	if (r < 0) {
		return r == -EMFILE || r == -ENFILE || r == -ENOMEM ? r : 0;
	}

	watch_name(search, pid);
	LL_SEARCH_SCALAR(search->binaries, binary, id.inode, id.inode);
	if (!binary)
		return add_binary(pass, TAKE_FD(fd), id, pid, path);
	if (!binary->witness)
		binary->witness = pid;
	return 0;
}

static void release(struct nginx_search *search, struct probe *probe, struct nginx_binary *binary)
{
	nginx_binary_detach(binary, probe);
	LL_DELETE(search->binaries, binary);
	LL_PREPEND(search->released, binary);
}

/* Returns whether every binary was found again. */
static bool scan(struct pass *pass)
{
	struct nginx_search *search = pass->search;
	struct nginx_binary *unseen;

	search->too_many = false;
	search->error = process_scan(pass->probe->scope, visit, pass);
	LL_SEARCH_SCALAR(search->binaries, unseen, witness, 0);
	return !unseen;
}

void nginx_search_run(struct nginx_search *search, struct probe *probe)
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
		binary->witness = 0;
		if (binary->transient || nginx_binary_changed(binary))
			release(search, probe, binary);
	}

	/* A daemon that forks and exits can slip through one pass, so look again before letting go. */
	if (!scan(&pass))
		scan(&pass);
	LL_FOREACH_SAFE (search->binaries, binary, next)
		if (binary->transient)
			search->error = -EMFILE;
		else if (!binary->witness && !search->error)
			release(search, probe, binary);
}
