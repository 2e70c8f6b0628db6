#include "probes/sets/nginx/binary.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "base/clock.h"
#include "base/text.h"
#include "probes/host/uprobe.h"
#include "probes/sets/nginx/layout.h"
#include "probes/sets/nginx/processes.skel.h"
#include "probes/sets/nginx/requests.skel.h"
#include "probes/sets/nginx/settings.h"

static const struct {
	const char *function;
	unsigned arguments;
} hooks[NGINX_HOOKS] = {
	[NGINX_HOOK_END] = { "ngx_http_free_request", 2 },
	[NGINX_HOOK_SPECIAL] = { "ngx_http_special_response_handler", 1 },
	[NGINX_HOOK_START] = { "ngx_http_process_request", 1 },
};

struct plan {
	struct uprobe_site sites[NGINX_HOOKS];
	bool found[NGINX_HOOKS], used[NGINX_HOOKS];
	struct nginx_layout layout;
	const char *layout_problem;
};

struct nginx_binary *nginx_binary_new(int fd, struct file_id id, pid_t pid, const char *path)
{
	struct nginx_binary *binary = calloc(1, sizeof(*binary));

	if (!binary) {
		close(fd);
		return NULL;
	}
	*binary = (struct nginx_binary){ .id = id, .fd = fd, .witness = pid };
	snprintf(binary->name, sizeof(binary->name), "%.*s (PID %d)",
		 (int)utf8_prefix(path, strlen(path), 200), path, pid);
	fstat(fd, &binary->stat);
	return binary;
}

bool nginx_binary_changed(const struct nginx_binary *binary)
{
	struct stat now;

	return fstat(binary->fd, &now) == 0 &&
	       (now.st_size != binary->stat.st_size || now.st_mtim.tv_sec != binary->stat.st_mtim.tv_sec ||
		now.st_mtim.tv_nsec != binary->stat.st_mtim.tv_nsec);
}

/* Returns whether everything was there. */
static bool look_up(struct elf_file *file, struct plan *plan)
{
	bool complete = true;

	for (size_t i = 0; i < NGINX_HOOKS; i++) {
		plan->found[i] =
			uprobe_locate(file, hooks[i].function, hooks[i].arguments, &plan->sites[i]) == 0;
		complete &= plan->found[i];
	}
	plan->layout_problem = nginx_layout_derive(file, &plan->layout);
	return complete && !plan->layout_problem;
}

/* A container's debug files may be in the container or on the host. */
static bool add_debug_file(struct elf_file *file, pid_t pid, const char *path)
{
	const pid_t owners[] = { pid, getpid() };

	for (size_t i = 0; i < ELEMENTSOF(owners); i++) {
		_cleanup_close_ int root = process_open_root(owners[i]);

		if (root >= 0 && elf_file_add_debug_file(file, root, path) == 0)
			return true;
	}
	return false;
}

static int read_binary(struct nginx_binary *binary, const struct nginx_attach *how, struct plan *plan)
{
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	int r = elf_file_open(binary->fd, &file);

	if (r < 0 && r != -ENOEXEC) {
		buffer_printf(&binary->detail, "cannot read it: %s", strerror(-r));
		return r;
	}

	bool usable = r == 0 && elf_file_is_native(file);
	bool complete = usable && look_up(file, plan);

	if (!how->certain && !plan->found[NGINX_HOOK_END] && !(usable && nginx_layout_is_nginx(file))) {
		binary->state = NGINX_BINARY_FOREIGN;
		return -ENOEXEC;
	}
	if (!usable) {
		buffer_puts(&binary->detail, r < 0 ? "it is not a well-formed ELF program"
						   : "it is not a 64-bit program for this CPU");
		return -ENOEXEC;
	}
	if (!complete && add_debug_file(file, binary->witness, how->path))
		look_up(file, plan);
	return 0;
}

