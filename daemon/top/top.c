/* `sonde top`: the daemon's figures, on a screen or as one frame of text. */
#include <errno.h>
#include <getopt.h>
#include <locale.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/suggest.h"
#include "config/quantity.h"
#include "daemon/arguments.h"
#include "daemon/commands.h"
#include "daemon/output.h"
#include "daemon/top/frame.h"
#include "daemon/top/screen.h"

#define INTERVAL_NS_MIN (100 * NS_PER_MS)
#define INTERVAL_NS_MAX (3600 * NS_PER_S)
#define ROWS_MAX 1000000

static const char help[] =
	"Usage: sonde top [SET] [options]\n\n"
	"Shows the daemon's rates, errors and quantiles, and its latest kept records. It starts on the\n"
	"overview, or on the page of SET. The key ? lists the keys. Into a pipe it prints one frame.\n\n"
	"  -d, --delay DURATION   The time between readings; by default 2s.\n"
	"  -t, --totals           Show totals, as on /metrics, in place of the last seconds.\n"
	"  -f, --filter TEXT      Only rows that have this text in them, in any case.\n"
	"  -n, --rows NUMBER      The rows of each table, in a pipe; by default 10.\n"
	"  -c, --config FILE      The daemon's settings; by default " DEFAULT_SETTINGS_FILE
	".\n" SETTINGS_OPTIONS_HELP;

struct top {
	struct settings_sources sources;
	struct settings settings;
	uint64_t interval_ns, rows;
	struct model model;
};

static void top_clear(struct top *top)
{
	model_clear(&top->model);
	settings_clear(&top->settings);
}

static int take_option(struct top *top, int option, const char *value)
{
	switch (option) {
	case 'd':
		if (quantity_parse(SETTING_DURATION, value, &top->interval_ns) == 0 &&
		    top->interval_ns >= INTERVAL_NS_MIN && top->interval_ns <= INTERVAL_NS_MAX)
			return 0;
		log_error("--delay takes a duration from 100ms to 1h, such as 5s, and not \"%s\"", value);
		return -EINVAL;
	case 'n':
		if (quantity_parse(SETTING_NUMBER, value, &top->rows) == 0 && top->rows &&
		    top->rows <= ROWS_MAX)
			return 0;
		log_error("--rows takes a number from 1 to %d, and not \"%s\"", ROWS_MAX, value);
		return -EINVAL;
	case 'f':
		if (snprintf(top->model.filter, FILTER_BYTES_MAX, "%s", value) < FILTER_BYTES_MAX)
			return 0;
		log_error("--filter takes at most %d bytes", FILTER_BYTES_MAX - 1);
		return -EINVAL;
	case 't':
		top->model.totals = true;
		return 0;
	default:
		return settings_sources_add(&top->sources, option, value);
	}
}

static int choose_page(struct model *model, const char *name)
{
	struct suggestion suggestion = { .given = name };

	for (size_t i = 0; i < probe_set_count; i++) {
		if (strcmp(name, probe_sets[i]->name) == 0) {
			model->page = i + 1;
			return 0;
		}
		suggest_offer(&suggestion, probe_sets[i]->name);
	}
	if (suggestion.best)
		log_error("unknown probe set \"%s\"; did you mean \"%s\"?", name, suggestion.best);
	else
		log_error("unknown probe set \"%s\"; `sonde --help` lists them", name);
	return -ENOENT;
}

static int read_arguments(struct top *top, int argc, char **argv)
{
	static const struct option options[] = {
		{ "delay", required_argument, NULL, 'd' },
		{ "totals", no_argument, NULL, 't' },
		{ "filter", required_argument, NULL, 'f' },
		{ "rows", required_argument, NULL, 'n' },
		{ "config", required_argument, NULL, 'c' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	_cleanup_buffer_ struct buffer error = { 0 };

	for (int option; (option = getopt_long(argc, argv, ":d:tf:n:c:o:h", options, NULL)) != -1;) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (option == ':' || option == '?')
			return arguments_refuse(option, argv, NULL);
		if (take_option(top, option, optarg) < 0)
			return EXIT_USAGE;
	}
	if (optind < argc && choose_page(&top->model, argv[optind++]) < 0)
		return EXIT_USAGE;
	if (optind < argc) {
		log_error("unexpected argument \"%s\"; a filter goes after -f", argv[optind]);
		return EXIT_USAGE;
	}
	if (settings_load(&top->settings, &top->sources, &error) == 0)
		return CARRY_ON;
	log_error("%s", buffer_string(&error));
	return EXIT_USAGE;
}

static int add_reading(struct top *top)
{
	struct reading *reading = calloc(1, sizeof(*reading));
	int r;

	if (!reading)
		return log_errno(-ENOMEM, "cannot ask the daemon");
	reading_take(reading, top->settings.socket);
	r = reading->result;
	if (r == 0) {
		model_add_reading(&top->model, reading);
		return 0;
	}
	log_error("%s", buffer_string(&reading->cause));
	reading_free(reading);
	return r;
}

static int print_frame(struct top *top)
{
	const struct timespec interval = { (time_t)(top->interval_ns / NS_PER_S),
					   (long)(top->interval_ns % NS_PER_S) };
	_cleanup_buffer_ struct buffer frame = { 0 };
	int r;

	if (!top->model.totals) {
		nanosleep(&interval, NULL);
		if (add_reading(top) < 0)
			return EXIT_FAILURE;
	}
	r = model_make_panes(&top->model);
	if (r == 0) {
		frame_print(&top->model, top->rows, &frame);
		r = frame.failed ? -ENOMEM : output_write(&frame, true);
	}
	if (r == 0 || r == -EPIPE)
		return EXIT_SUCCESS;
	log_errno(r, "cannot print the frame");
	return EXIT_FAILURE;
}

int command_top(int argc, char **argv)
{
	_cleanup_(top_clear) struct top top = {
		.sources = { .file = DEFAULT_SETTINGS_FILE, .file_optional = true },
		.interval_ns = 2 * NS_PER_S,
		.rows = 10,
	};
	int status = read_arguments(&top, argc, argv);

	if (status != CARRY_ON)
		return status;
	setlocale(LC_CTYPE, "");
	if (add_reading(&top) < 0)
		return EXIT_FAILURE;
	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || strcmp(getenv("TERM") ?: "dumb", "dumb") == 0)
		return print_frame(&top);
	return screen_run(&top.model, top.settings.socket, top.interval_ns);
}
