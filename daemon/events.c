/* `sonde events`: the daemon's kept records on stdout. Filters run here, so that no REGEX can slow the
 * daemon. */
#include <errno.h>
#include <fts.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "daemon/arguments.h"
#include "daemon/client.h"
#include "daemon/commands.h"
#include "daemon/events_arguments.h"
#include "daemon/kept_list.h"
#include "daemon/output.h"

#define FOLLOW_EVERY_US 250000
#define WRITE_BYTES 65536

struct events {
	struct events_arguments arguments;
	struct kept_list list;
	struct kept_record record;
	struct row_style style;
	struct buffer cgroups; /* with --cgroup: the ids of it and of those below it */
	struct buffer out, error;
	size_t printed;
	bool reader_left;
};

static void events_clear(struct events *events)
{
	trace_arguments_clear(&events->arguments.common);
	kept_list_clear(&events->list);
	kept_record_clear(&events->record);
	buffer_free(&events->cgroups);
	buffer_free(&events->out);
	buffer_free(&events->error);
}

static bool is_listed(const struct buffer *cgroups, uint64_t id)
{
	for (size_t i = 0; i < cgroups->size / sizeof(id); i++)
		if (((const uint64_t *)cgroups->data)[i] == id)
			return true;
	return false;
}

/* A cgroup's id is its directory's inode number. Those that have gone since the last call stay listed. */
static int list_cgroups(struct events *events)
{
	char *roots[] = { (char *)events->arguments.common.cgroup, NULL };
	FTS *walk;

	if (!roots[0])
		return 0;
	if (probes_check_scope(roots[0], &events->error) < 0)
		return -EINVAL;
	walk = fts_open(roots, FTS_COMFOLLOW | FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	if (!walk)
		return -errno;
	for (const FTSENT *entry; (entry = fts_read(walk));)
		if (entry->fts_info == FTS_D && !is_listed(&events->cgroups, entry->fts_statp->st_ino))
			buffer_append(&events->cgroups, &(uint64_t){ entry->fts_statp->st_ino },
				      sizeof(uint64_t));
	fts_close(walk);
	return 0;
}

static bool passes(const struct events *events, size_t set)
{
	const struct events_arguments *arguments = &events->arguments;
	const struct trace_arguments *common = &arguments->common;
	const struct row *row = &events->record.row;

	if (!common->options.chosen[set] || row->wall_ns < arguments->since_ns ||
	    (arguments->until_ns && row->wall_ns >= arguments->until_ns))
		return false;
	if (common->cgroup && !is_listed(&events->cgroups, events->record.task.cgroup_id))
		return false;
	if (row->id && row->set->matches &&
	    !row->set->matches(common->settings.probes.sets[set]->own, row->record))
		return false;
	return record_filter_passes(&common->options.filter, row->set, row->record, row->name);
}

static int flush(struct events *events)
{
	int r = events->out.failed ? -ENOMEM : output_write(&events->out, true);

	events->reader_left = r == -EPIPE;
	if (r < 0)
		buffer_printf(&events->error, "cannot write the records: %s", strerror(-r));
	return r;
}

static int print_list(struct events *events)
{
	struct record_filter *filter = &events->arguments.common.options.filter;
	int r = list_cgroups(events);

	for (size_t i = 0; r == 0 && filter->container && i < events->list.count; i++) {
		r = kept_list_get(&events->list, i, &events->record);
		filter->container_is_name |=
			r == 0 && container_is_called(filter->container, &events->record.name);
	}
	for (size_t i = 0; r == 0 && i < events->list.count; i++) {
		r = kept_list_get(&events->list, i, &events->record);
		if (r < 0 || !passes(events, events->list.records[i]->source))
			continue;
		rows_put(&events->style, &events->record.row, &events->out);
		events->printed++;
		r = events->out.size >= WRITE_BYTES ? flush(events) : 0;
	}
	return r ?: flush(events);
}

/* So that nobody takes a time of which nothing is known for one in which nothing happened. */
static void tell_of_gaps(const struct events *events)
{
	_cleanup_buffer_ struct buffer from = { 0 };
	uint64_t from_ns = events->list.page.complete_from_wall_ns, since_ns = events->arguments.since_ns;

	rows_put_time(&from, from_ns);
	if (!events->printed && !events->arguments.follow)
		log_info("no kept record matches; the records reach back to %s", buffer_string(&from));
	else if (since_ns && since_ns < from_ns)
		log_info("the daemon's records reach back only to %s", buffer_string(&from));
}

static int fetch_kept(struct events *events, uint64_t after_id)
{
	const struct events_arguments *arguments = &events->arguments;
	int r = kept_list_fetch(&events->list, arguments->common.settings.socket,
				(struct kept_query){ after_id, arguments->since_ns, arguments->until_ns },
				&events->error);

	if (r < 0 || events->list.page.complete_from_wall_ns)
		return r;
	buffer_puts(&events->error,
		    "the daemon keeps no records, since keep in [events] is 0; set it and reload");
	return -ENODATA;
}

static int print_kept(struct events *events)
{
	const struct events_arguments *arguments = &events->arguments;
	uint64_t end_ns =
		arguments->common.duration_ns ? monotonic_ns() + arguments->common.duration_ns : UINT64_MAX;
	int r = fetch_kept(events, 0);

	if (r < 0)
		return r;
	rows_put_header(&events->style, &events->out);
	r = print_list(events);
	if (r == 0)
		tell_of_gaps(events);
	for (bool more = arguments->follow; r == 0 && more;) {
		usleep(FOLLOW_EVERY_US);
		more = monotonic_ns() < end_ns &&
		       (!arguments->until_ns || clock_ns(CLOCK_REALTIME) < arguments->until_ns);
		r = fetch_kept(events, events->list.page.last_id) ?: print_list(events);
	}
	return r;
}

static int print_running(struct events *events)
{
	int r = kept_list_fetch_running(&events->list, events->arguments.common.settings.socket,
					&events->error);

	if (r < 0)
		return r;
	rows_put_header(&events->style, &events->out);
	return print_list(events);
}

static int print_summary(struct events *events, size_t set)
{
	const struct events_arguments *arguments = &events->arguments;
	const struct trace_arguments *common = &arguments->common;
	struct summary_request request = { probe_sets[set],	    common->settings.probes.sets[set]->own,
					   &common->options.filter, common->options.json,
					   common->options.wide,    &events->error };
	_cleanup_buffer_ struct buffer answer = { 0 }, start = { 0 };
	int r = client_ask(common->settings.socket, &answer, "set %s summary %ju %ju", request.set->name,
			   (uintmax_t)arguments->since_ns, (uintmax_t)arguments->until_ns);

	if (r < 0) {
		buffer_puts(&events->error, buffer_string(&answer));
		return r;
	}
	r = request.set->print_summary(&request, &answer, &events->out);
	if (r < 0)
		return r;
	rows_put_time(&start, request.start_ns);
	if (r == 0)
		log_info("nothing matches; the daemon's summary reaches back to %s", buffer_string(&start));
	else if (arguments->since_ns && arguments->since_ns < request.start_ns)
		log_info("the daemon's summary reaches back only to %s", buffer_string(&start));
	return flush(events);
}

static int print_summaries(struct events *events)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < probe_set_count; i++)
		if (events->arguments.common.options.chosen[i])
			r = print_summary(events, i);
	return r;
}

