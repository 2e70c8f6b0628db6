#include <errno.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "daemon/arguments.h"
#include "daemon/commands.h"
#include "exporters/http.h"

/* Only warnings: the settings may be meant for another machine, or the secrets for another user. */
static void warn_of_this_machine(const struct settings *settings)
{
	_cleanup_(http_secrets_free) struct http_secrets secrets = { 0 };
	_cleanup_buffer_ struct buffer cause = { 0 };
	int r;

	if (probes_check_scope(settings->probes.cgroup, &cause) < 0)
		log_warning("%s", buffer_string(&cause));
	cause.size = 0;
	r = http_secrets_read(&secrets, settings->tls_certificate_file, settings->tls_key_file,
			      settings->basic_auth_file, &cause);
	if (r < 0 && r != -EACCES)
		log_warning("%s", buffer_string(&cause));
}

int command_check(int argc, char **argv)
{
	_cleanup_(settings_clear) struct settings settings = { 0 };
	_cleanup_buffer_ struct buffer text = { 0 };
	struct settings_sources sources;
	int status = arguments_load(argc, argv,
				    "Validates the settings and prints them as they would take effect.",
				    &sources, &settings);

	if (status != CARRY_ON)
		return status;
	warn_of_this_machine(&settings);
	sections_format(settings.sections, NULL, &text);
	if ((fputs(buffer_string(&text), stdout) < 0 || fflush(stdout) < 0) && errno != EPIPE) {
		log_errno(errno, "cannot write the settings");
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
