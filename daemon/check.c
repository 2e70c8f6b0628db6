#include <errno.h>
#include <stdio.h>

#include "base/address.h"
#include "base/cleanup.h"
#include "daemon/arguments.h"
#include "daemon/commands.h"
#include "exporters/http.h"

static int check_secrets(const struct settings *settings, struct buffer *cause)
{
	_cleanup_(http_secrets_free) struct http_secrets secrets = { 0 };

	return http_secrets_read(&secrets, settings->tls_certificate_file, settings->tls_key_file,
				 settings->basic_auth_file, cause)
		       ?: http_secrets_try(&secrets, cause);
}

static int check_scope(const struct settings *settings, struct buffer *cause)
{
	if (access(settings->probes.cgroup, F_OK) < 0 && errno == EACCES)
		return -EACCES;
	return probes_check_scope(settings->probes.cgroup, cause);
}

/* Only the address: the port may well be in use, by the daemon whose settings these are. */
static int check_listen(const struct settings *settings, struct buffer *cause)
{
	union address address;
	int r = address_parse(settings->listen, &address, cause) ? address_try(&address) : -EINVAL;

	if (r < 0)
		buffer_printf(cause, "cannot listen on %s: %s; change listen in [daemon]", settings->listen,
			      strerror(-r));
	return r;
}

static int check_sets(const struct settings *settings, struct buffer *cause)
{
	for (size_t i = 0; i < probe_set_count; i++) {
		const struct set_settings *set = settings->probes.sets[i];
		int r;

		if (!set->enabled || !set->set->check)
			continue;
		cause->size = 0;
		buffer_printf(cause, "%s: ", set->set->name);
		r = set->set->check(set->own, cause);
		if (r < 0)
			return r;
	}
	return 0;
}

/* What `sonde run` would refuse here, before it asks the kernel for anything. */
static bool suits_this_machine(const struct settings *settings)
{
	static int (*const checks[])(const struct settings *, struct buffer *) = { check_scope, check_secrets,
										   check_listen, check_sets };
	bool runs = false, suits = true;

	for (size_t i = 0; i < probe_set_count; i++)
		runs |= settings->probes.sets[i]->enabled;
	/* No error, since a reload may turn every set off. Such settings get only warnings. */
	if (!runs)
		log_warning("no probe set is enabled, so `sonde run` would have nothing to do");
	for (size_t i = 0; i < ELEMENTSOF(checks); i++) {
		_cleanup_buffer_ struct buffer cause = { 0 };
		int r = checks[i](settings, &cause);

		/* What this user may not read, the daemon may. */
		if (r == 0 || r == -EACCES)
			continue;
		if (runs)
			log_error("%s", buffer_string(&cause));
		else
			log_warning("%s", buffer_string(&cause));
		suits = !runs;
	}
	return suits;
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
	if (!suits_this_machine(&settings))
		return EXIT_FAILURE;
	sections_format(settings.sections, NULL, &text);
	if ((fputs(buffer_string(&text), stdout) < 0 || fflush(stdout) < 0) && errno != EPIPE) {
		log_errno(errno, "cannot write the settings");
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
