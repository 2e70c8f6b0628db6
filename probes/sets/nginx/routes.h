/* A request's route: the name of the first pattern in [nginx.routes] that it matches, or a learned one. */
#pragma once

#include "probes/sets/nginx/auto_routes.h"
#include "probes/sets/nginx/settings.h"

#define NGINX_ROUTE_OTHER "other"

/* Zeroed, it has none. */
struct nginx_routes {
	struct nginx_pattern *patterns;
	size_t count;
	bool learning;
	struct nginx_auto_routes learned;
};

bool nginx_route_pattern_check(const char *pattern, struct buffer *why);

/* Keeps no pointer into the settings, and changes nothing if memory runs out. */
int nginx_routes_configure(struct nginx_routes *routes, const struct nginx_settings *settings);
void nginx_routes_clear(struct nginx_routes *routes);

/*
 * NULL if there are no routes. NGINX_ROUTE_OTHER if none fits, and NGINX_UNKNOWN if the URI was not read far
 * enough to tell. The text lasts until the next call.
 */
const char *nginx_routes_find(struct nginx_routes *routes, const struct nginx_decoded *request,
			      uint64_t now_ns);
