#include <errno.h>

#include "config/quantity.h"
#include "tests/unit/unit.h"

TEST(quantities_are_exact_and_read_back)
{
	static const struct {
		enum setting_type type;
		const char *text;
		uint64_t value;
		const char *written;
	} cases[] = {
		{ SETTING_NUMBER, "007", 7, "7" },
		{ SETTING_SIZE, "4096", 4096, "4K" },
		{ SETTING_SIZE, "1.5 mib", 1572864, "1536K" },
		{ SETTING_SIZE, "5", 5, "5" },
		{ SETTING_DURATION, "0.1", 100000000, "100ms" },
		{ SETTING_DURATION, ".25ms", 250000, "250us" },
		{ SETTING_DURATION, "90 MIN", 5400000000000, "90m" },
		{ SETTING_DURATION, "2500us", 2500000, "2.5ms" },
		{ SETTING_DURATION, "0", 0, "0" },
	};

	for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
		_cleanup_buffer_ struct buffer out = { 0 };
		uint64_t value = 1;

		assert_int_equal(quantity_parse(cases[i].type, cases[i].text, &value), 0);
		assert_int_equal(value, cases[i].value);
		quantity_format(cases[i].type, value, &out);
		assert_string_equal(buffer_string(&out), cases[i].written);
	}
}

TEST(bad_quantities_are_refused)
{
	const char *const bad[] = { "", ".", "-1", "1.5", "1e3", "0x10", "12 monkeys", "1,000", "1..0" };
	uint64_t value;

	for (size_t i = 0; i < ELEMENTSOF(bad); i++)
		assert_int_equal(quantity_parse(SETTING_NUMBER, bad[i], &value), -EINVAL);
	assert_int_equal(quantity_parse(SETTING_NUMBER, "18446744073709551616", &value), -ERANGE);
	assert_int_equal(quantity_parse(SETTING_DURATION, "999999d", &value), -ERANGE);
}

TEST(a_refused_value_leaves_the_old_one)
{
	const struct setting setting = { "buckets", SETTING_BUCKETS, 0 };
	_cleanup_buffer_ struct buffer why = { 0 };
	struct buckets buckets = { 0 };

	assert_int_equal(setting_parse(&setting, &buckets, "1ms,0.5 2s", &why), 0);
	assert_int_equal(setting_parse(&setting, &buckets, "1s, 1000ms", &why), -EINVAL);
	assert_contains(buffer_string(&why), "\"1000ms\" is out of order");
	assert_int_equal(buckets.count, 3);
	assert_int_equal(buckets.bounds[1], 500000000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(quantities_are_exact_and_read_back),
		cmocka_unit_test(bad_quantities_are_refused),
		cmocka_unit_test(a_refused_value_leaves_the_old_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
