/* All of sonde's settings, and where they come from. */
#pragma once

#include "probes/core/probes.h"
#include "probes/sets/list.h"

#define DEFAULT_SETTINGS_FILE "/etc/sonde/sonde.ini"
#define OVERRIDES_MAX 256

struct settings {
	char *listen, *socket;
	char *tls_certificate_file, *tls_key_file, *basic_auth_file;
	uint64_t max_series;
	uint64_t series_ttl_ns;
	bool created_lines;
	bool events_journal, events_http;
	struct probes_settings probes;
	struct section sections[3 + SERVICES_MAX + SETS_MAX * SECTIONS_PER_SET + 1];
};

/* Later ones win: the defaults, the file, the drop-ins beside it, the overrides. */
struct settings_sources {
	const char *file; /* NULL for none */
	bool file_optional;
	const char *overrides[OVERRIDES_MAX];
	size_t override_count;
};

/* Takes -c or -o. Logs its failure. */
int settings_sources_add(struct settings_sources *sources, int option, const char *value);

/* `settings` starts zeroed. Clear it even if this fails. */
int settings_load(struct settings *settings, const struct settings_sources *sources, struct buffer *error);
void settings_clear(struct settings *settings);
