#include "daemon/arguments.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>

#include "daemon/commands.h"

int arguments_fault(const char *format, ...)
{
	_cleanup_buffer_ struct buffer message = { 0 };
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(&message, format, arguments);
	va_end(arguments);
	log_error("%s", buffer_string(&message));
	return EXIT_USAGE;
}

int arguments_refuse(int result, char **argv, const char *hint)
{
	char letter[] = { '-', (char)optopt, '\0' };
	const char *word = argv[optind - 1];
	const char *option =
		optopt > 0 && optopt < 0x80 && isgraph(optopt) && strncmp(word, "--", 2) != 0 ? letter : word;

	if (result == ':')
		log_error("the option %s needs a value; see `sonde %s -h`", option, argv[0]);
	else if (hint)
		log_error("unknown option %s; did you mean --%s?", option, hint);
	else
		log_error("unknown option %s; see `sonde %s -h`", option, argv[0]);
	return EXIT_USAGE;
}

int arguments_load(int argc, char **argv, const char *description, struct settings_sources *sources,
		   struct settings *settings)
{
	static const struct option options[] = {
		{ "config", required_argument, NULL, 'c' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	_cleanup_buffer_ struct buffer error = { 0 };

	*sources = (struct settings_sources){ .file = DEFAULT_SETTINGS_FILE, .file_optional = true };
	for (int option; (option = getopt_long(argc, argv, ":c:o:h", options, NULL)) != -1;) {
		if (option == 'h') {
			printf("Usage: sonde %s [-c FILE] [-o SECTION.KEY=VALUE]...\n\n%s\n\n"
			       "  -c, --config FILE      The settings; by default " DEFAULT_SETTINGS_FILE
			       ", if it exists.\n"
			       "                         Files in sonde.d/*.ini beside it override it.\n" SETTINGS_OPTIONS_HELP,
			       argv[0], description);
			return EXIT_SUCCESS;
		}
		if (option != 'c' && option != 'o')
			return arguments_refuse(option, argv, NULL);
		if (settings_sources_add(sources, option, optarg) < 0)
			return EXIT_USAGE;
	}
	if (optind < argc) {
		log_error("unexpected argument \"%s\"; a settings file goes after -c", argv[optind]);
		return EXIT_USAGE;
	}
	if (settings_load(settings, sources, &error) == 0)
		return CARRY_ON;
	log_error("%s", buffer_string(&error));
	return EXIT_USAGE;
}
