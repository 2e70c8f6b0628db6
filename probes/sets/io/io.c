/* The io set: block I/O, charged to the process that caused it. io.bpf.c has the plan of the kernel side. */
#include <errno.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "exporters/series_hash.h"
#include "probes/activity/service.h"
#include "probes/sets/io/devices.h"
#include "probes/sets/io/names.h"
#include "probes/sets/io/records.h"
#include "probes/sets/io/settings.h"
#include "probes/sets/io/summary_report.h"

enum {
	BYTES,
	OPERATIONS,
	DURATION,
	ERRORS,
};

static const struct metric_spec metrics[] = {
	[BYTES] = { "sonde_block_io_bytes_total",
		    METRIC_COUNTER,
		    "Bytes of block I/O, by the process that caused them.",
		    { WHO_LABELS, UNBOUNDED_LABEL("comm"), LABEL("device"), LABEL("layer"), LABEL("op"),
		      LABEL("cause") } },
	[OPERATIONS] = { "sonde_block_io_operations_total",
			 METRIC_COUNTER,
			 "Block I/O requests, by the process that caused their first bytes.",
			 { WHO_LABELS, UNBOUNDED_LABEL("comm"), LABEL("device"), LABEL("layer"), LABEL("op"),
			   LABEL("cause") } },
	[DURATION] = { "sonde_block_io_duration_seconds",
		       METRIC_HISTOGRAM,
		       "Time from the submission of a block I/O request to its completion.",
		       { WHO_LABELS, LABEL("device"), LABEL("layer"), LABEL("op") } },
	[ERRORS] = { "sonde_block_io_errors_total",
		     METRIC_COUNTER,
		     "Block I/O requests that failed.",
		     { LABEL("device"), LABEL("op"), LABEL("error") } },
	{ 0 },
};

/* clang-format off */
static const struct top_view views[] = {
	{ .keys = { { "device" }, { "layer", .overlaps = true } },
	  .figures = { { "OPS", FIGURE_COUNT, OPERATIONS },
		       { "READ", FIGURE_BYTES, BYTES, { "op", "read" } },
		       { "WRITE", FIGURE_BYTES, BYTES, { "op", "write" } },
		       LATENCY_FIGURES(DURATION) },
	  .overview = true },
	{ .keys = { { "error" }, { "device" }, { "op" } },
	  .figures = { { "ERRORS", FIGURE_FAULTS, ERRORS } },
	  .overview = true, .no_total = true },
	{ .keys = { { "comm" }, WHO_KEYS, { "device" } },
	  .figures = { { "BYTES", FIGURE_BYTES, BYTES, { "op", "@(read|write)" } },
		       { "READ", FIGURE_BYTES, BYTES, { "op", "read" } },
		       { "WRITE", FIGURE_BYTES, BYTES, { "op", "write" } },
		       { "OPS", FIGURE_COUNT, OPERATIONS } },
	  .no_total = true },
	{ .keys = { { "op" }, { "device" } },
	  .figures = { { "OPS", FIGURE_COUNT, OPERATIONS }, LATENCY_FIGURES(DURATION) },
	  .no_total = true },
	{ 0 },
};
/* clang-format on */

struct io_state {
	struct io_programs *programs;
	struct io_records *records; /* if any are wished for */
	struct activity_member member;
	struct io_summary *summary; /* while records are kept; it is the set's heirloom */
	uint64_t wall_offset_ns;
};

static int io_load(struct probe *probe)
{
	const struct io_settings *settings = probe->settings;
	struct io_state *state = probe->state;
	int r;

	probe->own_view = settings->top;
	r = io_programs_load(probe, &state->programs);
	if (r < 0 || !(probe->recording || probe->wish.failed))
		return r;
	state->records = io_records_new(probe, state->programs);
	return state->records ? 0 : probe_fail(probe, ENOMEM, "out of memory");
}

static void io_unload(struct probe *probe)
{
	struct io_state *state = probe->state;

	io_records_free(state->records);
	io_programs_free(state->programs);
}

