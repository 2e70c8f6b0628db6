#include <stdio.h>

#include "base/clock.h"
#include "probes/sets/nginx/routes.h"
#include "probes/sets/nginx/segment.h"
#include "tests/unit/unit.h"

struct site {
	struct nginx_routes routes;
	const char *server;
	uint64_t now_ns;
	bool cut; /* the next URIs went on, beyond what was read */
};

static void clear_site(struct site *site)
{
	nginx_routes_clear(&site->routes);
}

#define _cleanup_site_ __attribute__((cleanup(clear_site)))

static _printf_(3, 4) const char *route(struct site *site, unsigned status, const char *format, ...)
{
	union {
		struct nginx_request request;
		char bytes[sizeof(struct nginx_request) + NGINX_URI_MAX];
	} event = { .request = { .status = status, .flags = site->cut ? NGINX_URI_CUT : 0 } };
	struct nginx_decoded decoded;
	va_list arguments;

	va_start(arguments, format);
	event.request.uri_size =
		vsnprintf(event.bytes + sizeof(event.request), NGINX_URI_MAX, format, arguments);
	va_end(arguments);
	assert_true(nginx_decode(&event.request, sizeof(event), &decoded));
	decoded.server = site->server;
	return nginx_routes_find(&site->routes, &decoded, site->now_ns);
}

/* The route of `uri` when the one pattern is named "it". */
static const char *by_pattern(const char *pattern, const char *uri, bool cut)
{
	struct pair pair = { (char *)"it", (char *)pattern };
	const struct nginx_settings settings = { .routes = { &pair, 1 } };
	_cleanup_site_ struct site site = { .cut = cut };

	assert_int_equal(nginx_routes_configure(&site.routes, &settings), 0);

	const char *found = route(&site, 200, "%s", uri);
	return strcmp(found, "it") == 0 ? "it" : found;
}

TEST(patterns)
{
	static const struct {
		const char *pattern, *uri, *whole, *cut;
	} cases[] = {
		{ "/item/*", "/item/1/reviews", "it", "it" },
		{ "/item/*", "/item/", "it", "it" },
		{ "/item/*", "/item", "other", "unknown" },
		{ "/item/*", "/Item/1", "other", "other" },
		{ "/item", "/item", "it", "other" },
		{ "/item", "/item?a=/b", "it", "it" },
		{ "*.php", "/a/b.php", "it", "unknown" },
		{ "*.php", "/a?b.php", "other", "other" },
		{ "/a[0-9]\\", "/a[0-9]\\", "it", "other" },
		{ "/a[0-9]", "/a1", "other", "other" },
		{ "/?s", "/?s=x", "it", "it" },
		{ "/?s", "/?a=1&s", "it", "unknown" },
		{ "/?s", "/?ss=1&a=s&as=", "other", "unknown" },
		{ "/?s", "/", "other", "other" },
		{ "/*?s", "/a", "other", "unknown" },
		{ "/?a&b", "/?b=1&a=2", "it", "it" },
		{ "/?a&b", "/?a=2", "other", "unknown" },
	};

	for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
		print_message("%s on %s\n", cases[i].pattern, cases[i].uri);
		assert_string_equal(by_pattern(cases[i].pattern, cases[i].uri, false), cases[i].whole);
		assert_string_equal(by_pattern(cases[i].pattern, cases[i].uri, true), cases[i].cut);
	}
}

TEST(what_varies_is_replaced)
{
	static const char *const cases[][2] = {
		{ "/", "/" },
		{ "/item/17/reviews?page=2", "/item/{number}/reviews" },
		{ "/api/v2/item-17.json", "/api/v2/item-{number}.json" },
		{ "/order/0b9f6c1e-7c1d-4a5e-9f0a-3d2b1c4e5f60", "/order/{uuid}" },
		{ "/static/app.5d41402abc4b2a76.js", "/static/app.{hash}.js" },
		{ "/reset/dGhpcy1Jcy1B_U2VjcmV0LVRva2Vu", "/reset/{hash}" },
		{ "/blog/a-decade-of-faded-facades/", "/blog/a-decade-of-faded-facades/" },
		{ "/invite/ann@example.org", "/invite/*" },
		{ "/invite/ann%40example.org", "/invite/*" },
		{ "/cart;jsessionid=secret", "/cart" },
		{ "/caf%C3%A9%20noir#secret", "/caf%C3%A9%20noir" },
		{ "/a/b/c/d/e/f/g/h/i/j", "/a/b/c/d/e/f/g/h/*" },
	};
	_cleanup_site_ struct site site = { .routes.learning = true };

	for (size_t i = 0; i < ELEMENTSOF(cases); i++)
		assert_string_equal(route(&site, 200, "%s", cases[i][0]), cases[i][1]);
	assert_string_equal(route(&site, 200, "/long/%*s", NGINX_SEGMENT_MAX + 1, ""), "/long/*");
}

