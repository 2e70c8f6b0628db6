#include "config/setting.h"

#include <ctype.h>
#include <errno.h>

#include "base/cleanup.h"
#include "base/suggest.h"
#include "config/quantity.h"

#define LIST_SEPARATORS ", \t\"'"
#define PAIR_NAME_MAX 63

static void *place(const struct setting *setting, const void *base)
{
	return (char *)base + setting->offset;
}

static int _printf_(2, 3) refuse(struct buffer *why, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(why, format, arguments);
	va_end(arguments);
	return -EINVAL;
}

static int out_of_memory(struct buffer *why)
{
	buffer_puts(why, "out of memory");
	return -ENOMEM;
}

static int parse_bool(bool *value, const char *text, struct buffer *why)
{
	static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

	for (size_t i = 0; i < ELEMENTSOF(words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*value = i % 2;
			return 0;
		}
	}
	return refuse(why, "expected yes or no");
}

static int parse_quantity(const struct setting *setting, uint64_t *value, const char *text,
			  struct buffer *why)
{
	uint64_t parsed = 0;
	int r = quantity_parse(setting->type, text, &parsed);

	if (r == -EINVAL)
		return refuse(why, "expected %s", quantity_example(setting->type));
	if (r == 0 && parsed >= setting->min && (!setting->max || parsed <= setting->max)) {
		*value = parsed;
		return 0;
	}
	if (r < 0 && !setting->max)
		return refuse(why, "it is too large");
	buffer_puts(why, setting->max ? "it must be from " : "it must be at least ");
	quantity_format(setting->type, setting->min, why);
	if (setting->max) {
		buffer_puts(why, " to ");
		quantity_format(setting->type, setting->max, why);
	}
	return -EINVAL;
}

static int copy_checked(const struct setting *setting, char **copy, const char *text, struct buffer *why)
{
	char *fresh;

	if ((*text || setting->min) && setting->check && !setting->check(text, why))
		return -EINVAL;
	fresh = strdup(text);
	if (!fresh)
		return out_of_memory(why);
	free(*copy);
	*copy = fresh;
	return 0;
}

static int parse_choice(const struct setting *setting, int *value, const char *text, struct buffer *why)
{
	struct suggestion suggestion = { .given = text };

	for (int i = 0; setting->choices[i]; i++) {
		if (strcasecmp(text, setting->choices[i]) == 0) {
			*value = i;
			return 0;
		}
		suggest_offer(&suggestion, setting->choices[i]);
	}
	for (int i = 0; setting->choices[i]; i++)
		buffer_printf(why, "%s%s",
			      i == 0			? "expected "
			      : setting->choices[i + 1] ? ", "
							: " or ",
			      setting->choices[i]);
	if (suggestion.best)
		buffer_printf(why, "; did you mean \"%s\"?", suggestion.best);
	return -EINVAL;
}

void string_list_free(struct string_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->items[i]);
	free(list->items);
	*list = (struct string_list){ 0 };
}

int string_list_append(struct string_list *list, const char *text)
{
	char *copy = strdup(text),
	     **items = copy ? reallocarray(list->items, list->count + 1, sizeof(*items)) : NULL;

	if (!items) {
		free(copy);
		return -ENOMEM;
	}
	list->items = items;
	items[list->count++] = copy;
	return 0;
}

bool string_list_equal(const struct string_list *a, const struct string_list *b)
{
	for (size_t i = 0; i < a->count && i < b->count; i++)
		if (strcmp(a->items[i], b->items[i]) != 0)
			return false;
	return a->count == b->count;
}

static int list_extend(const struct setting *setting, struct string_list *list, const char *text,
		       struct buffer *why)
{
	_cleanup_free_ char *copy = strdup(text);
	size_t most = setting->max ?: SETTING_LIST_MAX;
	char *rest = NULL;

