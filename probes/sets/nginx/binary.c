#include "probes/sets/nginx/binary.h"

#include <errno.h>

#include "base/clock.h"
#include "probes/sets/nginx/layout.h"
#include "probes/sets/nginx/requests.skel.h"
#include "probes/sets/nginx/settings.h"

int nginx_shared_init(struct nginx_shared *shared, struct probe *probe, const struct bpf_object *maps)
{
	const struct btf *kernel = probe_kernel_btf(probe);
	struct requests_bpf *bpf = kernel ? requests_bpf__open() : NULL;
	int r = bpf ? kernel_types_new(kernel, bpf->obj, &shared->types) : -errno;

	requests_bpf__destroy(bpf);
	shared->maps = maps;
	return r < 0 ? probe_fail(probe, r, "cannot read the kernel's types: %s", strerror(-r)) : 0;
}

bool nginx_binary_changed(const struct nginx_binary *binary)
{
	struct file_stamp now;

	return file_stamp_of(binary->reference, &now) < 0 || !file_stamp_equal(&now, &binary->stamp);
}

static int check_reading(struct nginx_binary *binary, const struct nginx_reading *reading)
{
	if (reading->read_error < 0 && reading->read_error != -ENOEXEC) {
		buffer_printf(&binary->detail, "cannot read it: %s", strerror(-reading->read_error));
		return reading->read_error;
	}
	if (reading->foreign)
		binary->state = NGINX_BINARY_FOREIGN;
	else if (!reading->usable)
		buffer_puts(&binary->detail, reading->read_error < 0
						     ? "it is not a well-formed ELF program"
						     : "it is not a 64-bit program for this CPU");
	return reading->usable && !reading->foreign ? 0 : -ENOEXEC;
}

/* Either the start probe or nginx's own start time, which needs the layout, is enough for latency. */
static int choose_hooks(struct nginx_binary *binary, const struct nginx_settings *settings)
{
	bool labelled = !binary->findings.layout_problem;

	if (!binary->findings.found[NGINX_HOOK_END] ||
	    (!binary->findings.found[NGINX_HOOK_START] && !labelled)) {
		const char *separator = "cannot find ";

		for (size_t i = 0; i < NGINX_HOOKS; i++)
			if (!binary->findings.found[i] && i != NGINX_HOOK_SPECIAL) {
				buffer_printf(&binary->detail, "%s%s", separator, nginx_hook_functions[i]);
				separator = " or ";
			}
		buffer_puts(&binary->detail, " in .dynsym, .symtab or a separate debug file; install its "
					     "debug symbols, or link it with -Wl,-E as stock builds are");
		return -ENOEXEC;
	}

	binary->used[NGINX_HOOK_END] = true;
	binary->used[NGINX_HOOK_SPECIAL] = binary->findings.found[NGINX_HOOK_SPECIAL] && labelled;
	binary->used[NGINX_HOOK_START] = binary->findings.found[NGINX_HOOK_START] &&
					 (settings->resolution == NGINX_MICROSECOND || !labelled);
	return 0;
}

static void set_wall_offset(struct requests_bpf *bpf)
{
	/* In this order it errs on the late side, which is the safe one. */
	uint64_t monotonic = monotonic_ns();

	bpf->bss->wall_offset_ns = (int64_t)(clock_ns(CLOCK_REALTIME) - monotonic);
}

static int load(struct nginx_binary *binary, struct nginx_probes *probes, struct probe *probe,
		const struct nginx_shared *shared)
{
	static const char *const maps[] = { "nginx_seats", "nginx_in_flight", "nginx_scratch",
					    "nginx_name_cache", "nginx_handled" };
	struct requests_bpf *bpf = probes->bpf =
		requests_bpf__open_opts(kernel_types_open_options(shared->types));

	if (!bpf)
		return -ENOMEM; /* opening an object only parses it */
	bpf->rodata->layout = binary->findings.layout;
	bpf->rodata->end_address = binary->findings.sites[NGINX_HOOK_END].address;
	bpf->rodata->has_routes = nginx_has_routes(probe->settings);
	bpf->rodata->may_link =
		((const struct nginx_settings *)probe->settings)->backends != NGINX_BACKENDS_NO;
	bpf_program__set_autoload(bpf->progs.nginx_special, binary->used[NGINX_HOOK_SPECIAL]);
	bpf_program__set_autoload(bpf->progs.nginx_start, binary->used[NGINX_HOOK_START]);
	set_wall_offset(bpf);

	for (size_t i = 0; i < ELEMENTSOF(maps); i++) {
		int r = bpf_map__reuse_fd(bpf_object__find_map_by_name(bpf->obj, maps[i]),
					  bpf_object__find_map_fd_by_name(shared->maps, maps[i]));
		if (r < 0)
			return r;
	}
	return probe_load(probe, bpf->skeleton);
}

