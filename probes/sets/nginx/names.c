#include "probes/sets/nginx/names.h"

#include <fnmatch.h>

static const char *const known_names[] = { "nginx", "openresty", "tengine", "angie" };

static const char *file_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

enum nginx_match nginx_match_path(const struct string_list *extra, const char *path)
{
	const char *name = file_name(path);

	for (size_t i = 0; i < extra->count; i++)
		if (fnmatch(extra->items[i], extra->items[i][0] == '/' ? path : name, 0) == 0)
			return NGINX_MATCH_YES;

	for (size_t i = 0; i < ELEMENTSOF(known_names); i++) {
		size_t length = strlen(known_names[i]);

		if (strncmp(name, known_names[i], length) == 0)
			return name[length] ? NGINX_MATCH_MAYBE : NGINX_MATCH_YES;
	}
	return NGINX_MATCH_NO;
}

bool nginx_is_loader(const char *path)
{
	return fnmatch("ld[-.]*so*", file_name(path), 0) == 0;
}

bool nginx_name_is_of_interest(const struct string_list *extra, const char *name)
{
	for (size_t i = 0; i < extra->count; i++) {
		const char *last = file_name(extra->items[i]);
		const char *star = last == extra->items[i] ? NULL : strrchr(last, '*');

		/* In a path a * also matches slashes, so only what follows it need be in the file name. */
		if (fnmatch(star ? star : last, name, 0) == 0)
			return true;
	}
	return nginx_match_path(extra, name) != NGINX_MATCH_NO || nginx_is_loader(name);
}

bool nginx_binary_pattern_check(const char *pattern, struct buffer *why)
{
	if (pattern[0] == '/' || !strchr(pattern, '/'))
		return true;
	buffer_puts(why, "expected a file name, or a path that starts with /");
	return false;
}
