#include "daemon/trace_arguments.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <pwd.h>

#include "base/cleanup.h"
#include "base/suggest.h"
#include "config/quantity.h"
#include "daemon/arguments.h"
#include "daemon/commands.h"

#define LONG_OPTIONS_MAX 64
#define SET_OPTIONS_GIVEN_MAX 64

enum {
	OPTION_CGROUP = 0x100,
	OPTION_UNIT,
	OPTION_CONTAINER,
	OPTION_SLOWER,
	OPTION_JSON,
	OPTION_WIDE,
	OPTION_HISTOGRAM,
	OPTION_OF_A_SET
};

static const struct option common_options[] = {
	{ "duration", required_argument, NULL, 'd' },
	{ "pid", required_argument, NULL, 'p' },
	{ "tid", required_argument, NULL, 'L' },
	{ "uid", required_argument, NULL, 'u' },
	{ "name", required_argument, NULL, 'n' },
	{ "failed", no_argument, NULL, 'x' },
	{ "time", no_argument, NULL, 't' },
	{ "config", required_argument, NULL, 'c' },
	{ "help", no_argument, NULL, 'h' },
	{ "cgroup", required_argument, NULL, OPTION_CGROUP },
	{ "unit", required_argument, NULL, OPTION_UNIT },
	{ "container", required_argument, NULL, OPTION_CONTAINER },
	{ "slower", required_argument, NULL, OPTION_SLOWER },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ "wide", no_argument, NULL, OPTION_WIDE },
	{ "histogram", no_argument, NULL, OPTION_HISTOGRAM },
};

static const char help[] =
	"Usage: sonde trace SET[,SET...] [options] [REGEX]\n\n"
	"Prints events live, with its own probes. REGEX (POSIX extended) matches the path, URI, file\n"
	"or statement.\n\n"
	"  -d, --duration SECONDS Stop after this long.\n"
	"  -p, --pid PID          Only this process.\n"
	"  -L, --tid TID          Only this thread.\n"
	"  -u, --uid UID          Only this user, by number or name.\n"
	"  -n, --name NAME        Only processes or threads whose name contains this.\n"
	"  -x, --failed           Only failures.\n"
	"  --slower DURATION      Only what took at least this long: 500us, 10ms, 1s.\n"
	"  --cgroup DIR           Only this cgroup v2 directory and what is below it.\n"
	"  --unit NAME            Only this systemd unit.\n"
	"  --container NAME       Only this container, by its name, its pod's or its id.\n"
	"  -t, -T, --time         Add a time column.\n"
	"  --wide                 Add more columns.\n"
	"  --json                 Print one JSON object a line.\n"
	"  --histogram            Draw a live latency histogram in place of the events.\n"
	"  -c, --config FILE      Read settings; without this, no file is read.\n" SETTINGS_OPTIONS_HELP;

struct parser {
	struct trace_arguments *result;
	struct option options[LONG_OPTIONS_MAX + 1];
	struct settings_sources sources;
	const char *cgroup;
	bool slower;
	/* The sets' own options wait until the sets are known and their settings read. */
	struct {
		const char *name, *value;
	} given[SET_OPTIONS_GIVEN_MAX];
	size_t given_count;
};

static int _printf_(1, 2) refuse(const char *format, ...)
{
	_cleanup_buffer_ struct buffer message = { 0 };
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(&message, format, arguments);
	va_end(arguments);
	log_error("%s", buffer_string(&message));
	return EXIT_USAGE;
}

static int print_help(void)
{
	fputs(help, stdout);
	for (size_t i = 0; i < probe_set_count; i++) {
		printf("\n%s: %s\n", probe_sets[i]->name, probe_sets[i]->summary);
		for (const struct setting *option = probe_sets[i]->trace_options; option && option->name;
		     option++) {
			int width = printf("  --%s %s", option->name,
					   option->argument		  ? option->argument
					   : option->type == SETTING_BOOL ? ""
									  : "VALUE");

			printf("%*s%s\n", MAX(25 - width, 1), "", option->help);
		}
	}
	return EXIT_SUCCESS;
}

static void list_options(struct option *options)
{
	size_t count = ELEMENTSOF(common_options);

	memcpy(options, common_options, sizeof(common_options));
	for (size_t i = 0; i < probe_set_count; i++)
		for (const struct setting *own = probe_sets[i]->trace_options;
		     own && own->name && count < LONG_OPTIONS_MAX; own++)
			options[count++] =
				(struct option){ own->name,
						 own->type == SETTING_BOOL ? no_argument : required_argument,
						 NULL, OPTION_OF_A_SET };
}

static int parse_id(const char *option, const char *text, uint32_t *id)
{
	uint64_t value;

	if (quantity_parse(SETTING_NUMBER, text, &value) < 0 || value == 0 || value > INT32_MAX)
		return refuse("bad value \"%s\" for %s: expected a number above 0", text, option);
	*id = value;
	return CARRY_ON;
}

