/* The opens set: who opens which file, and what fails. */
#include <bpf/bpf.h>
#include <errno.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/errno_name.h"
#include "probes/probe_set.h"
#include "probes/sets/opens/decode.h"
#include "probes/sets/opens/hooks.h"
#include "probes/sets/opens/opens.skel.h"
#include "probes/sets/opens/requests.h"

struct opens_settings {
	struct pair_list watches;
	struct string_list errors, keep_errors;
};

struct opens {
	struct opens_bpf *skeleton;
	bool sees_io_uring;
	bool errors_kept[OPENS_ERRORS];
	struct table requests;
	struct buffer path, flags;
	struct buffer real_path; /* of the open that is being reported */
};

static bool check_watch(const char *pattern, struct buffer *why)
{
	if (strchr("/*?[", *pattern))
		return true;
	buffer_puts(why, "the pattern is matched against the full path, so start it with / or *");
	return false;
}

static bool check_error(const char *name, struct buffer *why)
{
	if (errno_from_name(name))
		return true;
	buffer_puts(why, "expected the name of an errno, such as EACCES or ENOENT");
	return false;
}

static const struct setting settings[] = {
	{ "keep_errors", SETTING_LIST, offsetof(struct opens_settings, keep_errors),
	  "EACCES, EPERM, EROFS, EMFILE, ENFILE, ENOSPC, EDQUOT, EIO",
	  "The daemon keeps records of opens that fail with one of these errors.", .check = check_error },
	{ "watch", SETTING_PAIRS, offsetof(struct opens_settings, watches), NULL,
	  "Counts the opens whose full or real path matches a pattern, under its name.", .check = check_watch,
	  .live = true },
	{ 0 },
};

static const struct setting trace_options[] = {
	{ "error", SETTING_LIST, offsetof(struct opens_settings, errors), NULL,
	  "Only opens that fail with one of these errors.", .check = check_error, .argument = "ERRNO,...",
	  .filters = true },
	{ 0 },
};

enum {
	OPENS,
	WATCH_OPENS
};

static const struct metric_spec metrics[] = {
	[OPENS] = { "sonde_file_opens_total",
		    METRIC_COUNTER,
		    "Attempts to open a file, by process and result.",
		    { WHO_LABELS, UNBOUNDED_LABEL("comm"), LABEL("result") } },
	[WATCH_OPENS] = { "sonde_file_watch_opens_total",
			  METRIC_COUNTER,
			  "Attempts to open a file whose path matches a watch.",
			  { WHO_LABELS, UNBOUNDED_LABEL("comm"), LABEL("result"), LABEL("watch") } },
	{ 0 },
};

/* clang-format off */
static const struct top_view views[] = {
	{ .keys = { { "comm" }, WHO_KEYS },
	  .figures = { { "OPENS", FIGURE_COUNT, OPENS },
		       { "ENOENT", FIGURE_COUNT, OPENS, { "result", "ENOENT" } },
		       { "ERRORS", FIGURE_FAULTS, OPENS, { "result", "@(ok|ENOENT)", .negated = true } } },
	  .overview = true },
	{ .keys = { { "result", "error" }, { "comm" }, WHO_KEYS },
	  .figures = { { "OPENS", FIGURE_COUNT, OPENS, { "result", "ok", .negated = true } } } },
	{ .keys = { { "watch" }, { "result" }, { "comm" }, WHO_KEYS },
	  .figures = { { "OPENS", FIGURE_COUNT, WATCH_OPENS } },
	  .no_total = true },
	{ 0 },
};
/* clang-format on */

#define ERROR_FIELD 2

static const struct field fields[] = {
	{ "syscall" },
	{ "fd", "FD", 4 },
	[ERROR_FIELD] = { "error", "ERR", -7, .role = FIELD_OUTCOME },
	{ "path", "PATH", .role = FIELD_KIND },
	{ "full_path", .role = FIELD_KIND },
	{ "flags" },
	{ "flag_names" },
	{ "truncated" },
	{ "real_path" },
	{ 0 },
};

/*
 * Gives up on a request that has waited too long, or for which there is no room. If the kernel no longer has
 * it, or has a later one at the same address, its end counts as the loss.
 */
