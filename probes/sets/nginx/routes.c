#include "probes/sets/nginx/routes.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "base/cleanup.h"

struct nginx_pattern {
	char *name;
	char *path;	   /* as it was written */
	char *glob;	   /* the same, for fnmatch() */
	char *parameters;  /* the names that it requires, with "&" between them */
	size_t fixed_size; /* of the path before any "*" */
};

enum answer {
	NO,
	YES,
	UNSURE,
};

bool nginx_route_pattern_check(const char *pattern, struct buffer *why)
{
	const char *query = strchr(pattern, '?');

	if (*pattern != '/' && *pattern != '*')
		buffer_puts(why, "the pattern is matched against the URI, so start it with / or *");
	else if (strpbrk(pattern, " \t"))
		buffer_puts(why, "a route has one pattern, and a URI has no space; write one as %20");
	else if (query && (strpbrk(query + 1, "=*?") || strstr(query, "&&") || query[1] == '&' ||
			   strchr("?&", pattern[strlen(pattern) - 1])))
		buffer_puts(why,
			    "only the names of parameters may follow \"?\", as in /?s or /list?sort&page");
	else
		return true;
	return false;
}

static void free_patterns(struct nginx_pattern *patterns, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		free(patterns[i].name);
		free(patterns[i].path);
		free(patterns[i].glob);
		free(patterns[i].parameters);
	}
	free(patterns);
}

static bool compile(struct nginx_pattern *pattern, const struct pair *pair)
{
	_cleanup_buffer_ struct buffer glob = { 0 };
	size_t size = strcspn(pair->value, "?");

	for (size_t i = 0; i < size; i++) {
		buffer_puts(&glob, pair->value[i] == '[' ? "[[]" : "");
		buffer_append(&glob, &pair->value[i], pair->value[i] != '[');
	}
	*pattern = (struct nginx_pattern){
		.name = strdup(pair->name),
		.path = strndup(pair->value, size),
		.glob = strdup(buffer_string(&glob)),
		.parameters = strdup(pair->value[size] ? pair->value + size + 1 : ""),
		.fixed_size = strcspn(pair->value, "*?"),
	};
	return !glob.failed && pattern->name && pattern->path && pattern->glob && pattern->parameters;
}

int nginx_routes_configure(struct nginx_routes *routes, const struct nginx_settings *settings)
{
	size_t count = settings->routes.count;
	struct nginx_pattern *patterns = calloc(MAX(count, 1), sizeof(*patterns));

	if (!patterns)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		if (!compile(&patterns[i], &settings->routes.items[i])) {
			free_patterns(patterns, count);
			return -ENOMEM;
		}
	free_patterns(routes->patterns, routes->count);
	routes->patterns = patterns;
	routes->count = count;
	routes->learning = settings->auto_routes;
	if (!routes->learning)
		nginx_auto_routes_clear(&routes->learned);
	return 0;
}

void nginx_routes_clear(struct nginx_routes *routes)
{
	free_patterns(routes->patterns, routes->count);
	nginx_auto_routes_clear(&routes->learned);
	*routes = (struct nginx_routes){ 0 };
}

static enum answer path_matches(const struct nginx_pattern *pattern, const char *path,
				const struct nginx_decoded *request)
{
	if (memcmp(pattern->path, path, MIN(pattern->fixed_size, request->uri_size)) != 0)
		return NO;

	bool matches = fnmatch(pattern->glob, path, FNM_NOESCAPE) == 0;
	if (!request->path_cut)
		return matches ? YES : NO;
	if (matches && pattern->path[strlen(pattern->path) - 1] == '*')
		return YES;
	return pattern->path[pattern->fixed_size] || pattern->fixed_size > request->uri_size ? UNSURE : NO;
}

static bool has_parameter(const struct nginx_decoded *request, const char *name, size_t size)
{
	for (size_t at = 0; at + size <= request->query_size;) {
		const char *start = request->query + at, *next = memchr(start, '&', request->query_size - at);
		bool ends = at + size < request->query_size ? start[size] == '=' || start[size] == '&'
							    : !request->query_cut;

		if (ends && memcmp(start, name, size) == 0)
			return true;
		if (!next)
			break;
		at = next + 1 - request->query;
	}
	return false;
}

static enum answer parameters_match(const char *names, const struct nginx_decoded *request)
{
	while (*names) {
		size_t size = strcspn(names, "&");

		if (!has_parameter(request, names, size))
			return request->query_cut ? UNSURE : NO;
		names += size + (names[size] != '\0');
	}
	return YES;
}

const char *nginx_routes_find(struct nginx_routes *routes, const struct nginx_decoded *request,
			      uint64_t now_ns)
{
	char path[NGINX_URI_MAX + 1];

	if (!routes->count && !routes->learning)
		return NULL;
	/* A request that is too malformed to have a URI still has a status. */
	if (!request->uri || request->uri_size > NGINX_URI_MAX)
		return request->status && !request->query_cut ? NGINX_ROUTE_OTHER : NGINX_UNKNOWN;
	*(char *)mempcpy(path, request->uri, request->uri_size) = '\0';

	for (size_t i = 0; i < routes->count; i++) {
		const struct nginx_pattern *pattern = &routes->patterns[i];
		enum answer answer = path_matches(pattern, path, request);

		if (answer == YES)
			answer = parameters_match(pattern->parameters, request);
		if (answer != NO)
			return answer == YES ? pattern->name : NGINX_UNKNOWN;
	}
	if (!routes->learning)
		return NGINX_ROUTE_OTHER;
	if (request->path_cut)
		return NGINX_UNKNOWN;
	return nginx_auto_routes_find(&routes->learned, request, path, now_ns) ?: NGINX_ROUTE_OTHER;
}
