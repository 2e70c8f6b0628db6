/* The io set's words, options and devices. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "probes/bpf/syscall_keys.h"
#include "probes/sets/io/devices.h"
#include "probes/sets/io/names.h"
#include "probes/sets/io/settings.h"

static void test_sector_ranges(void **state _unused_)
{
	static const char *const bad[] = { "",	    "-",     "5-", "-5",   "9-8",
					   "1-2-3", "1 - 2", "+1", "0x10", "1-99999999999999999999" };
	uint64_t first, last;

	assert_true(io_parse_sectors("2048-4095", &first, &last));
	assert_int_equal(first, 2048);
	assert_int_equal(last, 4095);
	assert_true(io_parse_sectors("7", &first, &last));
	assert_int_equal(first, 7);
	assert_int_equal(last, 7);
	for (size_t i = 0; i < ELEMENTSOF(bad); i++)
		assert_false(io_parse_sectors(bad[i], &first, &last));
}

static void test_a_status_is_named_in_either_form(void **state _unused_)
{
	assert_null(io_status_name(0));
	assert_string_equal(io_status_name(10), "EIO");
	assert_string_equal(io_status_name(3), "ENOSPC");
	assert_string_equal(io_status_name(-ENOSPC), "ENOSPC");
	assert_string_equal(io_status_name(200), "EIO");
}

static void test_layers(void **state _unused_)
{
	assert_string_equal(io_layer_name("dm-3"), "stacked");
	assert_string_equal(io_layer_name("md127"), "stacked");
	assert_string_equal(io_layer_name("mmcblk0"), "physical");
	assert_string_equal(io_layer_name("loop3"), "physical");
}

static void test_syscall_names(void **state _unused_)
{
	char text[IO_SYSCALL_TEXT_SIZE];

	assert_string_equal(io_syscall_name(SYSCALL_PWRITE, text), "pwrite64");
	assert_string_equal(io_syscall_name(SYSCALL_IO_URING_ENTER, text), "io_uring_enter");
	assert_string_equal(io_syscall_name(SYSCALL32_OPENAT, text), "openat");
	assert_string_equal(io_syscall_name(511, text), "syscall_511");
	assert_string_equal(io_syscall_name(SYSCALL_COMPAT + 511, text), "syscall32_511");
	assert_null(io_syscall_name(IO_NO_SYSCALL, text));
}

static void put(const char *path, const char *text)
{
	FILE *file = fopen(path, "we");

	assert_non_null(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
}

/* sda, whose second partition holds dm-0, which holds dm-1; and sdb. The test runs in that directory. */
static int make_sysfs(void **state)
{
	static const char *const directories[] = {
		"sda", "sda/sda2", "sda/sda2/holders", "sda/sda2/holders/dm-0",
		"sdb", "dm-0",	   "dm-0/holders",     "dm-0/holders/dm-1",
		"dm-1"
	};
	char *root = *state = strdup("/tmp/sonde-sysfs-XXXXXX");

	assert_int_equal(chdir(mkdtemp(root)), 0);
	for (size_t i = 0; i < ELEMENTSOF(directories); i++)
		assert_int_equal(mkdir(directories[i], 0700), 0);
	put("sda/dev", "8:0\n");
	put("sda/sda2/dev", "8:2\n");
	put("sda/sda2/partition", "2\n");
	put("sdb/dev", "8:16\n");
	put("dm-0/dev", "253:0\n");
	put("dm-1/dev", "253:1\n");
	return symlink("sda/sda2", "sda2");
}

static int remove_one(const char *path, const struct stat *status _unused_, int type _unused_,
		      struct FTW *walk _unused_)
{
	return remove(path);
}

static int remove_sysfs(void **state)
{
	int r = nftw(*state, remove_one, 8, FTW_DEPTH | FTW_PHYS);

	free(*state);
	return r;
}

static void test_names_resolve_to_a_disk_and_a_partition(void **state)
{
	struct io_watch watch;

	assert_int_equal(io_device_resolve(*state, "sda", &watch), 0);
	assert_string_equal((char *)watch.disk, "sda");
	assert_int_equal(watch.partition, 0);

	assert_int_equal(io_device_resolve(*state, "sda2", &watch), 0);
	assert_string_equal((char *)watch.disk, "sda");
	assert_string_equal((char *)watch.label, "sda2");
	assert_int_equal(watch.partition, 2);

	assert_int_equal(io_device_resolve(*state, "/dev/not-plugged-in", &watch), -ENODEV);
	assert_string_equal((char *)watch.disk, "not-plugged-in");
	assert_int_equal(io_device_resolve(*state, "/dev/null", &watch), -ENOTBLK);
}

static void test_a_family_has_partitions_and_holders_once_each(void **state)
{
	const uint32_t expected[] = { 8 << 20, 8 << 20 | 2, 253 << 20, 253 << 20 | 1 };
	struct io_device_numbers family = { 0 };

	io_device_add_family(*state, "sda", &family);
	io_device_add_family(*state, "dm-0", &family);
	io_device_add_family(*state, "sdz", &family);
	assert_int_equal(family.count, ELEMENTSOF(expected));
	assert_memory_equal(family.numbers, expected, sizeof(expected));
}

static void test_a_family_says_when_it_has_no_room(void **state)
{
	struct io_device_numbers family = { .count = IO_FILESYSTEMS_MAX - 2 };

	io_device_add_family(*state, "dm-0", &family);
	assert_false(family.truncated);
	io_device_add_family(*state, "sdb", &family);
	assert_true(family.truncated);
	assert_int_equal(family.count, IO_FILESYSTEMS_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_sector_ranges),
		cmocka_unit_test(test_a_status_is_named_in_either_form),
		cmocka_unit_test(test_layers),
		cmocka_unit_test(test_syscall_names),
		cmocka_unit_test(test_names_resolve_to_a_disk_and_a_partition),
		cmocka_unit_test(test_a_family_has_partitions_and_holders_once_each),
		cmocka_unit_test(test_a_family_says_when_it_has_no_room),
	};

	return cmocka_run_group_tests(tests, make_sysfs, remove_sysfs);
}