static void on_request_exit(void *user, void *entry, enum table_exit why)
{
	const struct opens_event *event = ((struct request *)entry)->event;
	struct probe *probe = user;
	const struct opens *opens = probe->state;
	struct opens_flight flight;
	int pending;

	if (why != TABLE_EVICTED)
		return;
	pending = bpf_map__fd(opens->skeleton->maps.opens_pending);
	if (bpf_map_lookup_elem(pending, &event->request, &flight) == 0 &&
	    flight.started_ns <= event->header.time_ns && bpf_map_delete_elem(pending, &event->request) == 0)
		probe_count_lost(probe, LOSS_UNMATCHED, 1);
}

static bool lists_error(const struct string_list *names, int error)
{
	for (size_t i = 0; i < names->count; i++)
		if (errno_from_name(names->items[i]) == error)
			return true;
	return false;
}

static int opens_load(struct probe *probe)
{
	const struct opens_settings *config = probe->settings;
	struct opens *opens = probe->state;

	for (int error = 1; error < OPENS_ERRORS; error++)
		opens->errors_kept[error] = lists_error(&config->keep_errors, error);
	probe->filter.failures_only |= config->errors.count > 0;
	opens->requests = (struct table){ .max_entries = REQUESTS_MAX,
					  .max_bytes = REQUESTS_BYTES_MAX,
					  .on_exit = on_request_exit,
					  .user = probe };
	opens->skeleton = opens_bpf__open_opts(probe_open_options(probe));
	if (!opens->skeleton)
		return probe_fail(probe, errno, "cannot open the BPF object: %m");
	opens->skeleton->rodata->has_watches = config->watches.count;
	memcpy(opens->skeleton->rodata->errors_kept, opens->errors_kept, sizeof(opens->errors_kept));
	opens->sees_io_uring = opens_choose_io_uring_programs(probe, opens->skeleton);
	return opens_load_and_attach(probe, opens->skeleton);
}

static int opens_start(struct probe *probe)
{
	const struct opens *opens = probe->state;

	probe_set_target(probe, "syscalls", true, "open, creat, openat and openat2, 64-bit and 32-bit");
	probe_set_target(
		probe, "io_uring", opens->sees_io_uring, "%s",
		opens->sees_io_uring
			? "openat and openat2 requests"
			: "this kernel has no io_uring, or one too old to show its requests (before 5.10.162 or 5.15)");
	return 0;
}

static bool opens_configure(struct probe *probe, const void *old)
{
	const struct pair_list *before = &((const struct opens_settings *)old)->watches;
	const struct pair_list *now = &((const struct opens_settings *)probe->settings)->watches;

	/* Without a watch, the programs are loaded without the code that reads paths. */
	if (!before->count || !now->count)
		return false;
	for (size_t i = 0; probe->counting && i < before->count; i++)
		if (!pair_list_has(now, &before->items[i]))
			metric_drop(probe->metrics[WATCH_OPENS], "watch", before->items[i].name);
	return true;
}

static void opens_unload(struct probe *probe)
{
	struct opens *opens = probe->state;

	opens_bpf__destroy(opens->skeleton);
	table_clear(&opens->requests);
	buffer_free(&opens->path);
	buffer_free(&opens->real_path);
	buffer_free(&opens->flags);
}

/* NULL unless the real path is known, and is not the full path over again. */
static const char *other_path(struct opens *opens, bool has_full_path)
{
	const char *real = buffer_string(&opens->real_path);

	return *real && !(has_full_path && strcmp(real, buffer_string(&opens->path)) == 0) ? real : NULL;
}

static void count(struct probe *probe, const struct opens_event *event, size_t size)
{
	const struct pair_list *watches = &((const struct opens_settings *)probe->settings)->watches;
	const char *labels[] = { event->task.comm,
				 event->header.result < 0 ? errno_name(event->header.result) : "ok", NULL };
	struct opens *opens = probe->state;
	const char *full, *real;

	series_add(probe_series(probe, OPENS, &event->task, labels), 1);
	if (watches->count == 0)
		return;
	full = opens_full_path(event, size, &opens->path) ? buffer_string(&opens->path) : NULL;
	real = other_path(opens, full);
	for (const struct pair *watch = watches->items; watch < watches->items + watches->count; watch++) {
		labels[2] = watch->name;
		if ((full && opens_watch_matches(watch->value, full)) ||
		    (real && opens_watch_matches(watch->value, real)))
			series_add(probe_series(probe, WATCH_OPENS, &event->task, labels), 1);
	}
}

static bool is_kept(const struct opens *opens, int result)
{
	return result < 0 && result > -OPENS_ERRORS && opens->errors_kept[-result];
}

