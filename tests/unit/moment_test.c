/* Times as people type them. The expected values are RFC 3339 in UTC, read by the C library. */
#include <stdlib.h>

#include "base/clock.h"
#include "config/moment.h"
#include "tests/unit/unit.h"

/* 09:30 in Berlin, on the day on which its clocks went from 02:00 to 03:00. */
#define NOW "2025-03-30T07:30:00"

static uint64_t utc(const char *text)
{
	struct tm parts = { 0 };

	assert_non_null(strptime(text, "%Y-%m-%dT%H:%M:%S", &parts));
	return timegm(&parts) * NS_PER_S;
}

static void expect(const char *text, uint64_t after_ns, uint64_t wanted_ns)
{
	uint64_t ns = 0;

	if (moment_parse(text, utc(NOW), after_ns, &ns) < 0 || ns != wanted_ns)
		fail_msg("\"%s\" gave %ju, not %ju", text, (uintmax_t)ns, (uintmax_t)wanted_ns);
}

TEST(what_people_type)
{
	static const char *const cases[][2] = {
		{ "now", NOW },
		{ "03:00", "2025-03-30T01:00:00" },
		{ "3:05:09", "2025-03-30T01:05:09" },
		{ "01:00", "2025-03-30T00:00:00" },
		{ "09:30", NOW },
		{ "09:31", "2025-03-29T08:31:00" },
		{ "03:00 UTC", "2025-03-30T03:00:00" },
		{ "23:00-10:00", "2025-03-29T09:00:00" },
		{ "2h ago", "2025-03-30T05:30:00" },
		{ "90 minutes ago", "2025-03-30T06:00:00" },
		{ "1 day 2 Hours ago", "2025-03-29T05:30:00" },
		{ "-15m", "2025-03-30T07:15:00" },
		{ "-1h30m", "2025-03-30T06:00:00" },
		{ "1.5h", "2025-03-30T06:00:00" },
		{ "today", "2025-03-29T23:00:00" },
		{ "Yesterday", "2025-03-28T23:00:00" },
		{ "yesterday 18:00", "2025-03-29T17:00:00" },
		{ "2024-02-29", "2024-02-28T23:00:00" },
		{ "2024-07-01 03:00", "2024-07-01T01:00:00" },
		{ "2024-07-01T03:00:00Z", "2024-07-01T03:00:00" },
		{ "2024-07-01t03:00:00z", "2024-07-01T03:00:00" },
		{ "2024-07-01T03:00:00+05:30", "2024-06-30T21:30:00" },
		{ "@1740798000", "2025-03-01T03:00:00" },
	};

	for (size_t i = 0; i < ELEMENTSOF(cases); i++)
		expect(cases[i][0], 0, utc(cases[i][1]));
	expect("2024-07-01T03:00:00.0000451239-01:00", 0, utc("2024-07-01T04:00:00") + 45123);
	expect("1901-01-01", 0, 1);
	expect("40000d ago", 0, 1);
}

TEST(the_end_of_a_span_follows_its_start)
{
	expect("09:45", utc("2025-03-30T07:00:00"), utc("2025-03-30T07:45:00"));
	expect("00:10", utc("2025-01-10T22:50:00"), utc("2025-01-10T23:10:00"));
	expect("today 01:00", utc("2025-01-10T22:50:00"), utc("2025-03-30T00:00:00"));
}

TEST(anything_else_is_refused)
{
	static const char *const bad[] = {
		"",
		"3",
		"-",
		"ago",
		"25:00",
		"03:60",
		"03:00 pm",
		"5 months ago",
		"5ms",
		"2h hence",
		"tomorrow",
		"2025-02-30",
		"2025-13-01",
		"2025-03-01T",
		"2025-03-01 3",
		"@",
		"03:00:00.",
		"1.2.3h",
	};
	uint64_t ns;

	for (size_t i = 0; i < ELEMENTSOF(bad); i++)
		if (moment_parse(bad[i], utc(NOW), 0, &ns) == 0)
			fail_msg("\"%s\" was taken", bad[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_people_type),
		cmocka_unit_test(the_end_of_a_span_follows_its_start),
		cmocka_unit_test(anything_else_is_refused),
	};

	setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", true);
	tzset();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
