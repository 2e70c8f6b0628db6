#include "probes/sets/io/records.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "probes/host/path.h"
#include "probes/sets/io/devices.h"
#include "probes/sets/io/names.h"
#include "probes/sets/io/notes.h"
#include "probes/sets/io/settings.h"
#include "probes/sets/io/stacks.h"
#include "probes/sets/io/top.h"
#include "probes/sockets/peer.h"

enum {
	SUBMITTER,
	DEVICE,
	LAYER,
	OP,
	SECTOR,
	BYTES,
	CAUSE,
	SYSCALL,
	DURATION,
	ERROR,
	FILE_PATH,
	PEER,
	DIGEST,
	STATEMENT,
	DETAILS,
	STACK,
	FIELDS,
};

const struct field io_fields[] = {
	[SUBMITTER] = { "submitter", "SUBMITTER", -16 },
	[DEVICE] = { "device", "DEVICE", -9, .role = FIELD_KIND },
	[LAYER] = { "layer" },
	[OP] = { "op", "OP", -7, .role = FIELD_KIND },
	[SECTOR] = { "sector", "SECTOR", 10 },
	[BYTES] = { "bytes", "BYTES", 8 },
	[CAUSE] = { "cause", "CAUSE", -10 },
	[SYSCALL] = { "syscall", "SYSCALL", -10 },
	[DURATION] = { "duration_seconds", "LATENCY", 8 },
	[ERROR] = { "error", "ERROR", -6, .role = FIELD_OUTCOME },
	[FILE_PATH] = { "file" },
	[PEER] = { "peer" },
	[DIGEST] = { "digest" },
	[STATEMENT] = { "statement" },
	/* The file, and then the peer and the statement where there is one. */
	[DETAILS] = { NULL, "FILE", 0 },
	[STACK] = { "stack" },
	[FIELDS] = { 0 },
};

struct io_records {
	struct io_notes *notes;
	struct io_stacks *stacks; /* with --stack */
	struct io_top *top;	  /* with --top */
	struct buffer text;
};

static struct kallsyms *read_kernel_symbols(struct probe *probe)
{
	_cleanup_fclose_ FILE *file = fopen("/proc/kallsyms", "re");
	struct kallsyms *symbols = NULL;
	int r = file ? kallsyms_read(file, &symbols) : -errno;

	if (r < 0)
		probe_log(
			probe, LOG_WARNING,
			"kernel frames will have no names: cannot read /proc/kallsyms: %s; it needs CAP_SYSLOG, and kernel.kptr_restrict below 2",
			strerror(-r));
	return symbols;
}

struct io_records *io_records_new(struct probe *probe, struct io_programs *programs)
{
	const struct io_settings *settings = probe->settings;
	struct io_records *records = calloc(1, sizeof(*records));

	if (!records)
		return NULL;
	records->notes = io_notes_new(io_programs_forget_note, programs);
	if (records->notes && !probe->recording)
		io_notes_keep_few(records->notes);
	if (settings->stack)
		records->stacks = io_stacks_new(probe, read_kernel_symbols(probe));
	if (settings->top)
		records->top = io_top_new(monotonic_ns());
	if (records->notes && (records->stacks || !settings->stack) && (records->top || !settings->top))
		return records;
	io_records_free(records);
	return NULL;
}

void io_records_free(struct io_records *records)
{
	if (!records)
		return;
	io_notes_free(records->notes);
	io_stacks_free(records->stacks);
	io_top_free(records->top);
	buffer_free(&records->text);
	free(records);
}

static const char *find_path(struct io_records *records, uint64_t id)
{
	const struct io_note *note = id ? io_notes_find(records->notes, id) : NULL;

	return note && note->count ? note->lines[0] : NULL;
}

/* In the daemon a device's id is that of all its blocks, whether a filesystem or a process has asked for
 * them. */
const char *io_records_path(const struct probe *probe, struct io_records *records,
			    const struct io_completion *event)
{
	return !probe->recording && event->header.cause == IO_METADATA ? NULL
								       : find_path(records, event->file);
}

/* Whether it is only the end of the path that is known already. */
static bool tells_less(const char *known, const char *path)
{
	const char *end = strchr(path, '/');

	return known && end != path && end && strlen(known) >= strlen(end) &&
	       strcmp(known + strlen(known) - strlen(end), end) == 0;
}

void io_records_note(struct io_records *records, const struct io_header *event, size_t size)
{
	const struct io_path_note *path = (const struct io_path_note *)event;
	const struct io_stack_note *stack = (const struct io_stack_note *)event;
	struct buffer *text = &records->text;

	text->size = 0;
	if (event->kind == IO_EVENT_PATH && size >= sizeof(*path)) {
		path_put_names(text, (const char *)(path + 1), size - sizeof(*path), path->whole);
		buffer_putc(text, '\0');
		if (!tells_less(find_path(records, path->id), buffer_string(text)))
			io_notes_put(records->notes, path->id, buffer_string(text), text->size);
	} else if (event->kind == IO_EVENT_STACK && size >= sizeof(*stack) && records->stacks) {
		io_stacks_describe(records->stacks, stack, find_path(records, stack->program), text);
		io_notes_put(records->notes, stack->id, buffer_string(text), text->size);
	}
}