static bool opens_matches(const void *own, const struct record *record)
{
	const struct string_list *errors = &((const struct opens_settings *)own)->errors;
	const struct value *error = &record->values[ERROR_FIELD];

	return errors->count == 0 ||
	       (error->type == VALUE_TEXT && lists_error(errors, errno_from_name(error->text)));
}

static void offer(struct probe *probe, const struct opens_event *event, size_t size)
{
	static const char *const routes[OPENS_ROUTES] = { "open", "creat", "openat", "openat2", "io_uring" };
	const struct opens_settings *config = probe->settings;
	const struct opens_header *header = &event->header;
	struct opens *opens = probe->state;
	int error = header->result < 0 ? MIN(-header->result, ERRNO_MAX) : 0;
	struct record record = { .time_ns = header->time_ns,
				 .task = &event->task,
				 .failed = error,
				 .routine = !is_kept(opens, header->result) };

	if (config->errors.count && !lists_error(&config->errors, error))
		return;
	if (opens_name(event, size))
		record.subject = BYTES_VALUE(event->text, header->name_size - 1U);
	if (opens_full_path(event, size, &opens->path))
		record.other_subject = BYTES_VALUE(opens->path.data, opens->path.size);
	opens->flags.size = 0;
	opens_put_flags(&opens->flags, event->flags);
	record.values = (const struct value[]){
		text_value(routes[header->route]),
		error					? INT_VALUE(-1)
		: header->marks & OPENS_REGISTERED_FILE ? NULL_VALUE
							: INT_VALUE(header->result),
		text_value(error ? errno_name(error) : NULL),
		record.subject,
		record.other_subject,
		UINT_VALUE(event->flags),
		text_value(buffer_string(&opens->flags)),
		BOOL_VALUE((header->marks & OPENS_TRUNCATED) != 0),
		text_value(buffer_string(&opens->real_path)),
	};
	if (other_path(opens, record.other_subject.type != VALUE_NULL) &&
	    !probe_record_wanted(probe, &record))
		record.other_subject = BYTES_VALUE(opens->real_path.data, opens->real_path.size);
	probe_offer(probe, &record);
}

static void report(struct probe *probe, const struct opens_event *event, size_t size)
{
	if (probe->counting)
		count(probe, event, size);
	if (probe_wants_record(probe, is_kept(probe->state, event->header.result), 0))
		offer(probe, event, size);
}

static bool complete_request(struct probe *probe, const void *event, size_t size)
{
	const struct opens_completion *completion = event;
	const struct opens_event *with_path = event;
	struct opens *opens = probe->state;
	struct request *request = requests_find(
		&opens->requests, size < OPENS_TEXT_OFFSET ? &completion->request : &with_path->request);

	if (!request) {
		probe_count_lost(probe, LOSS_UNMATCHED, 1);
		return false;
	}
	request->event->header.time_ns = completion->header.time_ns;
	request->event->header.result = completion->header.result;
	report(probe, request->event, request->size);
	table_remove(&opens->requests, request);
	return true;
}

static bool opens_on_event(struct probe *probe, const void *event, size_t size)
{
	const struct opens_header *header = event;
	struct opens *opens = probe->state;

	opens->real_path.size = 0;
	if (header->marks & OPENS_REAL_PATH)
		opens_real_path(event, size, &opens->real_path);
	if (header->marks & OPENS_REQUEST_ENDS)
		return complete_request(probe, event, size);
	if (header->marks & OPENS_REQUEST_STARTS) {
		requests_add(&opens->requests, event, size);
		return false;
	}
	report(probe, event, size);
	return true;
}

static void opens_tick(struct probe *probe, uint64_t now_ns)
{
	struct opens *opens = probe->state;
	uint64_t stale_ns = now_ns - MIN(now_ns, REQUEST_SECONDS_MAX * NS_PER_S);

	while (requests_older(&opens->requests, stale_ns))
		table_evict(&opens->requests);
}

const struct probe_set opens_set = {
	.name = "opens",
	.summary = "who opens which file, and what fails",
	.settings = settings,
	.trace_options = trace_options,
	.settings_size = sizeof(struct opens_settings),
	.state_size = sizeof(struct opens),
	.ring_size = "4M",
	.metrics = metrics,
	.views = views,
	.fields = fields,
	.stands_alone = true,
	.load = opens_load,
	.unload = opens_unload,
	.start = opens_start,
	.configure = opens_configure,
	.on_event = opens_on_event,
	.tick = opens_tick,
	.matches = opens_matches,
};