static void describe(void *user, const struct io_completion *event, union io_subject *subject)
{
	const struct task_id *task = event->header.flags & IO_HAS_ORIGIN ? &event->origin.task : NULL;
	bool is_data = event->header.cause == IO_FOREGROUND || event->header.cause == IO_WRITEBACK;
	struct probe *probe = user;
	const char *path = io_records_path(probe, ((struct io_state *)probe->state)->records, event);

	*subject = (union io_subject){ {
		.device = event->device,
		.name = *probe_cgroup_name(probe, task ? task->cgroup_id : 0),
		.comm = task ? task->comm : "",
		.file = path ?: "",
		.kind = path	  ? IO_KIND_FILE
			: is_data ? IO_KIND_OTHER
				  : io_cause_name(event->header.cause),
	} };
}

static void free_summary(void *summary)
{
	io_summary_free(summary);
}

static int start_summary(struct probe *probe, struct io_state *state)
{
	void **heirloom = probe_heirloom(probe);

	if (!probe->keep_ns) {
		io_summary_free(TAKE_PTR(*heirloom));
		return 0;
	}
	state->summary = *heirloom = *heirloom ?: io_summary_new(clock_ns(CLOCK_REALTIME));
	if (!state->summary)
		return probe_fail(probe, ENOMEM, "out of memory");
	io_summary_set_describer(state->summary, describe, probe);
	return 0;
}

static void io_tick(struct probe *probe, uint64_t now_ns)
{
	struct io_state *state = probe->state;

	if (state->summary) {
		state->wall_offset_ns = clock_ns(CLOCK_REALTIME) - monotonic_ns();
		io_summary_set_limits(state->summary, probe->keep_ns, probe->summary_bytes);
		io_summary_advance(state->summary, now_ns + state->wall_offset_ns);
	}
	io_programs_refresh(probe, state->programs, now_ns);
	io_programs_find_unseen(probe, state->programs, now_ns - NS_PER_S);
	io_programs_sweep(probe, state->programs, now_ns);
}

static void io_collect(struct probe *probe)
{
	struct io_state *state = probe->state;

	io_programs_find_unseen(probe, state->programs, UINT64_MAX);
	io_programs_warn(probe, state->programs);
}

static bool io_configure(struct probe *probe, const void *old _unused_)
{
	const struct io_settings *settings = probe->settings;

	if (probe->counting)
		metric_set_buckets(probe->metrics[DURATION], &settings->buckets);
	return true;
}

static int io_start(struct probe *probe)
{
	struct io_state *state = probe->state;
	int r = start_summary(probe, state);

	activities_enter(&state->member, probe, ACTIVITY_OBSERVER);
	io_configure(probe, NULL);
	io_tick(probe, monotonic_ns());
	return r;
}

static void io_stop(struct probe *probe)
{
	struct io_state *state = probe->state;

	activities_leave(&state->member);
	if (state->summary)
		io_summary_set_describer(TAKE_PTR(state->summary), NULL, NULL);
}

static struct series *look_up(struct probe *probe, size_t metric, const struct io_completion *event)
{
	const struct task_id *task = event->header.flags & IO_HAS_ORIGIN ? &event->origin.task : NULL;
	const char *labels[] = { task ? task->comm : "", event->device, io_layer_name(event->device),
				 io_op_name(event->header.op), io_cause_name(event->header.cause) };

	return probe_series(probe, metric, task, metric == DURATION ? labels + 1 : labels);
}

/* One hash of the bytes behind the labels serves three families. */
static struct series_hash key_of(const struct io_completion *event)
{
	struct {
		char device[IO_DEVICE_NAME_SIZE], task[offsetof(struct task_id, tid)];
		uint8_t op, cause;
	} key = { .op = event->header.op, .cause = event->header.cause };

	memcpy(key.device, event->device, sizeof(key.device));
	if (event->header.flags & IO_HAS_ORIGIN)
		memcpy(key.task, &event->origin.task, sizeof(key.task));
	return series_hash_of(&key, sizeof(key));
}

static struct series *series_of(struct probe *probe, size_t metric, struct series_hash key,
				const struct io_completion *event)
{
	return metric_recall(probe->metrics[metric], key)
		       ?: metric_remember(probe->metrics[metric], key, look_up(probe, metric, event));
}

static void count_bytes(struct probe *probe, struct series_hash key, const struct io_completion *event)
{
	struct io_state *state = probe->state;

	series_add(series_of(probe, BYTES, key, event), event->bytes);
	if (state->summary && event->header.op <= IO_WRITE &&
	    io_summary_count(state->summary, event->header.time_ns + state->wall_offset_ns, key, event) < 0)
		probe_count_lost(probe, LOSS_MAP_FULL, 1);
}

