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
#define WORD_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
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
	"  -d, --duration SECONDS Stop after this long.\n" FILTERS_HELP
	"  -t, -T, --time         Add a time column.\n"
	"  --histogram            Draw a live latency histogram in place of the events.\n"
	"  -c, --config FILE      Read settings; without this, no file is read.\n" SETTINGS_OPTIONS_HELP;

struct parser {
	struct trace_arguments *result;
	const struct daemon_reader *reader;
	struct option options[LONG_OPTIONS_MAX + 1];
	struct settings_sources sources;
	bool slower;
	/* The sets' own options wait until the sets are known and their settings read. */
	struct {
		const char *name, *value;
	} given[SET_OPTIONS_GIVEN_MAX];
	size_t given_count;
};

static int print_help(const struct daemon_reader *reader)
{
	fputs(reader ? reader->help : help, stdout);
	for (size_t i = 0; i < probe_set_count; i++) {
		printf("\n%s: %s\n", probe_sets[i]->name, probe_sets[i]->summary);
		for (const struct setting *option = probe_sets[i]->trace_options; option && option->name;
		     option++) {
			int width;

			if (reader && !option->filters)
				continue;
			width = printf("  --%s %s", option->name,
				       option->argument		      ? option->argument
				       : option->type == SETTING_BOOL ? ""
								      : "VALUE");

			printf("%*s%s\n", MAX(25 - width, 1), "", option->help);
		}
	}
	return EXIT_SUCCESS;
}

static void list_options(struct option *options, const struct daemon_reader *reader)
{
	size_t count = ELEMENTSOF(common_options);

	memcpy(options, common_options, sizeof(common_options));
	for (const struct option *own = reader ? reader->options : NULL; own && own->name; own++)
		options[count++] = *own;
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
		return arguments_fault("bad value \"%s\" for %s: expected a number above 0", text, option);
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
		return arguments_fault("bad value \"%s\" for -u: expected a UID or the name of a user", text);
	*uid = user->pw_uid;
	return CARRY_ON;
}

