/* The command line of `sonde trace`, and all that `sonde events` shares with it. */
#pragma once

#include <getopt.h>

#include "daemon/settings.h"
#include "daemon/tracer.h"

#define FILTERS_HELP                                                                                         \
	"  -p, --pid PID          Only this process.\n"                                                      \
	"  -L, --tid TID          Only this thread.\n"                                                       \
	"  -u, --uid UID          Only this user, by number or name.\n"                                      \
	"  -n, --name NAME        Only processes or threads whose name contains this.\n"                     \
	"  -x, --failed           Only failures.\n"                                                          \
	"  --slower DURATION      Only what took at least this long: 500us, 10ms, 1s.\n"                     \
	"  --cgroup DIR           Only this cgroup v2 directory and what is below it.\n"                     \
	"  --unit NAME            Only this systemd unit.\n"                                                 \
	"  --container NAME       Only this container, by its name, its pod's or its id.\n"                  \
	"  --wide                 Add more columns.\n"                                                       \
	"  --json                 Print one JSON object a line.\n"

#define OPTION_OF_A_COMMAND 0x200

/* A command that reads the daemon's records, and so has no probes of its own. */
struct daemon_reader {
	const char *help;
	const char *letters;	      /* of its own options, as for getopt() */
	const struct option *options; /* numbered from OPTION_OF_A_COMMAND; ends in { 0 } */
	void (*take)(void *user, int option, const char *value);
	void *user;
};

/* Starts zeroed. */
struct trace_arguments {
	struct trace_options options;
	struct settings settings; /* with only the chosen sets enabled */
	uint64_t duration_ns;	  /* 0 for no end */
	const char *cgroup;	  /* of --cgroup, or NULL */
	bool has_set_options;
	regex_t pattern, caseless_pattern;
};

/* Returns CARRY_ON, or the exit status after printing the help or logging the fault. `reader` is NULL for a
 * trace. */
int trace_arguments_parse(struct trace_arguments *arguments, int argc, char **argv,
			  const struct daemon_reader *reader);
void trace_arguments_clear(struct trace_arguments *arguments);
