/*
 * Builds a valid statement from a string of choices: for some sql_mode and character set, with awkward
 * strings, names and comments. Only its literals and comments hold a "z" or a "7", so neither may reach a
 * shape.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct sql_sample {
	char text[2048];
	size_t length;
	const uint8_t *choices, *end;
};

static inline unsigned sql_sample_choose(struct sql_sample *sample, unsigned count)
{
	return sample->choices < sample->end ? *sample->choices++ % count : 0;
}

static inline void sql_sample_add(struct sql_sample *sample, const char *text)
{
	sample->length = stpcpy(sample->text + sample->length, text) - sample->text;
}

#define SQL_SAMPLE_ADD_ANY(sample, ...)                                                                      \
	do {                                                                                                 \
		const char *const options[] = { __VA_ARGS__ };                                               \
		sql_sample_add(sample,                                                                       \
			       options[sql_sample_choose(sample, sizeof(options) / sizeof(*options))]);      \
	} while (0)

static inline void sql_sample_add_string(struct sql_sample *sample, bool single, bool escapes,
					 const char *wide)
{
	const char *quote = single ? "'" : "\"", *other = single ? "\"" : "'";
	const char *doubled = single ? "''" : "\"\"", *escaped = single ? "\\'" : "\\\"";

	sql_sample_add(sample, quote);
	for (unsigned pieces = sql_sample_choose(sample, 6); pieces > 0; pieces--)
		SQL_SAMPLE_ADD_ANY(sample, "z", " z ", "7", other, doubled, escapes ? escaped : "\\",
				   escapes ? "\\\\" : "\\", wide, "`", "#", "-- ", "/*", "*/", "\n", ",",
				   ")");
	sql_sample_add(sample, quote);
}

static inline void sql_sample_build(struct sql_sample *sample, const uint8_t *choices, size_t count)
{
	enum {
		DEFAULT_MODE,
		NO_BACKSLASH_ESCAPES,
		ANSI_QUOTES,
		MODES
	} mode;
	/* UTF-8, Latin-1, and GBK and Shift JIS with a second byte of "\". */
	static const char *const wide_characters[] = { "\xe4\xb8\xad", "\xe9", "\xb1\\", "\xb1\x95\\" };
	const char *wide;

	*sample = (struct sql_sample){ .choices = choices, .end = choices + (count < 200 ? count : 200) };
	mode = sql_sample_choose(sample, MODES);
	wide = wide_characters[sql_sample_choose(sample, 4)];

	SQL_SAMPLE_ADD_ANY(sample, "select (", "insert t values (", "select a in (");
	while (sample->choices < sample->end) {
		unsigned kind = sql_sample_choose(sample, 6);

		if (kind < 4)
			sql_sample_add_string(sample, kind < 3,
					      mode == DEFAULT_MODE || (mode == ANSI_QUOTES && kind < 3),
					      wide);
		else
			SQL_SAMPLE_ADD_ANY(sample, "7", "-7.7e+7", ".7", "0x7f", "x'77'", "a", "`a'b`",
					   "`a\\`");
		SQL_SAMPLE_ADD_ANY(sample, ",", ", ", "=", " and ", ",/* z' */", ",-- z'\n", ",# z\"\n");
	}
	sql_sample_add(sample, "a)");
}

static inline bool sql_sample_leaked(const char *shape)
{
	return strpbrk(shape, "z7") != NULL;
}
