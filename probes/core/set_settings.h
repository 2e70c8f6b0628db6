/* The settings of one set or service. */
#pragma once

#include "config/section.h"
#include "probes/probe_set.h"

#define SETS_MAX 16

/* A set's section of the settings. */
struct set_settings {
	const struct probe_set *set;
	struct setting common[3]; /* the table of the next two */
	bool enabled;
	uint64_t ring_size;
	void *own;
};

#define SECTIONS_PER_SET 2

/* With the defaults; NULL when memory has run out. */
struct set_settings *set_settings_new(const struct probe_set *set);
void set_settings_free(struct set_settings *settings);
void set_settings_list(struct set_settings *settings, struct section sections[static SECTIONS_PER_SET]);

enum settings_change {
	SETTINGS_SAME,
	SETTINGS_LIVE_CHANGE, /* only rows that are marked `live` differ */
	SETTINGS_NEED_RESTART,
};

enum settings_change set_settings_compare(const struct set_settings *a, const struct set_settings *b);