static int parse_user(const char *text, uint32_t *uid)
{
	const struct passwd *user;
	uint64_t value;

	if (quantity_parse(SETTING_NUMBER, text, &value) == 0 && value < NO_UID) {
		*uid = value;
		return CARRY_ON;
	}
	user = getpwnam(text);
	if (!user)
		return refuse("bad value \"%s\" for -u: expected a UID or the name of a user", text);
	*uid = user->pw_uid;
	return CARRY_ON;
}

static int parse_duration(const char *option, const char *text, uint64_t *ns, uint64_t least)
{
	if (quantity_parse(SETTING_DURATION, text, ns) < 0 || *ns < least)
		return refuse("bad value \"%s\" for %s: expected %s; a bare number is seconds", text, option,
			      quantity_example(SETTING_DURATION));
	return CARRY_ON;
}

/* In bcc's tools, -t takes a thread. Here the number would silently become the REGEX. */
static int refuse_thread_after_t(int argc, char **argv)
{
	for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
		size_t flags = strspn(argv[i], "-xTt");
		const char *number = argv[i][flags] || i + 1 == argc ? argv[i] + flags : argv[i + 1];

		if (argv[i][0] == '-' && argv[i][flags - 1] == 't' && *number &&
		    !number[strspn(number, "0123456789")])
			return refuse(
				"-t adds a time column and takes no value; to follow thread %s, use -L %s",
				number, number);
	}
	return CARRY_ON;
}

static int refuse_option(const struct parser *parser, int result, char **argv)
{
	struct suggestion suggestion = { .given = argv[optind - 1] + strspn(argv[optind - 1], "-") };

	for (const struct option *option = parser->options; !optopt && option->name; option++)
		suggest_offer(&suggestion, option->name);
	return arguments_refuse(result, argv, suggestion.best);
}

static int take_option(struct parser *parser, int option, const char *name, const char *value)
{
	struct trace_options *options = &parser->result->options;
	struct task_filter *filter = &options->filter.task;

	if (value && !*value)
		return name ? refuse("the value of --%s is empty", name)
			    : refuse("the value of -%c is empty", option);
	value = value ? value : "yes";
	switch (option) {
	case 'h':
		return print_help();
	case 'c':
	case 'o':
		return settings_sources_add(&parser->sources, option, value) < 0 ? EXIT_USAGE : CARRY_ON;
	case 'd':
		return parse_duration("-d", value, &parser->result->duration_ns, 1);
	case 'p':
		return parse_id("-p", value, &filter->pid);
	case 'L':
		return parse_id("-L", value, &filter->tid);
	case 'u':
		return parse_user(value, &filter->uid);
	case OPTION_SLOWER:
		parser->slower = true;
		return parse_duration("--slower", value, (uint64_t *)&filter->slower_ns, 0);
	case 'n':
		/* The kernel keeps 15 bytes of a name, so no more can match. */
		filter->name_size = strnlen(value, COMM_SIZE - 1);
		memset(filter->name, 0, COMM_SIZE);
		memcpy(filter->name, value, filter->name_size);
		break;
	case 'x':
		filter->failures_only = true;
		break;
	case 't':
	case 'T':
		options->time_column = true;
		break;
	case OPTION_CGROUP:
		parser->cgroup = value;
		break;
	case OPTION_UNIT:
		options->filter.unit = value;
		break;
	case OPTION_CONTAINER:
		options->filter.container = value;
		break;
	case OPTION_JSON:
		options->json = true;
		break;
	case OPTION_WIDE:
		options->wide = true;
		break;
	case OPTION_HISTOGRAM:
		options->histogram = true;
		break;
	default:
		if (parser->given_count == SET_OPTIONS_GIVEN_MAX)
			return refuse("more than %d options are given", SET_OPTIONS_GIVEN_MAX);
		parser->given[parser->given_count].name = name;
		parser->given[parser->given_count++].value = value;
	}
	return CARRY_ON;
}

static int choose_sets(struct trace_options *options, const char *list)
{
	_cleanup_buffer_ struct buffer known = { 0 };
	_cleanup_free_ char *copy = strdup(list);
	char *rest = copy;

	for (size_t i = 0; i < probe_set_count; i++)
		buffer_printf(&known, "%s%s", i ? ", " : "", probe_sets[i]->name);
	if (!copy || !*copy)
		return refuse("name a probe set to trace: %s", buffer_string(&known));
	for (const char *name; (name = strsep(&rest, ","));) {
		struct suggestion suggestion = { .given = name };
		size_t i = 0;

		for (; i < probe_set_count && strcasecmp(name, probe_sets[i]->name) != 0; i++)
			suggest_offer(&suggestion, probe_sets[i]->name);
		if (i == probe_set_count && suggestion.best)
			return refuse("unknown probe set \"%s\"; did you mean \"%s\"?", name,
				      suggestion.best);
		if (i == probe_set_count)
			return refuse("unknown probe set \"%s\"; the sets are %s", name,
				      buffer_string(&known));
		options->chosen[i] = true;
	}
	return CARRY_ON;
}