/* Either the start probe or nginx's own start time, which needs the layout, is enough for latency. */
static int choose_hooks(struct nginx_binary *binary, const struct nginx_settings *settings, struct plan *plan)
{
	bool labelled = !plan->layout_problem;

	if (!plan->found[NGINX_HOOK_END] || (!plan->found[NGINX_HOOK_START] && !labelled)) {
		const char *separator = "cannot find ";

		for (size_t i = 0; i < NGINX_HOOKS; i++)
			if (!plan->found[i] && i != NGINX_HOOK_SPECIAL) {
				buffer_printf(&binary->detail, "%s%s", separator, hooks[i].function);
				separator = " or ";
			}
		buffer_puts(&binary->detail, " in .dynsym, .symtab or a separate debug file; install its "
					     "debug symbols, or link it with -Wl,-E as stock builds are");
		return -ENOEXEC;
	}

	plan->used[NGINX_HOOK_END] = true;
	plan->used[NGINX_HOOK_SPECIAL] = plan->found[NGINX_HOOK_SPECIAL] && labelled;
	plan->used[NGINX_HOOK_START] =
		plan->found[NGINX_HOOK_START] && (settings->resolution == NGINX_MICROSECOND || !labelled);
	return 0;
}

static void set_wall_offset(struct requests_bpf *bpf)
{
	/* In this order it errs on the late side, which is the safe one. */
	uint64_t monotonic = monotonic_ns();

	bpf->bss->wall_offset_ns = (int64_t)(clock_ns(CLOCK_REALTIME) - monotonic);
}

static int load(struct nginx_binary *binary, const struct nginx_attach *how, const struct plan *plan)
{
	static const char *const shared[] = { "nginx_seats", "nginx_in_flight", "nginx_scratch",
					      "nginx_name_cache" };
	struct requests_bpf *bpf = binary->bpf = requests_bpf__open_opts(probe_open_options(how->probe));

	if (!bpf)
		return -errno;
	bpf->rodata->layout = plan->layout;
	bpf->rodata->end_address = plan->sites[NGINX_HOOK_END].address;
	bpf_program__set_autoload(bpf->progs.nginx_special, plan->used[NGINX_HOOK_SPECIAL]);
	bpf_program__set_autoload(bpf->progs.nginx_start, plan->used[NGINX_HOOK_START]);
	set_wall_offset(bpf);

	for (size_t i = 0; i < ELEMENTSOF(shared); i++) {
		int r = bpf_map__reuse_fd(bpf_object__find_map_by_name(bpf->obj, shared[i]),
					  bpf_object__find_map_fd_by_name(how->shared->obj, shared[i]));
		if (r < 0)
			return r;
	}
	return probe_load(how->probe, bpf->skeleton);
}

static int load_and_attach(struct nginx_binary *binary, const struct nginx_attach *how,
			   const struct plan *plan)
{
	int r = load(binary, how, plan);

	if (r < 0) {
		buffer_printf(&binary->detail, "cannot load its BPF programs: %s", strerror(-r));
		return r;
	}

	const struct bpf_program *programs[NGINX_HOOKS] = {
		[NGINX_HOOK_END] = binary->bpf->progs.nginx_end,
		[NGINX_HOOK_SPECIAL] = binary->bpf->progs.nginx_special,
		[NGINX_HOOK_START] = binary->bpf->progs.nginx_start,
	};
	for (size_t i = 0; i < NGINX_HOOKS && r == 0; i++)
		if (plan->used[i])
			r = uprobe_attach(programs[i], binary->fd, &plan->sites[i], &binary->links[i]);
	if (r < 0)
		buffer_puts(&binary->detail, uprobe_explain(r));
	return r;
}