	if (!copy)
		return out_of_memory(why);
	for (char *item = strtok_r(copy, LIST_SEPARATORS, &rest); item;
	     item = strtok_r(NULL, LIST_SEPARATORS, &rest)) {
		char **items;
		int r;

		if (list->count == most)
			return refuse(why, "a list holds at most %zu items", most);
		items = reallocarray(list->items, list->count + 1, sizeof(*items));
		if (!items)
			return out_of_memory(why);
		list->items = items;
		items[list->count] = NULL;
		r = copy_checked(setting, &items[list->count], item, why);
		if (r < 0)
			return r;
		list->count++;
	}
	return 0;
}

static int parse_list(const struct setting *setting, struct string_list *value, const char *text,
		      struct buffer *why)
{
	_cleanup_(string_list_free) struct string_list list = { 0 };
	struct string_list old = *value;
	int r = list_extend(setting, &list, text, why);

	if (r < 0)
		return r;
	*value = list;
	list = old;
	return 0;
}

static int parse_buckets(struct buckets *value, const char *text, struct buffer *why)
{
	_cleanup_(string_list_free) struct string_list list = { 0 };
	struct buckets buckets = { 0 };
	int r = list_extend(&(struct setting){ 0 }, &list, strcasecmp(text, "none") == 0 ? "" : text, why);

	if (r < 0)
		return r;
	if (list.count > SETTING_BUCKETS_MAX)
		return refuse(why, "there can be at most %d buckets", SETTING_BUCKETS_MAX);
	for (size_t i = 0; i < list.count; i++) {
		if (quantity_parse(SETTING_DURATION, list.items[i], &buckets.bounds[i]) < 0)
			return refuse(why, "\"%s\" is not %s", list.items[i],
				      quantity_example(SETTING_DURATION));
		if (buckets.bounds[i] <= (i ? buckets.bounds[i - 1] : 0))
			return refuse(why, "\"%s\" is out of order: the bounds must rise, from above zero",
				      list.items[i]);
	}
	buckets.count = list.count;
	*value = buckets;
	return 0;
}

int setting_parse(const struct setting *setting, void *base, const char *text, struct buffer *why)
{
	void *value = place(setting, base);

	switch (setting->type) {
	case SETTING_BOOL:
		return parse_bool(value, text, why);
	case SETTING_NUMBER:
	case SETTING_SIZE:
	case SETTING_DURATION:
		return parse_quantity(setting, value, text, why);
	case SETTING_STRING:
		return copy_checked(setting, value, text, why);
	case SETTING_CHOICE:
		return parse_choice(setting, value, text, why);
	case SETTING_LIST:
		return parse_list(setting, value, text, why);
	case SETTING_BUCKETS:
		return parse_buckets(value, text, why);
	case SETTING_PAIRS:
		break;
	}
	return refuse(why, "it is a section of its own");
}

int setting_extend(const struct setting *setting, void *base, const char *text, struct buffer *why)
{
	if (setting->type == SETTING_LIST)
		return list_extend(setting, place(setting, base), text, why);
	return setting_parse(setting, base, text, why);
}

static void pair_remove(struct pair_list *pairs, size_t i)
{
	free(pairs->items[i].name);
	free(pairs->items[i].value);
	memmove(&pairs->items[i], &pairs->items[i + 1], (--pairs->count - i) * sizeof(struct pair));
}

int setting_put_pair(const struct setting *setting, void *base, const char *name, const char *text,
		     struct buffer *why)
{
	struct pair_list *pairs = place(setting, base);
	_cleanup_free_ char *key = strdup(name), *value = NULL;
	struct pair *items;
	int r;

