/* Command-line handling that the commands share. */
#pragma once

#include "daemon/settings.h"

/* From arguments_load(): there is no exit status yet. */
#define CARRY_ON (-1)

#define SETTINGS_OPTIONS_HELP                                                                                \
	"  -o SECTION.KEY=VALUE   Override one setting; may be repeated.\n"                                  \
	"  -h, --help             Print this help.\n"

/* Reads the arguments of a command that takes only -c, -o and -h, then the settings. It logs any failure. */
int arguments_load(int argc, char **argv, const char *description, struct settings_sources *sources,
		   struct settings *settings);

/* Logs what is wrong with the command line. Returns EXIT_USAGE. */
int arguments_fault(const char *format, ...) _printf_(1, 2);

/* For the ':' and '?' of getopt_long(), whose option string must start with ':'. Returns EXIT_USAGE. */
int arguments_refuse(int result, char **argv, const char *hint);
