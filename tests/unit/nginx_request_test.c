#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>

#include "probes/sets/nginx/names.h"
#include "probes/sets/nginx/request.h"

union event {
	struct nginx_request request;
	char bytes[sizeof(struct nginx_request) + 64];
};

static size_t fill(union event *event, const char *uri)
{
	*event = (union event){ .request = {
					.flags = NGINX_HAS_SERVER | NGINX_HAS_LOCATION,
					.server_size = 4,
					.location_size = 4,
					.uri_size = strlen(uri),
					.status = 502,
					.method = 8,
				} };
	return sizeof(event->request) +
	       snprintf(event->bytes + sizeof(event->request), 64, "shop/api%s", uri);
}

static void decodes_a_request_without_its_query(_unused_ void **state)
{
	struct nginx_decoded d;
	union event e;
	size_t size = fill(&e, "/api/x?password=1");

	assert_true(nginx_decode(&e.request, size, &d));
	assert_string_equal(d.server, "shop");
	assert_string_equal(d.location, "/api");
	assert_string_equal(d.method, "POST");
	assert_string_equal(d.status, "502");
	assert_string_equal(d.status_class, "5xx");
	assert_int_equal(d.uri_size, 6);
	assert_memory_equal(d.uri, "/api/x", 6);
	assert_false(nginx_decode(&e.request, size - 1, &d));
	assert_false(nginx_decode(&e.request, 9, &d));
}

static void is_truncated_only_if_the_path_was_cut(_unused_ void **state)
{
	struct nginx_decoded d;
	union event e;
	size_t size = fill(&e, "/a?b");

	e.request.flags |= NGINX_URI_CUT;
	assert_true(nginx_decode(&e.request, size, &d));
	assert_false(d.truncated);
	e.request.uri_size = 2;
	assert_true(nginx_decode(&e.request, size, &d));
	assert_true(d.truncated);
}

static void leaves_out_what_is_unknown(_unused_ void **state)
{
	const struct nginx_request bare = { .status = NGINX_STATUS_UNKNOWN };
	struct nginx_decoded d;

	assert_true(nginx_decode(&bare, sizeof(bare), &d));
	assert_true(!d.method && !d.status && !d.status_class && !d.server && !d.location && !d.uri);
}

static const char *method_of(uint64_t bit, const char *line)
{
	struct nginx_request request = { .method = bit };
	struct nginx_decoded d;

	memcpy(request.first_word, line, strnlen(line, sizeof(request.first_word)));
	assert_true(nginx_decode(&request, sizeof(request), &d));
	return d.method;
}

static void takes_methods_from_a_fixed_list(_unused_ void **state)
{
	assert_string_equal(method_of(1, ""), "other");
	assert_string_equal(method_of(0x10000, ""), "CONNECT");
	assert_string_equal(method_of(0x20000, ""), "other");
	assert_string_equal(method_of(NGINX_METHOD_GET, ""), "GET");
	assert_string_equal(method_of(NGINX_METHOD_GET, "PUT /x HTTP/1.1"), "PUT");
	assert_string_equal(method_of(NGINX_METHOD_GET, "PROPPATCH /x"), "PROPPATCH");
	assert_string_equal(method_of(NGINX_METHOD_GET, "PUTS /x"), "other");
	assert_string_equal(method_of(NGINX_METHOD_GET, " /x"), "other");
}

static void matches_status_patterns(_unused_ void **state)
{
	_cleanup_buffer_ struct buffer why = { 0 };

	assert_true(nginx_status_matches("5xx", 502) && nginx_status_matches("40X", 404));
	assert_false(nginx_status_matches("5xx", 405) || nginx_status_matches("xxx", NGINX_STATUS_UNKNOWN));
	assert_true(nginx_status_pattern_check("404", &why));
	assert_false(nginx_status_pattern_check("5x", &why) || nginx_status_pattern_check("5xxx", &why) ||
		     nginx_status_pattern_check("bad", &why));
}

static void recognises_programs_by_name(_unused_ void **state)
{
	char *items[] = { "edge-*", "/opt/web/httpd", "/srv/site*/run*d" };
	const struct string_list extra = { items, ELEMENTSOF(items) };

	assert_int_equal(nginx_match_path(&extra, "/usr/sbin/angie"), NGINX_MATCH_YES);
	assert_int_equal(nginx_match_path(&extra, "/usr/sbin/nginx-debug"), NGINX_MATCH_MAYBE);
	assert_int_equal(nginx_match_path(&extra, "/opt/nginx/bin/redis"), NGINX_MATCH_NO);
	assert_int_equal(nginx_match_path(&extra, "/bin/edge-2"), NGINX_MATCH_YES);
	assert_int_equal(nginx_match_path(&extra, "/opt/web/httpd"), NGINX_MATCH_YES);
	assert_int_equal(nginx_match_path(&extra, "/usr/sbin/httpd"), NGINX_MATCH_NO);
	assert_int_equal(nginx_match_path(&extra, "/srv/site1/run/proxyd"), NGINX_MATCH_YES);

	assert_true(nginx_name_is_of_interest(&extra, "httpd") &&
		    nginx_name_is_of_interest(&extra, "proxyd") &&
		    nginx_name_is_of_interest(&extra, "ld-linux-x86-64.so.2"));
	assert_false(nginx_name_is_of_interest(&extra, "bash") ||
		     nginx_name_is_of_interest(&extra, "ld.bfd2"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(decodes_a_request_without_its_query),
		cmocka_unit_test(is_truncated_only_if_the_path_was_cut),
		cmocka_unit_test(leaves_out_what_is_unknown),
		cmocka_unit_test(takes_methods_from_a_fixed_list),
		cmocka_unit_test(matches_status_patterns),
		cmocka_unit_test(recognises_programs_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
