#include <fcntl.h>
#include <fnmatch.h>

#include "probes/sets/opens/decode.h"
#include "tests/unit/unit.h"

/* `directory` is as the kernel sends it: last name first. */
static void check_path(const char *name, const char *directory, size_t directory_size, const char *expected)
{
	_cleanup_buffer_ struct buffer path = { 0 };
	struct opens_event event = { .header.name_size = strlen(name) + 1 };

	memcpy(event.text, name, event.header.name_size);
	if (directory) {
		event.header.marks = OPENS_RELATIVE | OPENS_DIRECTORY_WHOLE;
		event.directory_size = directory_size;
		memcpy(event.text + event.header.name_size, directory, directory_size);
	}
	assert_true(
		opens_full_path(&event, OPENS_TEXT_OFFSET + event.header.name_size + directory_size, &path));
	assert_string_equal(buffer_string(&path), expected);
}

TEST(full_paths)
{
	check_path("/", NULL, 0, "/");
	check_path("//etc/./ssl/../passwd/", NULL, 0, "/etc/passwd");
	check_path("/../..", NULL, 0, "/");
	check_path("x", "", 0, "/x");
	check_path(".", "b\0a", 4, "/a/b");
	check_path("../.../..x", "b\0a", 4, "/a/.../..x");
	check_path("../../../x", "b\0a", 4, "/x");
}

TEST(the_short_cut_of_a_watch_agrees_with_fnmatch)
{
	const char *const patterns[] = { "/etc/passwd", "/etc/*", "*.pem",   "/e?c/[a-p]*",
					 "/etc/\\*",	"/etc",	  "/*/ssl/*" };
	const char *const paths[] = { "/etc/passwd",	"/etc",	     "/etc/", "/etc/*",
				      "/etc/ssl/a.pem", "/var/.pem", "/" };

	for (size_t i = 0; i < ELEMENTSOF(patterns); i++)
		for (size_t j = 0; j < ELEMENTSOF(paths); j++)
			assert_int_equal(opens_watch_matches(patterns[i], paths[j]),
					 fnmatch(patterns[i], paths[j], 0) == 0);
}

TEST(flags_by_name)
{
	_cleanup_buffer_ struct buffer out = { 0 };

	opens_put_flags(&out, O_RDWR | O_TMPFILE | O_SYNC | 1U << 30);
	assert_string_equal(buffer_string(&out), "O_RDWR|O_SYNC|O_TMPFILE|0x40000000");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(full_paths),
		cmocka_unit_test(the_short_cut_of_a_watch_agrees_with_fnmatch),
		cmocka_unit_test(flags_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
