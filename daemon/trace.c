/* `sonde trace`: live events on stdout. */
#include <errno.h>
#include <signal.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/suggest.h"
#include "daemon/arguments.h"
#include "daemon/commands.h"
#include "daemon/loop.h"
#include "daemon/output.h"
#include "daemon/trace_arguments.h"

#define CLEAR_SCREEN "\033[H\033[2J"

struct trace {
	struct trace_arguments arguments;
	struct tracer tracer;
	sd_event *loop;
	struct probes *probes;
	sd_event_source *writable;
	bool drawing;
	bool incomplete; /* a chosen set could not start */
	int output_error;
};

static void trace_clear(struct trace *trace)
{
	probes_free(trace->probes);
	sd_event_source_disable_unref(trace->writable);
	sd_event_unref(trace->loop);
	tracer_free(&trace->tracer);
	trace_arguments_clear(&trace->arguments);
}

static void flush(void *user)
{
	struct trace *trace = user;
	int r = trace->output_error ? trace->output_error : output_write(&trace->tracer.out, false);

	if (trace->writable)
		sd_event_source_set_enabled(trace->writable, r == -EAGAIN ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
	if (r == 0 || r == -EAGAIN)
		return;
	trace->output_error = r;
	sd_event_exit(trace->loop, EXIT_SUCCESS);
}

static int on_writable(sd_event_source *source _unused_, int fd _unused_, uint32_t events _unused_,
		       void *user)
{
	flush(user);
	return 0;
}

static void draw(struct trace *trace)
{
	bool terminal = isatty(STDOUT_FILENO);

	buffer_puts(&trace->tracer.out, terminal ? CLEAR_SCREEN : "");
	tracer_draw_histograms(&trace->tracer, &trace->tracer.out);
	probes_draw(trace->probes, &trace->tracer.out);
	buffer_puts(&trace->tracer.out, terminal ? "" : "\n");
}

static int on_redraw(sd_event_source *timer, uint64_t usec _unused_, void *user)
{
	struct trace *trace = user;

	/* A reader that is behind has no use for one more picture. */
	if (trace->tracer.out.size == 0)
		draw(trace);
	flush(trace);
	return loop_repeat(timer, NS_PER_S);
}

/* Returns how many sets were chosen. */
static size_t list_running(const struct trace *trace, struct buffer *names)
{
	size_t chosen = 0;

	for (size_t i = 0; i < probe_set_count; i++) {
		struct set_status status;

		probes_status(trace->probes, i, &status);
		chosen += status.state != SET_DISABLED;
		if (status.state == SET_RUNNING)
			buffer_printf(names, "%s%s", names->size ? ", " : "", probe_sets[i]->name);
	}
	return chosen;
}

/* A search for what --unit or --container names. */
struct search {
	struct suggestion suggestion;
	bool for_unit, found, by_name;
};

static void try_name(void *user, const struct cgroup_name *name)
{
	struct search *search = user;
	const char *wanted = search->suggestion.given;
	const char *text = search->for_unit   ? name->unit
			   : *name->container ? name->container
					      : name->container_id;

	search->found |= search->for_unit ? unit_matches(wanted, text) : container_matches(wanted, name);
	search->by_name |= !search->for_unit && container_is_called(wanted, name);
	if (*text)
		suggest_offer(&search->suggestion, text);
	if (!search->for_unit && *name->pod)
		suggest_offer(&search->suggestion, name->pod);
}

/* It may be about to start, so the trace goes on. */
static void warn_if_absent(struct trace *trace, const char *wanted, bool is_unit)
{
	_cleanup_buffer_ struct buffer message = { 0 }, whole = { 0 };
	struct search search = { { .given = wanted }, .for_unit = is_unit };

	if (!wanted)
		return;
	probes_visit_names(trace->probes, try_name, &search);
	trace->arguments.options.filter.container_is_name |= search.by_name;
	if (search.found)
		return;
	if (is_unit && !search.suggestion.best) {
		buffer_printf(&whole, "%s.service", wanted);
		search.suggestion.given = buffer_string(&whole);
		probes_visit_names(trace->probes, try_name, &search);
	}
	buffer_printf(&message, "no %s \"%s\" is running, so nothing will show until it starts",
		      is_unit ? "unit" : "container", wanted);
	if (search.suggestion.best)
		buffer_printf(&message, "; did you mean \"%s\"?", search.suggestion.best);
	log_warning("%s", buffer_string(&message));
}

static int begin(struct trace *trace)
{
	_cleanup_buffer_ struct buffer names = { 0 };
	size_t running = loop_report_failures(trace->probes);
	int r = 0;

	trace->incomplete = running < list_running(trace, &names);
	if (running == 0)
		return EXIT_FAILURE;
	trace->drawing = trace->arguments.options.histogram || probes_have_view(trace->probes);
	if (trace->drawing && trace->arguments.options.json) {
		log_error("a live view is a picture, so it cannot go with --json");
		return EXIT_USAGE;
	}
	if (trace->drawing)
		r = loop_add_timer(trace->loop, NULL, NS_PER_S, on_redraw, trace);
	if (r >= 0 && trace->arguments.duration_ns)
		r = loop_add_timer(trace->loop, NULL, trace->arguments.duration_ns, NULL, NULL);
	if (r < 0) {
		log_errno(r, "cannot set a timer");
		return EXIT_FAILURE;
	}
	/* This fails for a file, which never keeps a writer waiting. */
	sd_event_add_io(trace->loop, &trace->writable, STDOUT_FILENO, EPOLLOUT, on_writable, trace);
	warn_if_absent(trace, trace->arguments.options.filter.unit, true);
	warn_if_absent(trace, trace->arguments.options.filter.container, false);
	tracer_start(&trace->tracer, !trace->drawing);
	log_info("Tracing %s. Ctrl-C stops.", buffer_string(&names));
	flush(trace);
	return CARRY_ON;
}

static void on_settled(void *user)
{
	struct trace *trace = user;
	int status = begin(trace);

	if (status != CARRY_ON)
		sd_event_exit(trace->loop, status);
}

static void report_losses(const struct trace *trace)
{
	_cleanup_buffer_ struct buffer reasons = { 0 };
	uint64_t total = trace->tracer.dropped;

	if (total)
		buffer_printf(&reasons, "%ju to a slow reader", (uintmax_t)total);
	for (size_t i = 0; i < probe_set_count; i++) {
		struct set_status status;

		probes_status(trace->probes, i, &status);
		for (size_t reason = 0; reason < LOSS_REASONS; reason++) {
			if (status.lost[reason])
				buffer_printf(&reasons, "%s%s %s %ju", total ? ", " : "", probe_sets[i]->name,
					      loss_reason_names[reason], (uintmax_t)status.lost[reason]);
			total += status.lost[reason];
		}
	}
	if (total)
		log_info("%ju events lost (%s)", (uintmax_t)total, buffer_string(&reasons));
}

static int finish(struct trace *trace)
{
	sigset_t all;

	probes_collect(trace->probes);
	tracer_release(&trace->tracer, UINT64_MAX);
	if (trace->drawing)
		draw(trace);
	report_losses(trace);
	/* Leave the kernel before waiting for the reader, and let a second Ctrl-C end that wait. */
	probes_free(TAKE_PTR(trace->probes));
	if (!trace->output_error && trace->tracer.out.size)
		trace->output_error = output_write(&trace->tracer.out, false);
	if (trace->output_error == -EAGAIN) {
		sigfillset(&all);
		sigprocmask(SIG_UNBLOCK, &all, NULL);
		trace->output_error = output_write(&trace->tracer.out, true);
	}
	if (trace->output_error && trace->output_error != -EPIPE) {
		log_errno(trace->output_error, "cannot write the events");
		return EXIT_FAILURE;
	}
	return trace->incomplete ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_trace(int argc, char **argv)
{
	_cleanup_(trace_clear) struct trace trace = { 0 };
	struct probes_options options = {
		.sinks = { &trace.tracer.sink },
		.interactive = true,
		.on_settled = on_settled,
		.on_drained = flush,
		.user = &trace,
	};
	int status = trace_arguments_parse(&trace.arguments, argc, argv, NULL);

	if (status != CARRY_ON)
		return status;
	if (loop_new(&trace.loop) < 0)
		return EXIT_FAILURE;
	tracer_init(&trace.tracer, &trace.arguments.options);
	trace.tracer.on_full = flush;
	trace.tracer.user = &trace;
	options.loop = trace.loop;
	status = loop_run(&trace.probes, &options, &trace.arguments.settings.probes);
	return status == EXIT_SUCCESS && !trace.tracer.sink.muted ? finish(&trace) : status;
}
