/* A request's event, whose text is the client's. No route holds any of the query, or outgrows its limit. */
#include <stdint.h>
#include <string.h>

#include "base/cleanup.h"
#include "probes/sets/nginx/routes.h"
#include "probes/sets/nginx/segment.h"

static void find_route(const struct nginx_request *event, size_t size)
{
	struct pair pairs[] = { { (char *)"search", (char *)"/?s&p" },
				{ (char *)"page", (char *)"/a/*.php" } };
	const struct nginx_settings settings = { .auto_routes = true,
						 .routes = { pairs, ELEMENTSOF(pairs) } };
	struct nginx_routes routes = { 0 };
	struct nginx_decoded decoded;

	if (!nginx_decode(event, size, &decoded) || nginx_routes_configure(&routes, &settings) < 0)
		return;

	const char *route = nginx_routes_find(&routes, &decoded, 0);
	if (strchr(route, '?') ||
	    strlen(route) > (size_t)(NGINX_AUTO_DEPTH_MAX + 1) * (NGINX_SEGMENT_MAX + 1))
		abort();
	nginx_routes_clear(&routes);
}

/* Once as a whole event, and once as the URI of a sound one. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	_cleanup_free_ struct nginx_request *raw = malloc(size ?: 1),
					    *sound = calloc(1, sizeof(*sound) + size);

	memcpy(raw, data, size);
	find_route(raw, size);
	sound->status = 200;
	sound->uri_size = MIN(size, (size_t)NGINX_URI_MAX);
	memcpy(sound->text, data, size);
	find_route(sound, sizeof(*sound) + size);
	return 0;
}
