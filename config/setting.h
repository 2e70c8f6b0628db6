/*
 * One setting as a table row: its name, type, place in a struct, default and limits. The same row serves
 * the INI file, `-o`, `sonde check`, and a set's own options of `sonde trace`. A table ends in { 0 }.
 */
#pragma once

#include <stddef.h>

#include "base/buffer.h"

#define SETTING_LIST_MAX 256
#define SETTING_BUCKETS_MAX 64
#define SETTING_PAIRS_MAX 64

enum setting_type {
	SETTING_BOOL,	  /* bool: yes, true, on, 1 and their opposites; as an option it takes no value */
	SETTING_NUMBER,	  /* uint64_t */
	SETTING_SIZE,	  /* uint64_t bytes: 4096, 4K, 2M, 1G */
	SETTING_DURATION, /* uint64_t nanoseconds: 250us, 10ms, 1.5s, 5m, 6h, 1d; a bare number is seconds */
	SETTING_STRING,	  /* char *: "" when empty, never NULL */
	SETTING_CHOICE,	  /* int: the index in `choices` */
	SETTING_LIST,	  /* struct string_list: separated by commas or spaces; an option may be repeated */
	SETTING_BUCKETS,  /* struct buckets: rising durations; "none" or empty leaves only +Inf */
	SETTING_PAIRS,	  /* struct pair_list: a section of its own, [SECTION.NAME], with free keys */
};

struct string_list {
	char **items;
	size_t count;
};

struct buckets {
	uint64_t bounds[SETTING_BUCKETS_MAX]; /* nanoseconds */
	size_t count;
};

struct pair_list {
	struct pair {
		char *name;
		char *value;
	} * items;
	size_t count;
};

struct setting {
	const char *name;
	enum setting_type type;
	size_t offset;
	const char *fallback; /* the default, as it would be written; NULL leaves the value zero or empty */
	const char *help;     /* one sentence */
	/* The rest is optional. */
	uint64_t min,
		max; /* of a number, size or duration, or a list's most items; a max of 0 means no limit */
	const char *const *choices; /* ends in NULL */
	/* Checks a string, list item or pair, and on refusal says why. Empty text passes unless `min` is set.
	 */
	bool (*check)(const char *text, struct buffer *why);
	const char *argument; /* what `sonde trace -h` calls the option's value: "FROM-TO" */
	bool live;	      /* a reload that changes it restarts nothing */
	bool filters;	      /* an option that only chooses among records, so `sonde events` takes it too */
};

/* Parses `text` into the struct at `base`. On failure the old value stays, and `why` has the cause. */
int setting_parse(const struct setting *setting, void *base, const char *text, struct buffer *why);

/* As setting_parse(), but a list grows rather than being replaced. */
int setting_extend(const struct setting *setting, void *base, const char *text, struct buffer *why);

/* Sets one key of a SETTING_PAIRS. An empty value removes it. */
int setting_put_pair(const struct setting *setting, void *base, const char *name, const char *text,
		     struct buffer *why);

/* Writes the value in a form that setting_parse() reads back. */
void setting_format(const struct setting *setting, const void *base, struct buffer *out);

/* Whether the structs at `a` and `b` have the same value for it. */
bool setting_equal(const struct setting *setting, const void *a, const void *b);

/* Whether it has that name, with that value. */
bool pair_list_has(const struct pair_list *pairs, const struct pair *wanted);

bool string_list_equal(const struct string_list *a, const struct string_list *b);
/* `list` stays as it is if memory runs out. */
int string_list_append(struct string_list *list, const char *text);
void string_list_free(struct string_list *list);

/* For a whole table. `table` may be NULL. */
int settings_set_defaults(const struct setting *table, void *base);
void settings_free(const struct setting *table, void *base);
