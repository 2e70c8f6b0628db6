#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/suggest.h"
#include "daemon/commands.h"
#include "probes/sets/list.h"

static const struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *help;
} commands[] = {
	{ "run", command_run, "the daemon: count events and serve them on /metrics" },
	{ "check", command_check, "validate the settings and print them" },
	{ "doctor", command_doctor, "say whether each probe set can run here, and what it finds" },
	{ "trace", command_trace, "print events live" },
	{ "events", command_events, "print the daemon's records of what was slow or failed" },
	{ "top", command_top, "show the daemon's rates, errors and latencies on a full screen" },
};

static void print_usage(FILE *out)
{
	fputs("Usage: sonde COMMAND [options]\n\nCommands:\n", out);
	for (size_t i = 0; i < ELEMENTSOF(commands); i++)
		fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].help);
	fputs("\nProbe sets:\n", out);
	for (size_t i = 0; i < probe_set_count; i++)
		fprintf(out, "  %-8s %s\n", probe_sets[i]->name, probe_sets[i]->summary);
	fputs("\n`sonde COMMAND -h` lists a command's options, and `sonde --version` prints the version.\n",
	      out);
}

static int run_command(int argc, char **argv)
{
	struct suggestion suggestion = { .given = argv[0] };

	for (size_t i = 0; i < ELEMENTSOF(commands); i++) {
		if (strcmp(argv[0], commands[i].name) == 0)
			return commands[i].run(argc, argv);
		suggest_offer(&suggestion, commands[i].name);
	}
	if (suggestion.best)
		log_error("unknown command \"%s\"; did you mean \"%s\"?", argv[0], suggestion.best);
	else
		log_error(
			"unknown command \"%s\"; the commands are run, check, doctor, trace, events and top",
			argv[0]);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	/* One heap, and big blocks always from mmap(), so that what loading and scraping use goes back. */
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, 256 * 1024);
	signal(SIGPIPE, SIG_IGN);

	if (argc < 2) {
		print_usage(stderr);
		return EXIT_USAGE;
	}
	if (strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "help") == 0)
		print_usage(stdout);
	else if (strcmp(argv[1], "--version") == 0)
		puts("sonde " SONDE_VERSION);
	else
		return run_command(argc - 1, argv + 1);
	return EXIT_SUCCESS;
}
