#include "daemon/settings.h"

#include <errno.h>

#include "base/address.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "config/ini_file.h"
#include "exporters/local_socket.h"

static bool check_listen(const char *text, struct buffer *why)
{
	union address address;

	return address_parse(text, &address, why);
}

static bool check_socket(const char *path, struct buffer *why)
{
	struct sockaddr_un address;

	if (local_address(path, &address) == 0)
		return true;
	buffer_printf(why, "a socket's path may have at most %zu bytes", sizeof(address.sun_path) - 1);
	return false;
}

static const struct setting daemon_table[] = {
	{ "listen", SETTING_STRING, offsetof(struct settings, listen), "127.0.0.1:19435",
	  "The address and port to serve on.", .check = check_listen, .min = 1 },
	{ "socket", SETTING_STRING, offsetof(struct settings, socket), "/run/sonde/sonde.sock",
	  "The socket through which root asks the daemon; empty for none.", .check = check_socket },
	{ "cgroup", SETTING_STRING, offsetof(struct settings, probes.cgroup), "",
	  "A cgroup v2 directory: watch only it and what is below it." },
	{ "tls_certificate_file", SETTING_STRING, offsetof(struct settings, tls_certificate_file), "",
	  "A PEM certificate chain, to serve HTTPS." },
	{ "tls_key_file", SETTING_STRING, offsetof(struct settings, tls_key_file), "",
	  "The certificate's PEM key." },
	{ "basic_auth_file", SETTING_STRING, offsetof(struct settings, basic_auth_file), "",
	  "A file with one USER:PASSWORD line that clients must give." },
	{ "ring_cpus", SETTING_NUMBER, offsetof(struct settings, probes.ring_cpus), "16",
	  "How many CPUs share one ring of each set.", .min = 1, .max = 65536 },
	{ 0 },
};

static const struct setting metrics_table[] = {
	{ "max_series", SETTING_NUMBER, offsetof(struct settings, max_series), "2000",
	  "The cap on each family's series.", .min = 1, .max = 1000000 },
	{ "series_ttl", SETTING_DURATION, offsetof(struct settings, series_ttl_ns), "6h",
	  "How long an idle series stays; 0 is for ever." },
	{ "pid_label", SETTING_BOOL, offsetof(struct settings, probes.pid_label), "no",
	  "Whether each process gets series of its own." },
	{ "created_lines", SETTING_BOOL, offsetof(struct settings, created_lines), "yes",
	  "Whether OpenMetrics has a _created line for each counter and histogram." },
	{ 0 },
};

static const struct setting events_table[] = {
	{ "keep", SETTING_DURATION, offsetof(struct settings, probes.keep.keep_ns), "24h",
	  "How long records of what was slow or failed are kept; 0 keeps nothing.",
	  .max = NS_PER_S * 86400 * 31 },
	{ "memory", SETTING_SIZE, offsetof(struct settings, probes.keep.memory), "8M", "The memory for them.",
	  .min = 1 << 20, .max = 1 << 29 },
	{ "slower", SETTING_DURATION, offsetof(struct settings, probes.keep.slower_ns), "100ms",
	  "What takes at least this long is slow.", .min = NS_PER_US },
	{ "journal", SETTING_BOOL, offsetof(struct settings, events_journal), "no",
	  "Whether kept records also go to the journal." },
	{ "http", SETTING_BOOL, offsetof(struct settings, events_http), "no",
	  "Whether kept records are also at /events and on the status page." },
	{ 0 },
};

int settings_sources_add(struct settings_sources *sources, int option, const char *value)
{
	if (option == 'c' && sources->file && !sources->file_optional) {
		log_error("-c is given twice; put further files in sonde.d beside the first");
		return -EINVAL;
	}
	if (option == 'c') {
		sources->file = value;
		sources->file_optional = false;
		return 0;
	}
	if (sources->override_count == OVERRIDES_MAX) {
		log_error("-o is given more than %d times; use a file", OVERRIDES_MAX);
		return -E2BIG;
	}
	sources->overrides[sources->override_count++] = value;
	return 0;
}

static int set_defaults(struct settings *settings)
{
	struct section *section = settings->sections;

	*section++ = (struct section){ "daemon", daemon_table, settings };
	for (size_t i = 0; probe_services[i]; i++) {
		const struct probe_service *service = probe_services[i];

		settings->probes.services[i] = set_settings_new(&service->set);
		if (!settings->probes.services[i])
			return -ENOMEM;
		if (service->section)
			*section++ = (struct section){ service->section, service->set.settings,
						       settings->probes.services[i]->own };
	}
	*section++ = (struct section){ "metrics", metrics_table, settings };
	*section++ = (struct section){ "events", events_table, settings };
	for (size_t i = 0; i < probe_set_count; i++, section += SECTIONS_PER_SET) {
		settings->probes.sets[i] = set_settings_new(probe_sets[i]);
		if (!settings->probes.sets[i])
			return -ENOMEM;
		set_settings_list(settings->probes.sets[i], section);
	}
	return settings_set_defaults(daemon_table, settings) ?: settings_set_defaults(metrics_table, settings) ?: settings_set_defaults(events_table, settings);
}

static int read_files(struct settings *settings, const struct settings_sources *sources, struct buffer *error)
{
	_cleanup_buffer_ struct buffer drop_ins = { 0 };
	const char *slash = strrchr(sources->file, '/');
	int r = 0;

	if (!sources->file_optional || access(sources->file, F_OK) == 0 || errno != ENOENT)
		r = ini_read_file(settings->sections, sources->file, error);
	buffer_printf(&drop_ins, "%.*ssonde.d", slash ? (int)(slash + 1 - sources->file) : 0, sources->file);
	return r < 0 ? r : ini_read_directory(settings->sections, buffer_string(&drop_ins), error);
}

int settings_load(struct settings *settings, const struct settings_sources *sources, struct buffer *error)
{
	_cleanup_buffer_ struct buffer cause = { 0 };
	int r = set_defaults(settings);

	if (r < 0) {
		buffer_printf(error, "cannot make the default settings: %s", strerror(-r));
		return r;
	}
	if (sources->file)
		r = read_files(settings, sources, error);
	for (size_t i = 0; r == 0 && i < sources->override_count; i++) {
		r = sections_override(settings->sections, sources->overrides[i], &cause);
		if (r < 0)
			buffer_printf(error, "-o %.200s: %s", sources->overrides[i], buffer_string(&cause));
	}
	if (r == 0 && !*settings->tls_certificate_file != !*settings->tls_key_file) {
		buffer_puts(
			error,
			"tls_certificate_file and tls_key_file in [daemon] go together; set both or neither");
		return -EINVAL;
	}
	return r;
}

void settings_clear(struct settings *settings)
{
	settings_free(daemon_table, settings);
	for (size_t i = 0; i < probe_set_count; i++)
		set_settings_free(TAKE_PTR(settings->probes.sets[i]));
	for (size_t i = 0; probe_services[i]; i++)
		set_settings_free(TAKE_PTR(settings->probes.services[i]));
}
