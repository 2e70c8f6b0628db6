#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "probes/activity/activities.h"
#include "probes/activity/note.h"

/* What the source has been told about the digest "scan" in cgroup 1, and about all others. */
struct fixture {
	struct activities *activities;
	struct activity_source source;
	uint64_t read, written, elsewhere;
};

static void on_io(void *user, const struct activity *statement, const char *op, uint64_t bytes)
{
	struct fixture *f = user;

	if (strcmp(statement->digest.counted, "scan") != 0 || statement->task.cgroup_id != 1)
		f->elsewhere += bytes;
	else
		*(strcmp(op, "read") == 0 ? &f->read : &f->written) += bytes;
}

static int set_up(void **state)
{
	struct fixture *f = *state = test_calloc(1, sizeof(*f));

	f->activities = activities_new();
	f->source = (struct activity_source){ on_io, f };
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *f = *state;

	activities_free(f->activities);
	test_free(f);
	return 0;
}

static void publish(struct fixture *f, uint64_t id, uint64_t cgroup_id, const char *digest)
{
	struct activity statement = { .source = &f->source, .task.cgroup_id = cgroup_id, .text = digest };

	statement.text_size =
		snprintf(statement.digest.counted, sizeof(statement.digest.counted), "%s", digest);
	activity_publish(f->activities, id, &statement);
}

static void run_quick_statements(struct fixture *f, uint64_t first, uint64_t count)
{
	for (uint64_t id = first; id < first + count; id++) {
		publish(f, id, 1, "point");
		assert_int_equal(activity_finish(f->activities, id), 0);
	}
}

static void io_counts_once_before_during_and_after(void **state)
{
	struct fixture *f = *state;

	activity_add_io(f->activities, 7, "read", 1);
	activity_add_io(f->activities, 7, "write", 10);
	assert_null(activity_find(f->activities, 7));
	publish(f, 7, 1, "scan");
	publish(f, 7, 1, "scan");
	activity_add_io(f->activities, 7, "read", 100);
	assert_int_equal(activity_finish(f->activities, 7), 111);
	run_quick_statements(f, 100, ACTIVITIES_RECENT_MAX / 8);
	activity_add_io(f->activities, 7, "write", 1000);

	assert_string_equal(activity_find(f->activities, 7)->text, "scan");
	assert_int_equal(f->read, 101);
	assert_int_equal(f->written, 1010);
	assert_int_equal(f->elsewhere, 0);
}

static void two_servers_keep_their_own_bytes(void **state)
{
	struct fixture *f = *state;

	publish(f, 1, 1, "scan");
	publish(f, 2, 2, "scan");
	activity_add_io(f->activities, 1, "read", 1);
	activity_add_io(f->activities, 2, "read", 10);
	activity_add_io(f->activities, 0, "read", 100);
	assert_int_equal(f->read, 1);
	assert_int_equal(f->elsewhere, 10);
}

static void each_source_hears_of_its_own(void **state)
{
	struct fixture *f = *state, other = { f->activities, { on_io, &other } };

	publish(f, 1, 1, "scan");
	publish(&other, 2, 1, "scan");
	activity_add_io(f->activities, 1, "read", 1);
	activity_add_io(f->activities, 2, "read", 10);
	assert_int_equal(f->read, 1);
	assert_int_equal(other.read, 10);
}

static void a_running_statement_outlasts_those_that_end(void **state)
{
	struct fixture *f = *state;

	publish(f, 1, 1, "scan");
	run_quick_statements(f, 2, 4 * ACTIVITIES_RECENT_MAX);
	assert_string_equal(activity_find(f->activities, 1)->digest.counted, "scan");
	assert_null(activity_find(f->activities, 2));
}

static void what_is_forgotten_is_counted(void **state)
{
	struct fixture *f = *state;

	for (uint64_t id = 1; id <= ACTIVITY_TALLIES_MAX + 5; id++)
		activity_add_io(f->activities, id, "read", 1);
	assert_int_equal(activities_take_unmatched(f->activities), 5);

	for (uint64_t i = 1; i <= ACTIVITY_DESCRIPTIONS_MAX + 1; i++) {
		publish(f, i << 32, i, "scan");
		activity_finish(f->activities, i << 32);
	}
	activity_add_io(f->activities, UINT64_C(1) << 32, "write", 1);
	assert_int_equal(activities_take_unmatched(f->activities), 1);
	assert_int_equal(f->written + f->elsewhere, 0);
}

/* I/O of a forgotten activity looks like that of one not yet published, so it waits before it counts as lost.
 */
static void late_io_is_told_or_counted_whichever_table_was_full(void **state)
{
	const uint64_t made = 2 * ACTIVITIES_RECENT_MAX;
	struct fixture *f = *state;

	for (uint64_t processes = 1; processes <= made; processes *= made) {
		uint64_t unmatched;

		activities_clear(f->activities);
		f->written = f->elsewhere = 0;
		for (uint64_t id = 1; id <= made; id++) {
			publish(f, id, 1 + id % processes, "scan");
			activity_finish(f->activities, id);
		}
		for (uint64_t id = 1; id <= made; id++)
			activity_add_io(f->activities, id, "write", 1);

		f->read = 0;
		for (uint64_t id = made + 1; id <= made + ACTIVITY_TALLIES_MAX; id++) {
			publish(f, id, 1, "scan");
			activity_add_io(f->activities, id, "read", 1);
		}
		unmatched = activities_take_unmatched(f->activities);
		assert_int_equal(f->written + f->elsewhere,
				 processes == 1 ? ACTIVITIES_RECENT_MAX : ACTIVITY_DESCRIPTIONS_MAX);
		assert_int_equal(f->written + f->elsewhere + unmatched, made);
		assert_int_equal(f->read, ACTIVITY_TALLIES_MAX);
	}
}

static void numbers_start_afresh_after_a_pause(void **state)
{
	struct fixture *f = *state;

	publish(f, 1, 1, "scan");
	activity_add_io(f->activities, 1, "read", 1);
	activities_clear(f->activities);
	assert_null(activity_find(f->activities, 1));
	assert_int_equal(activity_finish(f->activities, 1), 0);
}

static void time_is_stolen_only_beyond_the_lag_of_the_run_time(void **state)
{
	const uint64_t lag = 8 * NS_PER_MS;

	(void)state;
	assert_int_equal(activity_stolen_ns(963 * NS_PER_MS, 869 * NS_PER_MS, lag), 86 * NS_PER_MS);
	/* No tick fell into it; and one did, which brought the time from before it too. */
	assert_int_equal(activity_stolen_ns(3 * NS_PER_MS, 0, lag), 0);
	assert_int_equal(activity_stolen_ns(NS_PER_MS, 4 * NS_PER_MS, lag), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(io_counts_once_before_during_and_after, set_up, tear_down),
		cmocka_unit_test_setup_teardown(two_servers_keep_their_own_bytes, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_running_statement_outlasts_those_that_end, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(each_source_hears_of_its_own, set_up, tear_down),
		cmocka_unit_test_setup_teardown(what_is_forgotten_is_counted, set_up, tear_down),
		cmocka_unit_test_setup_teardown(late_io_is_told_or_counted_whichever_table_was_full, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(numbers_start_afresh_after_a_pause, set_up, tear_down),
		cmocka_unit_test(time_is_stolen_only_beyond_the_lag_of_the_run_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
