#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "probes/activity/join.h"

/* What the listener has been told about the digest "scan" in cgroup 1, and about all others. */
struct fixture {
	struct join *join;
	uint64_t read, written, elsewhere;
};

static void on_io(void *user, const struct join_statement *statement, const char *op, uint64_t bytes)
{
	struct fixture *f = user;

	if (strcmp(statement->digest, "scan") != 0 || statement->task.cgroup_id != 1)
		f->elsewhere += bytes;
	else
		*(strcmp(op, "read") == 0 ? &f->read : &f->written) += bytes;
}

static int set_up(void **state)
{
	struct fixture *f = *state = test_calloc(1, sizeof(*f));

	f->join = join_new();
	join_set_active(f->join, true);
	join_listen(f->join, on_io, f);
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *f = *state;

	join_free(f->join);
	test_free(f);
	return 0;
}

static void publish(struct fixture *f, uint64_t sequence, uint64_t cgroup_id, const char *digest)
{
	struct join_statement statement = { .task.cgroup_id = cgroup_id, .text = digest };

	statement.text_size = snprintf(statement.digest, sizeof(statement.digest), "%s", digest);
	join_publish(f->join, sequence, &statement);
}

static void run_quick_statements(struct fixture *f, uint64_t first, uint64_t count)
{
	for (uint64_t sequence = first; sequence < first + count; sequence++) {
		publish(f, sequence, 1, "point");
		assert_int_equal(join_finish(f->join, sequence), 0);
	}
}

static void io_counts_once_before_during_and_after(void **state)
{
	struct fixture *f = *state;

	join_add_io(f->join, 7, "read", 1);
	join_add_io(f->join, 7, "write", 10);
	assert_null(join_find(f->join, 7));
	publish(f, 7, 1, "scan");
	publish(f, 7, 1, "scan");
	join_add_io(f->join, 7, "read", 100);
	assert_int_equal(join_finish(f->join, 7), 111);
	run_quick_statements(f, 100, JOIN_RECENT_MAX / 8);
	join_add_io(f->join, 7, "write", 1000);

	assert_string_equal(join_find(f->join, 7)->text, "scan");
	assert_int_equal(f->read, 101);
	assert_int_equal(f->written, 1010);
	assert_int_equal(f->elsewhere, 0);
}

static void two_servers_keep_their_own_bytes(void **state)
{
	struct fixture *f = *state;

	publish(f, 1, 1, "scan");
	publish(f, 2, 2, "scan");
	join_add_io(f->join, 1, "read", 1);
	join_add_io(f->join, 2, "read", 10);
	join_add_io(f->join, 0, "read", 100);
	assert_int_equal(f->read, 1);
	assert_int_equal(f->elsewhere, 10);
}

static void a_running_statement_outlasts_those_that_end(void **state)
{
	struct fixture *f = *state;

	publish(f, 1, 1, "scan");
	run_quick_statements(f, 2, 4 * JOIN_RECENT_MAX);
	assert_string_equal(join_find(f->join, 1)->digest, "scan");
	assert_null(join_find(f->join, 2));
}

static void what_is_forgotten_is_counted(void **state)
{
	struct fixture *f = *state;

	for (uint64_t sequence = 1; sequence <= JOIN_TALLIES_MAX + 5; sequence++)
		join_add_io(f->join, sequence, "read", 1);
	assert_int_equal(join_take_unmatched(f->join), 5);

	for (uint64_t i = 1; i <= JOIN_STATEMENTS_MAX + 1; i++) {
		publish(f, i << 32, i, "scan");
		join_finish(f->join, i << 32);
	}
	join_add_io(f->join, UINT64_C(1) << 32, "write", 1);
	assert_int_equal(join_take_unmatched(f->join), 1);
	assert_int_equal(f->written + f->elsewhere, 0);
}

static void numbers_start_afresh_after_a_pause(void **state)
{
	struct fixture *f = *state;

	publish(f, 1, 1, "scan");
	join_add_io(f->join, 1, "read", 1);
	join_set_active(f->join, false);
	join_set_active(f->join, true);
	assert_null(join_find(f->join, 1));
	assert_int_equal(join_finish(f->join, 1), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(io_counts_once_before_during_and_after, set_up, tear_down),
		cmocka_unit_test_setup_teardown(two_servers_keep_their_own_bytes, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_running_statement_outlasts_those_that_end, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(what_is_forgotten_is_counted, set_up, tear_down),
		cmocka_unit_test_setup_teardown(numbers_start_afresh_after_a_pause, set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