static int attach(const struct nginx_binary *binary, struct nginx_probes *probes, int reference)
{
	const struct bpf_program *programs[NGINX_HOOKS] = {
		[NGINX_HOOK_END] = probes->bpf->progs.nginx_end,
		[NGINX_HOOK_SPECIAL] = probes->bpf->progs.nginx_special,
		[NGINX_HOOK_START] = probes->bpf->progs.nginx_start,
	};
	int r = 0;

	for (size_t i = 0; i < NGINX_HOOKS && r == 0; i++)
		if (binary->used[i])
			r = uprobe_attach(programs[i], reference, &binary->findings.sites[i],
					  &probes->links[i]);
	return r;
}

static void begin_removing(struct nginx_probes *probes, struct uprobe_removals *removals)
{
	for (size_t i = NGINX_HOOKS; i-- > 0;)
		uprobe_remove(removals, TAKE_PTR(probes->links[i]));
}

static void remove_probes(struct nginx_probes *probes, struct probe *probe)
{
	struct uprobe_removals removals = { 0 };

	begin_removing(probes, &removals);
	uprobe_finish_removals(&removals);
	if (probes->bpf)
		probe_forget(probe, probes->bpf->skeleton);
	requests_bpf__destroy(TAKE_PTR(probes->bpf));
}

static int load_and_attach(struct nginx_binary *binary, struct probe *probe,
			   const struct nginx_shared *shared)
{
	int r = load(binary, &binary->probes, probe, shared);

	if (r < 0) {
		buffer_printf(&binary->detail, "cannot load its BPF programs: %s", strerror(-r));
		return r;
	}
	r = attach(binary, &binary->probes, binary->reference);
	if (r < 0)
		buffer_puts(&binary->detail, uprobe_explain(r));
	return r;
}

static void describe(struct nginx_binary *binary, const struct nginx_settings *settings)
{
	struct buffer *out = &binary->detail;
	unsigned used = 0, emulated = 0;

	for (size_t i = 0; i < NGINX_HOOKS; i++) {
		used += binary->used[i];
		emulated += binary->used[i] && binary->findings.sites[i].emulated;
	}
	buffer_printf(out, "%s resolution, %u of %u probes on emulated instructions",
		      binary->used[NGINX_HOOK_START] ? "microsecond" : "millisecond", emulated, used);

	size_t healthy = out->size;
	if (binary->findings.layout_problem)
		buffer_printf(out, "; latency only, with the labels \"unknown\", because %s",
			      binary->findings.layout_problem);
	else if (!binary->findings.found[NGINX_HOOK_SPECIAL])
		buffer_printf(out, "; %s is missing, so an error_page will change the location",
			      nginx_hook_functions[NGINX_HOOK_SPECIAL]);
	if (!binary->findings.layout_problem)
		nginx_layout_put_missing(&binary->findings.layout, out);
	if (!binary->findings.found[NGINX_HOOK_START] && settings->resolution == NGINX_MICROSECOND)
		buffer_printf(out, "; microseconds need %s, which is missing",
			      nginx_hook_functions[NGINX_HOOK_START]);
	binary->degraded = out->size > healthy;
}

static void add_warning(struct nginx_binary *binary, bool *given, const char *text)
{
	if (*given)
		return;
	buffer_printf(&binary->detail, "; %s", text);
	*given = binary->degraded = true;
	binary->published = false;
}

static void take_view(struct nginx_binary *binary, struct nginx_reading *reading)
{
	closep(&binary->lease);
	closep(&binary->reference);
	binary->reference = TAKE_FD(reading->reference);
	binary->lease = TAKE_FD(reading->lease);
	binary->stamp = reading->stamp;
	binary->view = reading->view;
	binary->view_in_use = true;
	binary->runner = reading->pid;
}