static void add_to_top(struct probe *probe, struct io_records *records, const struct io_completion *event,
		       const struct record *record)
{
	const struct io_settings *settings = probe->settings;
	bool devices_named = settings->devices.count || settings->traced_devices.count;
	const char *what = record->subject.type == VALUE_TEXT ? record->subject.text : NULL;

	/* Each byte once, unless the user asked for the upper layer. */
	if (event->header.op > IO_WRITE || (!devices_named && io_device_is_stacked(event->device)) ||
	    !probe_record_wanted(probe, record))
		return;
	if (!what) {
		records->text.size = 0;
		buffer_printf(&records->text, "[%s on %s]", io_cause_name(event->header.cause),
			      event->device);
		what = buffer_string(&records->text);
	}
	io_top_add(records->top, record->task, what, event->header.op == IO_WRITE, event->bytes);
}

static struct value details(struct buffer *text, const struct value *values)
{
	if (values[PEER].type == VALUE_NULL && values[STATEMENT].type == VALUE_NULL)
		return values[FILE_PATH];
	text->size = 0;
	buffer_puts(text, values[FILE_PATH].type == VALUE_NULL ? "-" : values[FILE_PATH].text);
	if (values[PEER].type != VALUE_NULL)
		buffer_printf(text, " from %s", values[PEER].text);
	if (values[STATEMENT].type != VALUE_NULL) {
		buffer_puts(text, " for ");
		buffer_append(text, values[STATEMENT].text, values[STATEMENT].size);
	}
	return BYTES_VALUE(text->data, text->size);
}

static void offer(struct probe *probe, struct io_records *records, struct activities *activities,
		  const struct io_completion *event, bool has_sector, struct series *timed)
{
	const struct io_header *header = &event->header;
	const struct io_origin *origin = header->flags & IO_HAS_ORIGIN ? &event->origin : NULL;
	char syscall[IO_SYSCALL_TEXT_SIZE], peer[SOCKET_PEER_TEXT_SIZE];
	struct value values[FIELDS] = {
		[SUBMITTER] = text_value(event->submitter),
		[DEVICE] = text_value(event->device),
		[LAYER] = text_value(io_layer_name(event->device)),
		[OP] = text_value(io_op_name(header->op)),
		[SECTOR] = header->op == IO_FLUSH || !has_sector ? NULL_VALUE : UINT_VALUE(event->sector),
		[BYTES] = UINT_VALUE(event->bytes),
		[CAUSE] = text_value(io_cause_name(header->cause)),
		[DURATION] =
			header->flags & IO_HAS_DURATION ? DURATION_VALUE(event->duration_ns) : NULL_VALUE,
		[ERROR] = text_value(io_status_name(header->status)),
		[FILE_PATH] = text_value(io_records_path(probe, records, event)),
	};
	struct record record = {
		.time_ns = header->time_ns,
		.task = origin ? &origin->task : NULL,
		.failed = header->status != 0,
		.duration = values[DURATION],
		.subject = values[FILE_PATH],
		.values = values,
		.series = { timed },
	};

	if (probe->recording && event->file && values[FILE_PATH].type == VALUE_NULL)
		probe_count_lost(probe, LOSS_MAP_FULL, 1);
	if (records->top) {
		add_to_top(probe, records, event, &record);
		return;
	}
	if (origin) {
		const struct io_note *stack =
			origin->stack ? io_notes_find(records->notes, origin->stack) : NULL;
		const struct activity *statement =
			origin->activity && activities ? activity_find(activities, origin->activity) : NULL;

		if (origin->stack && !stack)
			probe_count_lost(probe, LOSS_MAP_FULL, 1);
		if (probe->recording)
			values[SYSCALL] = text_value(io_syscall_name(origin->syscall, syscall));
		values[PEER] = text_value(socket_peer_format(&origin->peer, peer));
		if (stack)
			values[STACK] = LINES_VALUE(stack->lines, stack->count);
		if (statement)
			values[DIGEST] = text_value(statement->digest.shown);
		if (statement && statement->text)
			record.other_subject = values[STATEMENT] =
				BYTES_VALUE(statement->text, statement->text_size);
	}
	values[DETAILS] = details(&records->text, values);
	probe_offer(probe, &record);
}

void io_records_completion(struct probe *probe, struct io_records *records, struct activities *activities,
			   const struct io_completion *event, size_t size, struct series *timed)
{
	struct io_completion whole = { 0 };

	memcpy(&whole, event, MIN(size, sizeof(whole)));
	offer(probe, records, activities, &whole, size >= sizeof(whole), timed);
}

bool io_records_match(const void *own, const struct record *record)
{
	const struct value *sector = &record->values[SECTOR], *bytes = &record->values[BYTES];
	const struct io_settings *settings = own;
	uint64_t first, last;

	if (settings->sectors && io_parse_sectors(settings->sectors, &first, &last) &&
	    (sector->type == VALUE_NULL || !bytes->number || sector->number > last ||
	     sector->number + bytes->number / 512 <= first))
		return false;
	return io_device_is_among(IO_SYSFS_DEVICES,
				  record->values[DEVICE].type == VALUE_TEXT ? record->values[DEVICE].text
									    : "",
				  &settings->traced_devices);
}

void io_records_draw(struct io_records *records, struct buffer *out)
{
	io_top_draw(records->top, monotonic_ns(), out);
}