	if (!key)
		return out_of_memory(why);
	for (char *c = key; *c; c++)
		*c = tolower((unsigned char)*c);
	if (!*key || strlen(key) > PAIR_NAME_MAX ||
	    key[strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789_-.")])
		return refuse(why, "a name is 1 to %d letters, digits, \"_\", \"-\" or \".\"", PAIR_NAME_MAX);
	r = copy_checked(setting, &value, text, why);
	if (r < 0)
		return r;
	for (size_t i = 0; i < pairs->count; i++)
		if (strcmp(pairs->items[i].name, key) == 0)
			pair_remove(pairs, i);
	if (!*text)
		return 0;
	if (pairs->count == SETTING_PAIRS_MAX)
		return refuse(why, "the section holds at most %d keys", SETTING_PAIRS_MAX);
	items = reallocarray(pairs->items, pairs->count + 1, sizeof(*items));
	if (!items)
		return out_of_memory(why);
	pairs->items = items;
	items[pairs->count++] = (struct pair){ TAKE_PTR(key), TAKE_PTR(value) };
	return 0;
}

void setting_format(const struct setting *setting, const void *base, struct buffer *out)
{
	const void *value = place(setting, base);
	const struct string_list *list = value;
	const struct buckets *buckets = value;

	switch (setting->type) {
	case SETTING_BOOL:
		buffer_puts(out, *(const bool *)value ? "yes" : "no");
		break;
	case SETTING_NUMBER:
	case SETTING_SIZE:
	case SETTING_DURATION:
		quantity_format(setting->type, *(const uint64_t *)value, out);
		break;
	case SETTING_STRING:
		buffer_puts(out, *(char *const *)value);
		break;
	case SETTING_CHOICE:
		buffer_puts(out, setting->choices[*(const int *)value]);
		break;
	case SETTING_LIST:
		for (size_t i = 0; i < list->count; i++)
			buffer_printf(out, "%s%s", i ? ", " : "", list->items[i]);
		break;
	case SETTING_BUCKETS:
		for (size_t i = 0; i < buckets->count; i++) {
			buffer_puts(out, i ? ", " : "");
			quantity_format(SETTING_DURATION, buckets->bounds[i], out);
		}
		break;
	case SETTING_PAIRS:
		break;
	}
}

bool pair_list_has(const struct pair_list *pairs, const struct pair *wanted)
{
	for (size_t i = 0; i < pairs->count; i++)
		if (strcmp(pairs->items[i].name, wanted->name) == 0)
			return strcmp(pairs->items[i].value, wanted->value) == 0;
	return false;
}

static bool pairs_equal(const struct pair_list *a, const struct pair_list *b)
{
	for (size_t i = 0; i < a->count && i < b->count; i++)
		if (strcmp(a->items[i].name, b->items[i].name) != 0 ||
		    strcmp(a->items[i].value, b->items[i].value) != 0)
			return false;
	return a->count == b->count;
}

bool setting_equal(const struct setting *setting, const void *a, const void *b)
{
	_cleanup_buffer_ struct buffer a_text = { 0 }, b_text = { 0 };

	if (setting->type == SETTING_PAIRS)
		return pairs_equal(place(setting, a), place(setting, b));
	setting_format(setting, a, &a_text);
	setting_format(setting, b, &b_text);
	return !a_text.failed && !b_text.failed &&
	       strcmp(buffer_string(&a_text), buffer_string(&b_text)) == 0;
}

int settings_set_defaults(const struct setting *table, void *base)
{
	_cleanup_buffer_ struct buffer why = { 0 };

	for (const struct setting *setting = table; setting && setting->name; setting++) {
		const char *text = setting->fallback ? setting->fallback : "";
		int r = *text || setting->type == SETTING_STRING ? setting_parse(setting, base, text, &why)
								 : 0;

		if (r < 0)
			return r;
	}
	return 0;
}

void settings_free(const struct setting *table, void *base)
{
	for (const struct setting *setting = table; base && setting && setting->name; setting++) {
		void *value = place(setting, base);
		struct pair_list *pairs = value;

		if (setting->type == SETTING_STRING) {
			free(TAKE_PTR(*(char **)value));
		} else if (setting->type == SETTING_LIST) {
			string_list_free(value);
		} else if (setting->type == SETTING_PAIRS) {
			while (pairs->count)
				pair_remove(pairs, pairs->count - 1);
			free(TAKE_PTR(pairs->items));
		}
	}
}