static int parse_duration(const char *option, const char *text, uint64_t *ns, uint64_t least)
{
	if (quantity_parse(SETTING_DURATION, text, ns) < 0 || *ns < least)
		return arguments_fault("bad value \"%s\" for %s: expected %s; a bare number is seconds", text,
				       option, quantity_example(SETTING_DURATION));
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
			return arguments_fault(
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
		return name ? arguments_fault("the value of --%s is empty", name)
			    : arguments_fault("the value of -%c is empty", option);
	value = value ? value : "yes";
	switch (option) {
	case 'h':
		return print_help(parser->reader);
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
		parser->result->cgroup = value;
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
	case OPTION_OF_A_SET:
		if (parser->given_count == SET_OPTIONS_GIVEN_MAX)
			return arguments_fault("more than %d options are given", SET_OPTIONS_GIVEN_MAX);
		parser->given[parser->given_count].name = name;
		parser->given[parser->given_count++].value = value;
		parser->result->has_set_options = true;
		break;
	default:
		if (parser->reader)
			parser->reader->take(parser->reader->user, option, value);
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
		return arguments_fault("name a probe set to trace: %s", buffer_string(&known));
	for (const char *name; (name = strsep(&rest, ","));) {
		struct suggestion suggestion = { .given = name };
		size_t i = 0;

		for (; i < probe_set_count && strcasecmp(name, probe_sets[i]->name) != 0; i++)
			suggest_offer(&suggestion, probe_sets[i]->name);
		if (i == probe_set_count && suggestion.best)
			return arguments_fault("unknown probe set \"%s\"; did you mean \"%s\"?", name,
					       suggestion.best);
		if (i == probe_set_count)
			return arguments_fault("unknown probe set \"%s\"; the sets are %s", name,
					       buffer_string(&known));
		options->chosen[i] = true;
	}
	return CARRY_ON;
}

/* Whether its first word is a set's name, or nearly. */
static bool names_sets(const char *list)
{
	_cleanup_free_ char *first = strndup(list, strcspn(list, ","));
	struct suggestion suggestion = { .given = first ?: "" };

	for (size_t i = 0; i < probe_set_count; i++)
		suggest_offer(&suggestion, probe_sets[i]->name);
	return suggestion.best && suggestion.distance <= 1 && !list[strspn(list, WORD_BYTES ",")];
}

static bool has_option(const struct probe_set *set, const char *name)
{
	for (const struct setting *option = set->trace_options; option && option->name; option++)
		if (strcmp(option->name, name) == 0)
			return true;
	return false;
}

/* With no set named: those whose own options are given, or else all. */
static void choose_sets_unnamed(struct parser *parser)
{
	for (size_t i = 0; i < probe_set_count; i++) {
		parser->result->options.chosen[i] = parser->given_count == 0;
		for (size_t j = 0; j < parser->given_count; j++)
			parser->result->options.chosen[i] |= has_option(probe_sets[i], parser->given[j].name);
	}
}

static int take_pattern(struct trace_arguments *arguments, int count, char **operands)
{
	char cause[128];
	int r;

	if (count == 0)
		return CARRY_ON;
	if (count > 1)
		return arguments_fault(
			"unexpected argument \"%s\"; there is one REGEX at most, and sets are joined by commas",
			operands[1]);
	r = regcomp(&arguments->pattern, operands[0], REG_EXTENDED | REG_NOSUB);
	if (r != 0) {
		regerror(r, &arguments->pattern, cause, sizeof(cause));
		return arguments_fault("bad REGEX \"%s\": %s", operands[0], cause);
	}
	arguments->options.filter.pattern = &arguments->pattern;
	if (regcomp(&arguments->caseless_pattern, operands[0], REG_EXTENDED | REG_NOSUB | REG_ICASE) != 0)
		return arguments_fault("bad REGEX \"%s\": it is not valid when case is ignored", operands[0]);
	arguments->options.filter.caseless_pattern = &arguments->caseless_pattern;
	return CARRY_ON;
}

static int take_operands(struct parser *parser, int count, char **operands)
{
	bool all = parser->reader && count && strcmp(operands[0], "all") == 0;
	bool unnamed = parser->reader && (count == 0 || (count == 1 && !all && !names_sets(operands[0])));
	int status = CARRY_ON;

	if (all || unnamed)
		choose_sets_unnamed(parser);
	else
		status = choose_sets(&parser->result->options, count ? operands[0] : "");
	return status == CARRY_ON ? take_pattern(parser->result, count - !unnamed, operands + !unnamed)
				  : status;
}

static int apply_set_option(struct parser *parser, const char *name, const char *value)
{
	struct trace_arguments *arguments = parser->result;
	_cleanup_buffer_ struct buffer why = { 0 };
	const char *owner = NULL;
	bool honoured = false;

	for (size_t i = 0; i < probe_set_count; i++) {
		for (const struct setting *option = probe_sets[i]->trace_options; option && option->name;
		     option++) {
			if (strcmp(option->name, name) != 0)
				continue;
			if (parser->reader && !option->filters)
				return arguments_fault(
					"--%s needs probes of its own, so it is only for `sonde trace`",
					name);
			owner = probe_sets[i]->name;
			honoured |= arguments->options.chosen[i];
			if (arguments->options.chosen[i] &&
			    setting_extend(option, arguments->settings.probes.sets[i]->own, value, &why) < 0)
				return arguments_fault("bad value \"%s\" for --%s: %s", value, name,
						       buffer_string(&why));
		}
	}
	return honoured
		       ? CARRY_ON
		       : arguments_fault("no chosen set can honour --%s; it is an option of %s", name, owner);
}

static int load_settings(struct parser *parser)
{
	_cleanup_buffer_ struct buffer error = { 0 };
	struct trace_arguments *arguments = parser->result;
	struct settings *settings = &arguments->settings;
	int status = CARRY_ON;
	bool timed = false;

	if (settings_load(settings, &parser->sources, &error) < 0 ||
	    (arguments->cgroup &&
	     sections_set(settings->sections, "daemon", "cgroup", arguments->cgroup, &error) < 0))
		return arguments_fault("%s", buffer_string(&error));
	for (size_t i = 0; i < probe_set_count; i++) {
		settings->probes.sets[i]->enabled = arguments->options.chosen[i];
		timed |= arguments->options.chosen[i] && probe_sets[i]->timed;
	}
	if (!timed && (parser->slower || arguments->options.histogram))
		return arguments_fault("no chosen set can honour %s: their events have no duration",
				       parser->slower ? "--slower" : "--histogram");
	if (arguments->options.histogram && arguments->options.json)
		return arguments_fault("--histogram draws a picture, so it cannot go with --json");
	for (size_t i = 0; status == CARRY_ON && i < parser->given_count; i++)
		status = apply_set_option(parser, parser->given[i].name, parser->given[i].value);
	/* The daemon may have kept its records under other settings. */
	for (size_t i = 0; status == CARRY_ON && !parser->reader && i < probe_set_count; i++)
		if (probe_sets[i]->check_options &&
		    probe_sets[i]->check_options(settings->probes.sets[i]->own, &error) < 0)
			return arguments_fault("%s", buffer_string(&error));
	return status;
}

int trace_arguments_parse(struct trace_arguments *arguments, int argc, char **argv,
			  const struct daemon_reader *reader)
{
	struct parser parser = { .result = arguments, .reader = reader };
	char letters[64];
	int status = refuse_thread_after_t(argc, argv);

	arguments->options.filter.task.uid = NO_UID;
	list_options(parser.options, reader);
	snprintf(letters, sizeof(letters), ":c:d:hL:n:o:p:tTu:x%s", reader ? reader->letters : "");
	if (reader)
		parser.sources =
			(struct settings_sources){ .file = DEFAULT_SETTINGS_FILE, .file_optional = true };
	while (status == CARRY_ON) {
		int index = -1, option = getopt_long(argc, argv, letters, parser.options, &index);

		if (option == -1)
			break;
		if (option == ':' || option == '?')
			return refuse_option(&parser, option, argv);
		status = take_option(&parser, option, index < 0 ? NULL : parser.options[index].name, optarg);
	}
	if (status == CARRY_ON)
		status = take_operands(&parser, argc - optind, argv + optind);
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