static int print_one(struct events *events)
{
	struct buffer *error = &events->error;
	uint16_t run = 0;
	uint64_t id = 0;
	int r;

	kept_id_parse(events->arguments.id, &id, &run);
	r = kept_list_fetch_one(&events->list, events->arguments.common.settings.socket, id, error);
	if (r < 0)
		return r;
	if (events->list.count == 0 || run != events->list.page.run) {
		buffer_printf(error, "the record %s has gone: %s. It was made at about ",
			      events->arguments.id, kept_why_gone(run == events->list.page.run));
		rows_put_time(error, id * NS_PER_US);
		buffer_puts(error, "; try --since and --until, or the journal if journal = yes");
		return -ENOENT;
	}
	r = kept_list_get(&events->list, 0, &events->record);
	if (r == 0 && events->style.json)
		rows_put(&events->style, &events->record.row, &events->out);
	else if (r == 0)
		rows_put_in_full(&events->record.row, &events->out);
	return r ?: flush(events);
}

int command_events(int argc, char **argv)
{
	_cleanup_(events_clear) struct events events = { 0 };
	const struct events_arguments *arguments = &events.arguments;
	const struct trace_options *options = &arguments->common.options;
	int r = events_arguments_parse(&events.arguments, argc, argv);
	const struct probe_set *only;

	if (r != CARRY_ON)
		return r;
	only = rows_only_set(options->chosen);
	events.style = (struct row_style){
		.json = options->json,
		.wide = options->wide,
		.time = true,
		.kept = !arguments->running,
		.fields = !only		       ? NULL
			  : arguments->running ? only->running_fields
					       : only->fields,
	};
	r = arguments->id	 ? print_one(&events)
	    : arguments->running ? print_running(&events)
	    : arguments->top	 ? print_summaries(&events)
				 : print_kept(&events);
	if (r == 0 || events.reader_left)
		return EXIT_SUCCESS;
	if (events.error.size)
		log_error("%s", buffer_string(&events.error));
	else
		log_errno(r, "cannot read the daemon's records");
	return r == -EOPNOTSUPP ? EXIT_USAGE : EXIT_FAILURE;
}