TEST(only_success_teaches_and_each_server_learns_for_itself)
{
	_cleanup_site_ struct site site = { .routes.learning = true };

	for (int i = 0; i < 2 * NGINX_AUTO_REPEATS; i++)
		assert_string_equal(route(&site, i % 2 ? 404 : 500, "/item/1"), "other");
	assert_string_equal(route(&site, 304, "/item/1"), "/item/{number}");
	assert_string_equal(route(&site, 500, "/item/2"), "/item/{number}");
	assert_string_equal(route(&site, 404, "/item"), "other");
	for (int i = 1; i <= NGINX_AUTO_REPEATS; i++)
		assert_string_equal(route(&site, 302, "/logout"),
				    i < NGINX_AUTO_REPEATS ? "other" : "/logout");
	site.server = "another";
	assert_string_equal(route(&site, 500, "/item/2"), "other");
}

static const char *repeated(struct site *site, const char *prefix, int number)
{
	const char *last = NULL;

	for (int i = 0; i < NGINX_AUTO_REPEATS; i++)
		last = route(site, 200, "%sn%d", prefix, number);
	return last;
}

static void wait_until_idle(struct site *site)
{
	site->now_ns += NGINX_AUTO_IDLE_SECONDS * NS_PER_S;
}

TEST(a_segment_with_too_many_values_collapses_and_recovers)
{
	_cleanup_site_ struct site site = { .routes.learning = true };
	int i;

	for (i = 0; i < NGINX_AUTO_VALUES_MAX / 2; i++)
		assert_null(strchr(route(&site, 200, "/user/n%d", i), '*'));
	assert_string_equal(route(&site, 200, "/user/rare"), "/user/*");
	assert_string_equal(route(&site, 200, "/user/7"), "/user/{number}");
	for (; i < NGINX_AUTO_VALUES_MAX; i++)
		assert_null(strchr(repeated(&site, "/user/", i), '*'));
	assert_string_equal(repeated(&site, "/user/", i), "/user/*");

	wait_until_idle(&site);
	assert_string_equal(route(&site, 200, "/user/n0"), "/user/n0");
	nginx_auto_routes_expire(&site.routes.learned, site.now_ns);
	assert_string_equal(route(&site, 500, "/user/n0"), "/user/n0");
	assert_string_equal(route(&site, 500, "/user/n1"), "other");
	assert_string_equal(route(&site, 200, "/user/rare"), "/user/rare");
}

TEST(full_tables_still_give_every_request_a_route_and_recover)
{
	_cleanup_site_ struct site site = { .routes.learning = true };
	struct nginx_auto_routes *learned = &site.routes.learned;
	char prefix[16];

	assert_string_equal(route(&site, 200, "/real"), "/real");
	for (int i = 0; i < 2 * NGINX_AUTO_CANDIDATES_MAX; i++) {
		snprintf(prefix, sizeof(prefix), "/n%d/", i / 50);
		assert_non_null(i < 2 * NGINX_AUTO_NODES_MAX ? repeated(&site, prefix, i)
							     : route(&site, 302, "%sn%d", prefix, i));
	}
	assert_int_equal(table_count(&learned->nodes), NGINX_AUTO_NODES_MAX);
	assert_string_equal(repeated(&site, "/real/", 1), "other");
	assert_string_equal(route(&site, 200, "/real"), "/real");

	wait_until_idle(&site);
	nginx_auto_routes_expire(learned, site.now_ns);
	assert_int_equal(table_count(&learned->nodes), 0);
	for (int i = 0; i < 2 * NGINX_AUTO_CANDIDATES_MAX; i++)
		assert_string_equal(route(&site, 302, "/n%d", i), "other");
	assert_int_equal(table_count(&learned->candidates), NGINX_AUTO_CANDIDATES_MAX);
	for (int i = 1; i <= NGINX_AUTO_REPEATS; i++)
		assert_string_equal(route(&site, 302, "/logout"),
				    i < NGINX_AUTO_REPEATS ? "other" : "/logout");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(patterns),
		cmocka_unit_test(what_varies_is_replaced),
		cmocka_unit_test(only_success_teaches_and_each_server_learns_for_itself),
		cmocka_unit_test(a_segment_with_too_many_values_collapses_and_recovers),
		cmocka_unit_test(full_tables_still_give_every_request_a_route_and_recover),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
