/* Settings by section and key. This knows no key: the caller lists the sections, ending in { 0 }. */
#pragma once

#include "config/setting.h"

/* Neighbours in a list may share a name, so that one section can fill several structs. */
struct section {
	const char *name;
	const struct setting *table;
	void *base;
};

/* Each of these fails with a negative errno, and appends the cause and a suggestion to `error`. */
int sections_check_name(const struct section *sections, const char *name, struct buffer *error);
int sections_set(const struct section *sections, const char *name, const char *key, const char *text,
		 struct buffer *error);

/* Applies "SECTION.KEY=VALUE". The key starts after the last dot before the "=". */
int sections_override(const struct section *sections, const char *assignment, struct buffer *error);

/* Writes one section, with its subsections, or all of them if `name` is NULL, as INI that reads back. */
void sections_format(const struct section *sections, const char *name, struct buffer *out);
