/*
 * Routes that are learned from the paths of requests. They form a tree for each server, with a node for each
 * segment. A path that succeeds is learned at once, while there is plenty of room. The rest of the room is
 * for paths that keep coming, so a scanner that gets a 200 for everything cannot take it. A segment that
 * finds no room becomes a wildcard.
 */
#pragma once

#include "base/table.h"
#include "probes/sets/nginx/request.h"

#define NGINX_AUTO_NODES_MAX 1000 /* half of them for paths that keep coming */
#define NGINX_AUTO_VALUES_MAX 64  /* of one segment; the same goes for these */
#define NGINX_AUTO_DEPTH_MAX 8
#define NGINX_AUTO_REPEATS 10
#define NGINX_AUTO_CANDIDATES_MAX 4096 /* paths whose repeats are being counted */
#define NGINX_AUTO_IDLE_SECONDS (6 * 3600)

/* Zeroed, it is empty. */
struct nginx_auto_routes {
	struct table nodes, candidates;
};

/* The route, or NULL if there is none for it. `path` is the request's, terminated. */
const char *nginx_auto_routes_find(struct nginx_auto_routes *routes, const struct nginx_decoded *request,
				   const char *path, uint64_t now_ns);

/* Forgets the routes that no request has succeeded on for NGINX_AUTO_IDLE_SECONDS. */
void nginx_auto_routes_expire(struct nginx_auto_routes *routes, uint64_t now_ns);
void nginx_auto_routes_clear(struct nginx_auto_routes *routes);