struct nginx_binary *nginx_binary_new(struct probe *probe, const struct nginx_shared *shared,
				      struct nginx_reading *reading)
{
	struct nginx_binary *binary = malloc(sizeof(*binary));
	int r;

	if (!binary)
		return NULL;
	*binary = (struct nginx_binary){
		.id = reading->id,
		.reference = -1,
		.lease = -1,
		.findings = reading->findings,
	};
	take_view(binary, reading);
	memcpy(binary->name, reading->name, sizeof(binary->name));
	r = check_reading(binary, reading);
	r = r ?: choose_hooks(binary, probe->settings);
	r = r ?: load_and_attach(binary, probe, shared);
	if (r < 0) {
		binary->transient = r == -EMFILE || r == -ENFILE || r == -ENOMEM;
		nginx_binary_detach(binary, probe);
	} else {
		binary->state = NGINX_BINARY_ATTACHED;
		describe(binary, probe->settings);
	}
	return binary;
}

/* handover.bpf.h has the other half. */
static int move_probes(struct nginx_binary *binary, struct probe *probe, const struct nginx_shared *shared,
		       int reference)
{
	struct nginx_probes old = binary->probes, new = { 0 };
	int r = load(binary, &new, probe, shared);

	if (r == 0) {
		old.bpf->bss->giving_way = true;
		new.bpf->bss->handover = monotonic_ns();
		__atomic_store_n(&old.bpf->bss->handover, new.bpf->bss->handover, __ATOMIC_RELEASE);
		r = attach(binary, &new, reference);
	}
	remove_probes(r < 0 ? &new : &old, probe);
	if (r == 0)
		binary->probes = new;
	binary->probes.bpf->bss->handover = 0;
	return r;
}

int nginx_binary_move(struct nginx_binary *binary, struct probe *probe, const struct nginx_shared *shared,
		      struct nginx_reading *reading)
{
	if (binary->state == NGINX_BINARY_ATTACHED) {
		int r = move_probes(binary, probe, shared, reading->reference);

		if (r < 0) {
			if (!binary->warned_of_move)
				probe_log(probe, LOG_WARNING,
					  "cannot move the probes on %s, so its mount stays busy: %s",
					  binary->name, uprobe_explain(r));
			binary->warned_of_move = true;
			return r;
		}
		probe_log(probe, LOG_INFO, "moved the probes on %s to the mount of PID %d", binary->name,
			  reading->pid);
	} else {
		closep(&reading->lease);
	}
	take_view(binary, reading);
	return 0;
}

void nginx_binary_begin_detaching(struct nginx_binary *binary, struct uprobe_removals *removals)
{
	begin_removing(&binary->probes, removals);
}

void nginx_binary_detach(struct nginx_binary *binary, struct probe *probe)
{
	remove_probes(&binary->probes, probe);
	closep(&binary->lease);
}

void nginx_binary_free(struct nginx_binary *binary)
{
	closep(&binary->reference);
	buffer_free(&binary->detail);
	free(binary);
}

void nginx_binary_refresh(struct nginx_binary *binary, struct probe *probe)
{
	bool attached = binary->state == NGINX_BINARY_ATTACHED;
	struct requests_bpf *bpf = binary->probes.bpf;

	if (bpf)
		set_wall_offset(bpf);
	if (bpf && bpf->bss->ends_missed)
		add_warning(
			binary, &binary->warned_of_ends,
			"requests start but are never seen to end, so they are lost as \"unmatched\": the "
			"compiler may have inlined ngx_http_free_request");
	if (bpf && bpf->bss->layout_contradicted)
		add_warning(
			binary, &binary->warned_of_layout,
			"its requests are not laid out as its tables say, so their labels read \"unknown\"");
	if (bpf && bpf->bss->upstreams_contradicted)
		add_warning(
			binary, &binary->warned_of_upstreams,
			"its upstreams are not laid out as in nginx, so their names or tries are left out");
	if (binary->published || binary->state == NGINX_BINARY_FOREIGN)
		return;

	const char *detail = buffer_string(&binary->detail);
	probe_log(probe, attached && !binary->degraded ? LOG_INFO : LOG_WARNING, "%s %s: %s",
		  attached ? "watching" : "cannot attach to", binary->name, detail);
	probe_set_target(probe, binary->name, attached, "%s", detail);
	binary->published = true;
}
