/* An answer is the time at which the summary starts, and then for each row its amount and its texts. */
#include "probes/sets/io/summary_report.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "probes/core/filter.h"
#include "probes/sets/io/devices.h"
#include "probes/sets/io/names.h"
#include "probes/sets/io/settings.h"

static const struct field fields[] = {
	{ "device", "DEVICE", -9 },
	{ "layer" },
	{ "pid", "PID", -7 },
	{ "comm", "COMM", -15 },
	{ "unit", "UNIT", -20, .wide = true },
	{ "container_id" },
	{ "pod_uid" },
	{ "container" },
	{ "pod" },
	{ "namespace" },
	{ "kind" },
	{ "file" },
	{ "read_bytes" },
	{ "written_bytes" },
	{ NULL, "CONTAINER", -12, .wide = true },
	{ NULL, "READ", 7 },
	{ NULL, "WRITTEN", 7 },
	{ NULL, "FILE", 0 },
	{ 0 },
};

/* ---- In the daemon ---- */

int io_summary_answer(struct io_summary *summary, char *question, struct buffer *reply)
{
	_cleanup_(io_ranking_clear) struct io_ranking sum = { 0 };
	uint64_t since_ns, until_ns;

	if (strncmp(question, "summary ", strlen("summary ")) != 0) {
		buffer_puts(reply, "the only question for the set io is \"summary SINCE UNTIL\"");
		return -EINVAL;
	}
	if (!summary) {
		buffer_puts(reply, "it keeps no summary, since keep in [events] is 0; set it and reload");
		return -ENODATA;
	}
	since_ns = strtoull(strchr(question, ' '), &question, 10);
	until_ns = strtoull(question, NULL, 10);
	reply->failed = io_summary_sum(summary, since_ns, until_ns, &sum) < 0;
	io_ranking_fold(&sum, IO_ANSWER_ROWS);
	buffer_append(reply, &(uint64_t){ io_summary_start_ns(summary) }, sizeof(uint64_t));
	for (size_t row = 0; row < sum.count; row++) {
		const char *const *texts = sum.rows[row].subject->texts;

		buffer_append(reply, &sum.rows[row].amount, sizeof(struct io_amount));
		for (size_t i = 0; i < IO_SUBJECT_TEXTS; i++)
			buffer_append(reply, texts[i], strlen(texts[i]) + 1);
	}
	return 0;
}

/* ---- In the command ---- */

/* Returns whether there was a whole one. */
static bool read_row(const struct buffer *answer, size_t *offset, union io_subject *subject,
		     struct io_amount *amount)
{
	size_t at = *offset + sizeof(*amount);

	for (size_t i = 0; i < IO_SUBJECT_TEXTS; i++) {
		const char *end =
			at < answer->size ? memchr(answer->data + at, '\0', answer->size - at) : NULL;

		if (!end)
			return false;
		subject->texts[i] = answer->data + at;
		at = end + 1 - answer->data;
	}
	memcpy(amount, answer->data + *offset, sizeof(*amount));
	*offset = at;
	return true;
}

static bool is_wanted(const struct summary_request *request, const struct record_filter *filter,
		      const union io_subject *subject)
{
	const struct io_settings *settings = request->settings;
	struct task_id task = { 0 };
	const struct record record = { .task = &task, .subject = text_value(subject->file) };

	strncpy(task.comm, subject->comm, COMM_SIZE - 1);
	return io_device_is_among(IO_SYSFS_DEVICES, subject->device, &settings->traced_devices) &&
	       record_filter_passes(filter, request->set, &record, &subject->name);
}

static int read_wanted_rows(const struct summary_request *request, const struct buffer *answer,
			    struct io_ranking *ranking)
{
	struct record_filter filter = *request->filter;
	union io_subject subject;
	struct io_amount amount;
	size_t offset = sizeof(uint64_t);
	int r;

	while (read_row(answer, &offset, &subject, &amount))
		filter.container_is_name |=
			filter.container && container_is_called(filter.container, &subject.name);
	r = offset == answer->size ? 0 : -EBADMSG;
	for (offset = sizeof(uint64_t); r == 0 && read_row(answer, &offset, &subject, &amount);)
		if (is_wanted(request, &filter, &subject))
			r = io_ranking_add(ranking, &subject, &amount);
	return r;
}

static struct value size_value(struct buffer *text, uint64_t bytes)
{
	text_put_size(text, bytes);
	return text_value(buffer_string(text));
}

static struct value file_or_kind(struct buffer *text, const union io_subject *subject)
{
	if (*subject->file)
		return text_value(subject->file);
	buffer_printf(text, "[%s]",
		      strcmp(subject->kind, IO_KIND_OTHER_PROCESSES) == 0 ? "other processes"
									  : subject->kind);
	return text_value(buffer_string(text));
}

static void put_row(const struct summary_request *request, const struct io_row *row, struct buffer *out)
{
	_cleanup_buffer_ struct buffer read = { 0 }, written = { 0 }, kind = { 0 };
	const union io_subject *subject = row->subject;
	const struct cgroup_name *name = &subject->name;
	const struct value values[ELEMENTSOF(fields) - 1] = {
		text_value(subject->device),
		text_value(io_layer_name(subject->device)),
		row->amount.pid ? UINT_VALUE(row->amount.pid) : NULL_VALUE,
		text_value(subject->comm),
		text_value(name->unit),
		text_value(name->container_id),
		text_value(name->pod_uid),
		text_value(name->container),
		text_value(name->pod),
		text_value(name->namespace),
		text_value(subject->kind),
		text_value(subject->file),
		UINT_VALUE(row->amount.bytes[0]),
		UINT_VALUE(row->amount.bytes[1]),
		text_value(*name->container ? name->container : name->container_id),
		size_value(&read, row->amount.bytes[0]),
		size_value(&written, row->amount.bytes[1]),
		file_or_kind(&kind, subject),
	};

	if (request->json) {
		buffer_putc(out, '{');
		record_put_json(out, fields, values);
		buffer_putc(out, '}');
	} else {
		record_put_columns(out, fields, values, request->wide);
	}
	buffer_putc(out, '\n');
}

int io_summary_print(struct summary_request *request, const struct buffer *answer, struct buffer *out)
{
	_cleanup_(io_subjects_clear) struct io_subjects subjects = { 0 };
	_cleanup_(io_ranking_clear) struct io_ranking ranking = { &subjects };
	const struct io_settings *settings = request->settings;
	int r;

	if (settings->sectors && *settings->sectors) {
		buffer_puts(request->error, "--top adds whole files up, so it cannot go with --sectors");
		return -EOPNOTSUPP;
	}
	r = read_wanted_rows(request, answer, &ranking);
	if (r < 0)
		return r;
	memcpy(&request->start_ns, answer->data, sizeof(uint64_t));
	io_ranking_fold(&ranking, request->json ? IO_ANSWER_ROWS : IO_SUMMARY_ROWS);
	if (!request->json) {
		record_put_headings(out, fields, request->wide);
		buffer_putc(out, '\n');
	}
	for (size_t i = 0; i < ranking.count; i++)
		put_row(request, &ranking.rows[i], out);
	return (int)ranking.count;
}