/* Returns the histogram that observed it, if any did. */
static struct series *count(struct probe *probe, const struct io_completion *event)
{
	const struct io_header *header = &event->header;
	struct series_hash key = key_of(event);
	struct series *timed;

	if (event->bytes && !(header->flags & IO_REFUSED))
		count_bytes(probe, key, event);
	if (header->flags & IO_UNSEEN && event->requests)
		series_add(series_of(probe, OPERATIONS, key, event), event->requests);
	if (!(header->flags & IO_FIRST_PIECE))
		return NULL;
	if (header->status) {
		const char *labels[] = { event->device, io_op_name(header->op),
					 io_status_name(header->status) };

		series_add(probe_series(probe, ERRORS, NULL, labels), 1);
	}
	if (!(header->flags & IO_ENDS_REQUEST))
		return NULL;
	series_add(series_of(probe, OPERATIONS, key, event), 1);
	timed = header->flags & IO_HAS_DURATION ? series_of(probe, DURATION, key, event) : NULL;
	series_observe(timed, event->duration_ns);
	return timed;
}

static void charge_activity(struct activities *activities, const struct io_completion *event)
{
	if (event->header.flags & IO_HAS_ORIGIN && event->origin.activity && event->header.op <= IO_WRITE &&
	    !io_device_is_stacked(event->device))
		activity_add_io(activities, event->origin.activity, io_op_name(event->header.op),
				event->bytes);
}

static bool io_on_event(struct probe *probe, const void *event, size_t size)
{
	const struct io_completion *completion = event;
	const struct io_header *header = event;
	struct io_state *state = probe->state;
	struct activities *activities;
	struct series *timed;

	if (header->kind == IO_EVENT_LOW_ROOM) {
		io_programs_make_room(probe, state->programs);
		return false;
	}
	if (header->kind != IO_EVENT_COMPLETION) {
		if (state->records)
			io_records_note(state->records, header, size);
		return false;
	}
	/* Mounting reads the disk, so this is the first sign of a new filesystem or module. */
	io_programs_refresh(probe, state->programs, header->time_ns);
	if (header->flags & IO_UNSEEN)
		probe_count_lost(probe, LOSS_UNMATCHED, completion->requests);
	activities = activities_of(&state->member);
	if (activities)
		charge_activity(activities, event);
	timed = probe->counting ? count(probe, event) : NULL;
	/* A request is counted once, so it is kept once, as its first piece. */
	if ((probe->recording || header->flags & IO_FIRST_PIECE) &&
	    probe_wants_record(probe, header->status,
			       header->flags & IO_HAS_DURATION ? completion->duration_ns : 0))
		io_records_completion(probe, state->records, activities, event, size, timed);
	return true;
}

static void io_draw(struct probe *probe, struct buffer *out)
{
	struct io_state *state = probe->state;

	io_records_draw(state->records, out);
}

static int io_answer(struct probe *probe, char *question, struct buffer *reply)
{
	return io_summary_answer(((struct io_state *)probe->state)->summary, question, reply);
}

static int io_check(const void *settings, struct buffer *cause)
{
	const struct string_list *names = &((const struct io_settings *)settings)->devices;

	for (size_t i = 0; i < names->count; i++) {
		if (io_device_resolve(IO_SYSFS_DEVICES, names->items[i], &(struct io_watch){ 0 }) != -ENOTBLK)
			continue;
		buffer_printf(cause, "%s is not a block device", names->items[i]);
		return -ENOTBLK;
	}
	return 0;
}

const struct probe_set io_set = {
	.name = "io",
	.summary = "which process caused each block I/O, and how long it took",
	.settings = io_settings_table,
	.trace_options = io_trace_options,
	.settings_size = sizeof(struct io_settings),
	.state_size = sizeof(struct io_state),
	.ring_size = "4M",
	.metrics = metrics,
	.views = views,
	.fields = io_fields,
	.timed = true,
	.services = (const struct probe_service *const[]){ &activity_service, NULL },
	.check = io_check,
	.load = io_load,
	.unload = io_unload,
	.start = io_start,
	.configure = io_configure,
	.stop = io_stop,
	.on_event = io_on_event,
	.tick = io_tick,
	.collect = io_collect,
	.draw = io_draw,
	.matches = io_records_match,
	.answer = io_answer,
	.print_summary = io_summary_print,
	.free_heirloom = free_summary,
};
