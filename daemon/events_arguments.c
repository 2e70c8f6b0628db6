#include "daemon/events_arguments.h"

#include "config/moment.h"
#include "daemon/arguments.h"
#include "daemon/kept_record.h"

enum {
	OPTION_SINCE = OPTION_OF_A_COMMAND,
	OPTION_UNTIL,
	OPTION_FOLLOW,
	OPTION_ID,
	OPTION_RUNNING,
	OPTION_TOP,
};

static const struct option options[] = {
	{ "since", required_argument, NULL, OPTION_SINCE },
	{ "until", required_argument, NULL, OPTION_UNTIL },
	{ "follow", no_argument, NULL, OPTION_FOLLOW },
	{ "id", required_argument, NULL, OPTION_ID },
	{ "running", no_argument, NULL, OPTION_RUNNING },
	{ "top", no_argument, NULL, OPTION_TOP },
	{ 0 },
};

static const char help[] =
	"Usage: sonde events [SET,...|all] [options] [REGEX]\n\n"
	"Prints the daemon's records of what was slow or failed, oldest first. REGEX (POSIX extended)\n"
	"matches the path, URI, file or statement.\n\n"
	"  --since TIME           Only from then on: 03:00, \"2h ago\", -15m, yesterday, or RFC 3339.\n"
	"  --until TIME           Only before then.\n"
	"  -f, --follow           Go on printing records as they are kept.\n"
	"  -d, --duration SECONDS Stop following after this long.\n"
	"  --id ID                One record in full, with its time drawn as a bar.\n"
	"  --running              What is in progress now, in place of what is kept.\n"
	"  --top                  The processes and files with most block I/O in that time.\n" FILTERS_HELP
	"  -c, --config FILE      The daemon's settings, which name its socket.\n" SETTINGS_OPTIONS_HELP;

static void take_option(void *user, int option, const char *value)
{
	struct events_arguments *arguments = user;

	arguments->since = option == OPTION_SINCE ? value : arguments->since;
	arguments->until = option == OPTION_UNTIL ? value : arguments->until;
	arguments->id = option == OPTION_ID ? value : arguments->id;
	arguments->follow |= option == OPTION_FOLLOW || option == 'f';
	arguments->running |= option == OPTION_RUNNING;
	arguments->top |= option == OPTION_TOP;
}

static int parse_times(struct events_arguments *arguments)
{
	static const char bad[] = "bad value \"%s\" for %s: expected a time such as " MOMENT_EXAMPLES;
	uint64_t now_ns = clock_ns(CLOCK_REALTIME);

	if (arguments->since && moment_parse(arguments->since, now_ns, 0, &arguments->since_ns) < 0)
		return arguments_fault(bad, arguments->since, "--since");
	if (arguments->until &&
	    moment_parse(arguments->until, now_ns, arguments->since_ns, &arguments->until_ns) < 0)
		return arguments_fault(bad, arguments->until, "--until");
	if (arguments->until && arguments->until_ns <= arguments->since_ns)
		return arguments_fault("--until \"%s\" is not later than --since \"%s\"", arguments->until,
				       arguments->since);
	return CARRY_ON;
}

static int check_running(struct trace_arguments *common)
{
	bool any = false;

	for (size_t i = 0; i < probe_set_count; i++) {
		common->options.chosen[i] &= probe_sets[i]->running_fields != NULL;
		any |= common->options.chosen[i];
	}
	if (!any)
		return arguments_fault(
			"no chosen set can honour --running: they list nothing that is in progress");
	if (common->has_set_options)
		return arguments_fault("--running cannot go with a set's own options");
	return CARRY_ON;
}

static int check_top(struct trace_arguments *common)
{
	const struct task_filter *filter = &common->options.filter.task;
	bool any = false;

	for (size_t i = 0; i < probe_set_count; i++) {
		common->options.chosen[i] &= probe_sets[i]->print_summary != NULL;
		any |= common->options.chosen[i];
	}
	if (!any)
		return arguments_fault("no chosen set can honour --top: they keep no summary");
	if (filter->pid || filter->tid || filter->uid != NO_UID || filter->failures_only ||
	    filter->slower_ns || common->cgroup)
		return arguments_fault(
			"--top adds events up by name, so it cannot go with -p, -L, -u, -x, --slower or --cgroup; try -n, --unit or --container");
	return CARRY_ON;
}

int events_arguments_parse(struct events_arguments *arguments, int argc, char **argv)
{
	const struct daemon_reader reader = { help, "f", options, take_option, arguments };
	int status = trace_arguments_parse(&arguments->common, argc, argv, &reader);
	uint16_t run;
	uint64_t id;

	if (status != CARRY_ON)
		return status;
	if (arguments->follow + arguments->running + arguments->top + !!arguments->id > 1)
		return arguments_fault("give only one of --follow, --id, --running and --top");
	if (arguments->common.duration_ns && !arguments->follow)
		return arguments_fault("-d goes with --follow; for the last 10 minutes, use --since -10m");
	if (arguments->common.options.histogram)
		return arguments_fault(
			"kept records are a sample, so --histogram would mislead; see the status page, or `sonde trace`");
	if (arguments->id && !kept_id_parse(arguments->id, &id, &run))
		return arguments_fault("bad value \"%s\" for --id: expected an id such as " KEPT_ID_EXAMPLE,
				       arguments->id);
	if (arguments->running)
		status = check_running(&arguments->common);
	else if (arguments->top)
		status = check_top(&arguments->common);
	return status == CARRY_ON ? parse_times(arguments) : status;
}
