#include "config/section.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/suggest.h"
#include "config/ini_value.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names to declare */
#define FOREACH_SETTING(section, setting, sections)                                                          \
	for (const struct section *section = (sections); (section)->name; (section)++)                       \
		for (const struct setting *setting = (section)->table; (setting) && (setting)->name;         \
		     (setting)++)
/* NOLINTEND(bugprone-macro-parentheses) */

#define SECTION_NAME_SIZE 64

/* The section that a setting is written in: its table's, or one of its own. */
static const char *home_of(const struct section *section, const struct setting *setting,
			   char name[static SECTION_NAME_SIZE])
{
	if (setting->type != SETTING_PAIRS)
		return section->name;
	snprintf(name, SECTION_NAME_SIZE, "%s.%s", section->name, setting->name);
	return name;
}

int sections_check_name(const struct section *sections, const char *name, struct buffer *error)
{
	_cleanup_buffer_ struct buffer known = { 0 };
	struct suggestion suggestion = { .given = name };
	char scratch[SECTION_NAME_SIZE], best[SECTION_NAME_SIZE] = "";

	FOREACH_SETTING (section, setting, sections) {
		const char *home = home_of(section, setting, scratch);
		char bracketed[SECTION_NAME_SIZE + 2];
		size_t distance = suggestion.best ? suggestion.distance : SIZE_MAX;

		if (strcasecmp(home, name) == 0)
			return 0;
		suggest_offer(&suggestion, home);
		if (suggestion.best && suggestion.distance < distance)
			snprintf(best, sizeof(best), "%s", home);
		snprintf(bracketed, sizeof(bracketed), "[%s]", home);
		if (!strstr(buffer_string(&known), bracketed))
			buffer_printf(&known, "%s%s", known.size ? ", " : "", bracketed);
	}
	buffer_printf(error, "unknown section [%.80s]; ", name);
	if (*best)
		buffer_printf(error, "did you mean [%s]?", best);
	else
		buffer_printf(error, "the sections are %s", buffer_string(&known));
	return -ENOENT;
}

static int unknown_key(const struct section *sections, const char *name, const char *key,
		       struct buffer *error)
{
	_cleanup_buffer_ struct buffer known = { 0 };
	struct suggestion suggestion = { .given = key };
	const char *elsewhere = NULL;

	buffer_printf(error, "unknown key \"%.80s\" in [%s]; ", key, name);
	FOREACH_SETTING (section, setting, sections) {
		bool here = strcasecmp(section->name, name) == 0, same = strcasecmp(setting->name, key) == 0;

		if (setting->type == SETTING_PAIRS) {
			if (here && same) {
				buffer_printf(error, "did you mean the section [%s.%s]?", section->name,
					      setting->name);
				return -ENOENT;
			}
		} else if (here) {
			suggest_offer(&suggestion, setting->name);
			buffer_printf(&known, "%s%s", known.size ? ", " : "", setting->name);
		} else if (same && !elsewhere) {
			elsewhere = section->name;
		}
	}
	if (suggestion.best)
		buffer_printf(error, "did you mean \"%s\"?", suggestion.best);
	else if (elsewhere)
		buffer_printf(error, "did you mean to put it in [%s]?", elsewhere);
	else
		buffer_printf(error, "its keys are %s", buffer_string(&known));
	return -ENOENT;
}

int sections_set(const struct section *sections, const char *name, const char *key, const char *text,
		 struct buffer *error)
{
	_cleanup_buffer_ struct buffer why = { 0 };
	char scratch[SECTION_NAME_SIZE];
	int r;

	FOREACH_SETTING (section, setting, sections) {
		if (strcasecmp(home_of(section, setting, scratch), name) != 0)
			continue;
		if (setting->type == SETTING_PAIRS)
			r = setting_put_pair(setting, section->base, key, text, &why);
		else if (strcasecmp(setting->name, key) == 0)
			r = setting_parse(setting, section->base, text, &why);
		else
			continue;
		if (r < 0)
			buffer_printf(error, "bad value \"%.80s\" for \"%.80s\" in [%s]: %s", text, key, name,
				      buffer_string(&why));
		return r;
	}
	r = sections_check_name(sections, name, error);
	return r < 0 ? r : unknown_key(sections, name, key, error);
}

int sections_override(const struct section *sections, const char *assignment, struct buffer *error)
{
	_cleanup_free_ char *name = strdup(assignment);
	char *equals = name ? strchr(name, '=') : NULL;
	char *dot = equals ? memrchr(name, '.', equals - name) : NULL;

	if (!dot) {
		buffer_puts(error, "expected SECTION.KEY=VALUE, such as metrics.max_series=5000");
		return -EINVAL;
	}
	if (strpbrk(equals, "\r\n")) {
		buffer_puts(error, "a value cannot hold a line break");
		return -EINVAL;
	}
	*dot = *equals = '\0';
	return sections_set(sections, name, dot + 1, equals + 1, error);
}

static void put_line(struct buffer *out, const char *key, const char *value)
{
	buffer_printf(out, "%s =%s", key, *value ? " " : "");
	ini_value_put(out, value);
	buffer_putc(out, '\n');
}

static void put_subsections(const struct section *sections, const char *name, struct buffer *out)
{
	FOREACH_SETTING (section, setting, sections) {
		const struct pair_list *pairs = (const void *)((const char *)section->base + setting->offset);

		if (setting->type != SETTING_PAIRS || strcmp(section->name, name) != 0)
			continue;
		buffer_printf(out, "\n[%s.%s]\n", name, setting->name);
		for (size_t i = 0; i < pairs->count; i++)
			put_line(out, pairs->items[i].name, pairs->items[i].value);
	}
}

static void put_section(const struct section *sections, const char *name, struct buffer *out)
{
	buffer_printf(out, "%s[%s]\n", out->size ? "\n" : "", name);
	FOREACH_SETTING (section, setting, sections) {
		_cleanup_buffer_ struct buffer value = { 0 };

		if (setting->type == SETTING_PAIRS || strcmp(section->name, name) != 0)
			continue;
		setting_format(setting, section->base, &value);
		put_line(out, setting->name, buffer_string(&value));
	}
	put_subsections(sections, name, out);
}

void sections_format(const struct section *sections, const char *name, struct buffer *out)
{
	if (name) {
		put_section(sections, name, out);
		return;
	}
	for (const struct section *section = sections; section->name; section++) {
		const struct section *first = sections;

		/* Several tables can make up one section. */
		while (strcmp(first->name, section->name) != 0)
			first++;
		if (first == section)
			put_section(sections, section->name, out);
	}
}
