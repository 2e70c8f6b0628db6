/* The summary of block I/O, on a test clock. */
#include "base/cleanup.h"
#include "base/clock.h"
#include "probes/sets/io/summary.h"
#include "tests/unit/unit.h"

#define MINUTE (60 * NS_PER_S)
#define DAY (1440 * MINUTE)
#define START (20000 * DAY)
#define HEAVY (1 << 30)

static void describe(void *path, const struct io_completion *event, union io_subject *subject)
{
	sprintf(path, "/var/lib/application/data/%040llu", event->file);
	*subject = (union io_subject){
		{ event->device, { "", "", "", "", "", "" }, event->origin.task.comm, path, IO_KIND_FILE }
	};
}

static void write_to(struct io_summary *summary, uint64_t now_ns, unsigned device, unsigned process,
		     uint64_t file, uint64_t bytes)
{
	struct io_completion event = { .header = { .op = IO_WRITE, .flags = IO_HAS_ORIGIN },
				       .bytes = bytes,
				       .file = file };

	event.origin.task.pid = process;
	sprintf(event.device, "sd%u", device);
	sprintf(event.origin.task.comm, "p%u", process);
	assert_int_equal(
		io_summary_count(summary, now_ns, (struct series_hash){ device << 20 | process }, &event), 0);
}

static struct io_summary *make(uint64_t keep_ns, size_t memory, char *path)
{
	struct io_summary *summary = io_summary_new(START);

	io_summary_set_describer(summary, describe, path);
	io_summary_set_limits(summary, keep_ns, memory);
	return summary;
}

/* Returns the bytes of the span, and gives those of its first device's heaviest row. */
static uint64_t sum_of(struct io_summary *summary, uint64_t since_ns, uint64_t until_ns, uint64_t *heaviest)
{
	_cleanup_(io_ranking_clear) struct io_ranking sum = { 0 };
	uint64_t bytes = 0;

	assert_int_equal(io_summary_sum(summary, since_ns, until_ns, &sum), 0);
	io_ranking_fold(&sum, IO_SUMMARY_ROWS);
	for (size_t i = 0; i < sum.count; i++)
		bytes += sum.rows[i].amount.bytes[1];
	*heaviest = sum.count && *sum.rows[0].subject->file ? sum.rows[0].amount.bytes[1] : 0;
	return bytes;
}

/* Every file is new, which is the worst for memory, and every 100th minute has a flood. */
static uint64_t fill_minute(struct io_summary *summary, uint64_t minute, uint64_t *file)
{
	uint64_t now_ns = START + minute * MINUTE, light = minute % 100 ? 40 : 5000;

	for (uint64_t i = 0; i < light; i++) {
		write_to(summary, now_ns + i, i % 2, 2 + i % 29, ++*file, 4096);
		if (i == light / 2)
			write_to(summary, now_ns + i, 0, 1, ++*file, HEAVY + minute);
	}
	io_summary_advance(summary, now_ns + MINUTE);
	return light * 4096 + HEAVY + minute;
}

TEST(a_day_keeps_every_minutes_bytes_and_its_heaviest_file_within_the_default_memory)
{
	const size_t memory = 2 << 20;
	uint64_t bytes[1500], file = 0, heaviest;
	char path[80];
	struct io_summary *summary = make(DAY, memory, path);

	for (uint64_t minute = 0; minute < ELEMENTSOF(bytes); minute++) {
		bytes[minute] = fill_minute(summary, minute, &file);
		assert_true(io_summary_bytes(summary) <= memory);
	}
	assert_int_equal(io_summary_start_ns(summary), START + 60 * MINUTE);
	for (uint64_t minute = 0; minute < ELEMENTSOF(bytes); minute++) {
		uint64_t within_ns = START + minute * MINUTE + 30 * NS_PER_S;

		assert_int_equal(sum_of(summary, within_ns, within_ns + 1, &heaviest),
				 minute < 60 ? 0 : bytes[minute]);
		assert_int_equal(heaviest, minute < 60 ? 0 : HEAVY + minute);
	}
	io_summary_free(summary);
}

TEST(with_too_little_memory_the_oldest_minutes_go_and_the_start_says_so)
{
	uint64_t bytes[200], file = 0, heaviest, expected = 0;
	char path[80];
	struct io_summary *summary = make(DAY, 2 << 20, path);

	for (uint64_t minute = 0; minute < ELEMENTSOF(bytes); minute++)
		bytes[minute] = fill_minute(summary, minute, &file);
	io_summary_set_limits(summary, DAY, 32 << 10);
	assert_true(io_summary_bytes(summary) <= 32 << 10);
	assert_in_range(io_summary_start_ns(summary), START + MINUTE, START + 190 * MINUTE);
	for (uint64_t minute = (io_summary_start_ns(summary) - START) / MINUTE; minute < ELEMENTSOF(bytes);
	     minute++)
		expected += bytes[minute];
	assert_int_equal(sum_of(summary, 0, 0, &heaviest), expected);
	io_summary_free(summary);
}

TEST(a_late_event_or_a_clock_that_is_set_back_loses_nothing)
{
	char path[80];
	struct io_summary *summary = make(DAY, 1 << 20, path);
	uint64_t heaviest;

	write_to(summary, START + MINUTE, 0, 1, 1, 1);
	write_to(summary, START + MINUTE - 1, 0, 1, 1, 10);
	write_to(summary, START - 60 * MINUTE, 0, 1, 1, 100);
	assert_int_equal(sum_of(summary, START + MINUTE, 0, &heaviest), 11);
	assert_int_equal(sum_of(summary, 0, START, &heaviest), 100);
	io_summary_free(summary);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			a_day_keeps_every_minutes_bytes_and_its_heaviest_file_within_the_default_memory),
		cmocka_unit_test(with_too_little_memory_the_oldest_minutes_go_and_the_start_says_so),
		cmocka_unit_test(a_late_event_or_a_clock_that_is_set_back_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
