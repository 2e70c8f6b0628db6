#include "probes/sets/nginx/binary.h"

#include <errno.h>

#include "base/clock.h"
#include "probes/sets/nginx/processes.skel.h"
#include "probes/sets/nginx/requests.skel.h"
#include "probes/sets/nginx/settings.h"

struct plan {
	struct probe *probe;
	const struct processes_bpf *shared;
	const struct nginx_reading *reading;
	bool used[NGINX_HOOKS];
};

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
static int choose_hooks(struct nginx_binary *binary, const struct nginx_settings *settings, struct plan *plan)
{
	bool labelled = !plan->reading->layout_problem;

	if (!plan->reading->found[NGINX_HOOK_END] || (!plan->reading->found[NGINX_HOOK_START] && !labelled)) {
		const char *separator = "cannot find ";

		for (size_t i = 0; i < NGINX_HOOKS; i++)
			if (!plan->reading->found[i] && i != NGINX_HOOK_SPECIAL) {
				buffer_printf(&binary->detail, "%s%s", separator, nginx_hook_functions[i]);
				separator = " or ";
			}
		buffer_puts(&binary->detail, " in .dynsym, .symtab or a separate debug file; install its "
					     "debug symbols, or link it with -Wl,-E as stock builds are");
		return -ENOEXEC;
	}

	plan->used[NGINX_HOOK_END] = true;
	plan->used[NGINX_HOOK_SPECIAL] = plan->reading->found[NGINX_HOOK_SPECIAL] && labelled;
	plan->used[NGINX_HOOK_START] = plan->reading->found[NGINX_HOOK_START] &&
				       (settings->resolution == NGINX_MICROSECOND || !labelled);
	return 0;
}

static void set_wall_offset(struct requests_bpf *bpf)
{
	/* In this order it errs on the late side, which is the safe one. */
	uint64_t monotonic = monotonic_ns();

	bpf->bss->wall_offset_ns = (int64_t)(clock_ns(CLOCK_REALTIME) - monotonic);
}

static int load(struct nginx_binary *binary, const struct plan *plan)
{
	static const char *const shared[] = { "nginx_seats", "nginx_in_flight", "nginx_scratch",
					      "nginx_name_cache" };
	struct requests_bpf *bpf = binary->bpf = requests_bpf__open_opts(probe_open_options(plan->probe));

	if (!bpf)
		return -errno;
	bpf->rodata->layout = plan->reading->layout;
	bpf->rodata->end_address = plan->reading->sites[NGINX_HOOK_END].address;
	bpf_program__set_autoload(bpf->progs.nginx_special, plan->used[NGINX_HOOK_SPECIAL]);
	bpf_program__set_autoload(bpf->progs.nginx_start, plan->used[NGINX_HOOK_START]);
	set_wall_offset(bpf);

	for (size_t i = 0; i < ELEMENTSOF(shared); i++) {
		int r = bpf_map__reuse_fd(bpf_object__find_map_by_name(bpf->obj, shared[i]),
					  bpf_object__find_map_fd_by_name(plan->shared->obj, shared[i]));
		if (r < 0)
			return r;
	}
	return probe_load(plan->probe, bpf->skeleton);
}

static int load_and_attach(struct nginx_binary *binary, const struct plan *plan)
{
	int r = load(binary, plan);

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
			r = uprobe_attach(programs[i], binary->reference, &plan->reading->sites[i],
					  &binary->links[i]);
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
		emulated += plan->used[i] && plan->reading->sites[i].emulated;
	}
	buffer_printf(out, "%s resolution, %u of %u probes on emulated instructions",
		      plan->used[NGINX_HOOK_START] ? "microsecond" : "millisecond", emulated, used);

	size_t healthy = out->size;
	if (plan->reading->layout_problem)
		buffer_printf(out, "; latency only, with the labels \"unknown\", because %s",
			      plan->reading->layout_problem);
	else if (!plan->reading->found[NGINX_HOOK_SPECIAL])
		buffer_printf(out, "; %s is missing, so an error_page will change the location",
			      nginx_hook_functions[NGINX_HOOK_SPECIAL]);
	if (!plan->reading->found[NGINX_HOOK_START] && settings->resolution == NGINX_MICROSECOND)
		buffer_printf(out, "; microseconds need %s, which is missing",
			      nginx_hook_functions[NGINX_HOOK_START]);
	binary->degraded = out->size > healthy;
}

struct nginx_binary *nginx_binary_new(struct probe *probe, const struct processes_bpf *shared,
				      struct nginx_reading *reading)
{
	struct nginx_binary *binary = malloc(sizeof(*binary));
	struct plan plan = { probe, shared, reading };
	int r;

	if (!binary)
		return NULL;
	*binary = (struct nginx_binary){
		.id = reading->id,
		.reference = TAKE_FD(reading->reference),
		.lease = TAKE_FD(reading->lease),
		.stamp = reading->stamp,
	};
	memcpy(binary->name, reading->name, sizeof(binary->name));
	r = check_reading(binary, reading);
	r = r ?: choose_hooks(binary, probe->settings, &plan);
	r = r ?: load_and_attach(binary, &plan);
	if (r < 0) {
		binary->transient = r == -EMFILE || r == -ENFILE || r == -ENOMEM;
		nginx_binary_detach(binary, probe);
	} else {
		binary->state = NGINX_BINARY_ATTACHED;
		describe(binary, probe->settings, &plan);
	}
	return binary;
}

void nginx_binary_begin_detaching(struct nginx_binary *binary, struct uprobe_removals *removals)
{
	for (size_t i = NGINX_HOOKS; i-- > 0;)
		uprobe_remove(removals, TAKE_PTR(binary->links[i]));
}

void nginx_binary_detach(struct nginx_binary *binary, struct probe *probe)
{
	struct uprobe_removals removals = { 0 };

	nginx_binary_begin_detaching(binary, &removals);
	uprobe_finish_removals(&removals);
	if (binary->bpf)
		probe_forget(probe, binary->bpf->skeleton);
	requests_bpf__destroy(TAKE_PTR(binary->bpf));
	closep(&binary->lease);
}

void nginx_binary_free(struct nginx_binary *binary)
{
	close(binary->reference);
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
