#include "probes/core/set_settings.h"

#include <stdlib.h>

struct set_settings *set_settings_new(const struct probe_set *set)
{
	struct set_settings *settings = malloc(sizeof(*settings));

	if (!settings)
		return NULL;
	*settings = (struct set_settings){
		.set = set,
		.common = {
			{ "enabled", SETTING_BOOL, offsetof(struct set_settings, enabled), set->opt_in ? "no" : "yes",
			  "Whether the set runs." },
			{ "ring_size", SETTING_SIZE, offsetof(struct set_settings, ring_size), set->ring_size,
			  "Room for events that wait for sonde, rounded up to a power of two.", .min = 4096, .max = 1 << 30 },
		},
		.own = calloc(1, MAX(set->settings_size, 1)),
	};
	if (settings->own && settings_set_defaults(settings->common, settings) == 0 &&
	    settings_set_defaults(set->settings, settings->own) == 0 &&
	    settings_set_defaults(set->trace_options, settings->own) == 0)
		return settings;
	set_settings_free(settings);
	return NULL;
}

void set_settings_free(struct set_settings *settings)
{
	if (!settings)
		return;
	settings_free(settings->set->settings, settings->own);
	settings_free(settings->set->trace_options, settings->own);
	free(settings->own);
	free(settings);
}

void set_settings_list(struct set_settings *settings, struct section sections[static SECTIONS_PER_SET])
{
	sections[0] = (struct section){ settings->set->name, settings->common, settings };
	sections[1] = (struct section){ settings->set->name, settings->set->settings, settings->own };
}

static enum settings_change compare(const struct setting *table, const void *a, const void *b)
{
	enum settings_change change = SETTINGS_SAME;

	for (const struct setting *setting = table; setting && setting->name; setting++) {
		if (setting_equal(setting, a, b))
			continue;
		if (!setting->live)
			return SETTINGS_NEED_RESTART;
		change = SETTINGS_LIVE_CHANGE;
	}
	return change;
}

enum settings_change set_settings_compare(const struct set_settings *a, const struct set_settings *b)
{
	return compare(a->common, a, b) ?: compare(a->set->settings, a->own, b->own);
}