static int take_operands(struct trace_arguments *arguments, int count, char **operands)
{
	int status = choose_sets(&arguments->options, count ? operands[0] : ""), r;
	char cause[128];

	if (status != CARRY_ON || count < 2)
		return status;
	if (count > 2)
		return refuse(
			"unexpected argument \"%s\"; there is one REGEX at most, and sets are joined by commas",
			operands[2]);
	r = regcomp(&arguments->pattern, operands[1], REG_EXTENDED | REG_NOSUB);
	if (r != 0) {
		regerror(r, &arguments->pattern, cause, sizeof(cause));
		return refuse("bad REGEX \"%s\": %s", operands[1], cause);
	}
	arguments->options.filter.pattern = &arguments->pattern;
	if (regcomp(&arguments->caseless_pattern, operands[1], REG_EXTENDED | REG_NOSUB | REG_ICASE) != 0)
		return refuse("bad REGEX \"%s\": it is not valid when case is ignored", operands[1]);
	arguments->options.filter.caseless_pattern = &arguments->caseless_pattern;
	return CARRY_ON;
}

static int apply_set_option(struct trace_arguments *arguments, const char *name, const char *value)
{
	_cleanup_buffer_ struct buffer why = { 0 };
	const char *owner = NULL;
	bool honoured = false;

	for (size_t i = 0; i < probe_set_count; i++) {
		for (const struct setting *option = probe_sets[i]->trace_options; option && option->name;
		     option++) {
			if (strcmp(option->name, name) != 0)
				continue;
			owner = probe_sets[i]->name;
			honoured |= arguments->options.chosen[i];
			if (arguments->options.chosen[i] &&
			    setting_extend(option, arguments->settings.probes.sets[i]->own, value, &why) < 0)
				return refuse("bad value \"%s\" for --%s: %s", value, name,
					      buffer_string(&why));
		}
	}
	return honoured ? CARRY_ON
			: refuse("no chosen set can honour --%s; it is an option of %s", name, owner);
}

static int load_settings(struct parser *parser)
{
	_cleanup_buffer_ struct buffer error = { 0 };
	struct trace_arguments *arguments = parser->result;
	struct settings *settings = &arguments->settings;
	int status = CARRY_ON;
	bool timed = false;

	if (settings_load(settings, &parser->sources, &error) < 0 ||
	    (parser->cgroup &&
	     sections_set(settings->sections, "daemon", "cgroup", parser->cgroup, &error) < 0))
		return refuse("%s", buffer_string(&error));
	for (size_t i = 0; i < probe_set_count; i++) {
		settings->probes.sets[i]->enabled = arguments->options.chosen[i];
		timed |= arguments->options.chosen[i] && probe_sets[i]->timed;
	}
	if (!timed && (parser->slower || arguments->options.histogram))
		return refuse("no chosen set can honour %s: their events have no duration",
			      parser->slower ? "--slower" : "--histogram");
	if (arguments->options.histogram && arguments->options.json)
		return refuse("--histogram draws a picture, so it cannot go with --json");
	for (size_t i = 0; status == CARRY_ON && i < parser->given_count; i++)
		status = apply_set_option(arguments, parser->given[i].name, parser->given[i].value);
	return status;
}

int trace_arguments_parse(struct trace_arguments *arguments, int argc, char **argv)
{
	struct parser parser = { .result = arguments };
	int status = refuse_thread_after_t(argc, argv);

	arguments->options.filter.task.uid = NO_UID;
	list_options(parser.options);
	while (status == CARRY_ON) {
		int index = -1,
		    option = getopt_long(argc, argv, ":c:d:hL:n:o:p:tTu:x", parser.options, &index);

		if (option == -1)
			break;
		if (option == ':' || option == '?')
			return refuse_option(&parser, option, argv);
		status = take_option(&parser, option, index < 0 ? NULL : parser.options[index].name, optarg);
	}
	if (status == CARRY_ON)
		status = take_operands(arguments, argc - optind, argv + optind);
	return status == CARRY_ON ? load_settings(&parser) : status;
}

void trace_arguments_clear(struct trace_arguments *arguments)
{
	settings_clear(&arguments->settings);
	if (arguments->options.filter.pattern)
		regfree(&arguments->pattern);
	if (arguments->options.filter.caseless_pattern)
		regfree(&arguments->caseless_pattern);
}