static void describe(struct nginx_binary *binary, const struct nginx_settings *settings,
		     const struct plan *plan)
{
	struct buffer *out = &binary->detail;
	unsigned used = 0, emulated = 0;

	for (size_t i = 0; i < NGINX_HOOKS; i++) {
		used += plan->used[i];
		emulated += plan->used[i] && plan->sites[i].emulated;
	}
	buffer_printf(out, "%s resolution, %u of %u probes on emulated instructions",
		      plan->used[NGINX_HOOK_START] ? "microsecond" : "millisecond", emulated, used);

	size_t healthy = out->size;
	if (plan->layout_problem)
		buffer_printf(out, "; latency only, with the labels \"unknown\", because %s",
			      plan->layout_problem);
	else if (!plan->found[NGINX_HOOK_SPECIAL])
		buffer_printf(out, "; %s is missing, so an error_page will change the location",
			      hooks[NGINX_HOOK_SPECIAL].function);
	if (!plan->found[NGINX_HOOK_START] && settings->resolution == NGINX_MICROSECOND)
		buffer_printf(out, "; microseconds need %s, which is missing",
			      hooks[NGINX_HOOK_START].function);
	binary->degraded = out->size > healthy;
}

/*
 * Probes stay at their offsets whatever is written to the file, and would corrupt a new program copied over
 * the old. The kernel refuses writers while a process runs it. A lease makes them wait for the moment more
 * that we need to detach. We hear of the last exit anyway, so the lease's signal is one that does nothing.
 */
static void hold_off_writers(int fd)
{
	if (fcntl(fd, F_SETSIG, SIGURG) == 0)
		fcntl(fd, F_SETLEASE, F_RDLCK);
}

void nginx_binary_attach(struct nginx_binary *binary, const struct nginx_attach *how)
{
	struct plan plan = { 0 };

	hold_off_writers(binary->fd);
	int r = read_binary(binary, how, &plan);
	if (r == 0)
		r = choose_hooks(binary, how->probe->settings, &plan);
	if (r == 0)
		r = load_and_attach(binary, how, &plan);
	if (r < 0) {
		binary->transient = r == -EMFILE || r == -ENFILE || r == -ENOMEM;
		nginx_binary_detach(binary, how->probe);
		return;
	}
	binary->state = NGINX_BINARY_ATTACHED;
	describe(binary, how->probe->settings, &plan);
}

void nginx_binary_detach(struct nginx_binary *binary, struct probe *probe)
{
	for (size_t i = NGINX_HOOKS; i-- > 0;)
		bpf_link__destroy(TAKE_PTR(binary->links[i]));
	if (binary->bpf)
		probe_forget(probe, binary->bpf->skeleton);
	requests_bpf__destroy(TAKE_PTR(binary->bpf));
	fcntl(binary->fd, F_SETLEASE, F_UNLCK);
}

void nginx_binary_free(struct nginx_binary *binary)
{
	close(binary->fd);
	buffer_free(&binary->detail);
	free(binary);
}

static void add_warning(struct nginx_binary *binary, bool *given, const char *text)
{
	if (*given)
		return;
	buffer_printf(&binary->detail, "; %s", text);
	*given = binary->degraded = true;
	binary->published = false;
}

void nginx_binary_refresh(struct nginx_binary *binary, struct probe *probe)
{
	bool attached = binary->state == NGINX_BINARY_ATTACHED;

	if (binary->bpf)
		set_wall_offset(binary->bpf);
	if (binary->bpf && binary->bpf->bss->ends_missed)
		add_warning(
			binary, &binary->warned_of_ends,
			"requests start but are never seen to end, so they are lost as \"unmatched\": the "
			"compiler may have inlined ngx_http_free_request");
	if (binary->bpf && binary->bpf->bss->layout_contradicted)
		add_warning(
			binary, &binary->warned_of_layout,
			"its requests are not laid out as its tables say, so their labels read \"unknown\"");
	if (binary->published || binary->state == NGINX_BINARY_FOREIGN)
		return;

	const char *detail = buffer_string(&binary->detail);
	probe_log(probe, attached && !binary->degraded ? LOG_INFO : LOG_WARNING, "%s %s: %s",
		  attached ? "watching" : "cannot attach to", binary->name, detail);
	probe_set_target(probe, binary->name, attached, "%s", detail);
	binary->published = true;
}
