#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "probes/sql/digests.h"

#define CAPACITY 50
#define QUICK_NS 100000
#define SECOND_NS UINT64_C(1000000000)

struct fixture {
	struct digest_table *table;
	uint64_t now_ns, evicted, one_offs;
};

/* Spreads small numbers over all 64 bits, as a real digest is. */
static uint64_t digest_of(uint64_t n)
{
	n *= UINT64_C(0x9e3779b97f4a7c15);
	return (n ^ n >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
}

static enum digest_verdict run(struct fixture *f, uint64_t n, uint64_t duration_ns)
{
	return digest_table_note(f->table, digest_of(n), duration_ns, f->now_ns, &f->evicted);
}

static void flood(struct fixture *f, int count)
{
	while (count-- > 0)
		assert_int_equal(run(f, 1000000 + f->one_offs++, QUICK_NS), DIGEST_OVERFLOW);
}

/* A full table in which statement n has run n + 1 times. */
static int fill(void **state)
{
	struct fixture *f = *state = test_calloc(1, sizeof(*f));

	f->table = digest_table_new(CAPACITY);
	for (int n = 0; n < CAPACITY; n++)
		for (int i = 0; i <= n; i++)
			assert_int_equal(run(f, n, QUICK_NS), i ? DIGEST_MEMBER : DIGEST_ADMITTED);
	return 0;
}

static int release(void **state)
{
	struct fixture *f = *state;

	digest_table_free(f->table);
	test_free(f);
	return 0;
}

static void a_flood_displaces_nothing_even_a_day_later(void **state)
{
	struct fixture *f = *state;

	flood(f, 100000);
	f->now_ns += 86400 * SECOND_NS;
	flood(f, 100000);
	for (int n = 0; n < CAPACITY; n++)
		assert_int_equal(run(f, n, QUICK_NS), DIGEST_MEMBER);
}

static void a_frequent_newcomer_gets_in_during_a_flood(void **state)
{
	struct fixture *f = *state;
	int runs = 1;

	for (; run(f, 999, QUICK_NS) == DIGEST_OVERFLOW; runs++) {
		assert_true(runs < 10);
		flood(f, 1000);
	}
	assert_int_equal(f->evicted, digest_of(0));
	assert_int_equal(run(f, 999, QUICK_NS), DIGEST_MEMBER);
	assert_int_equal(run(f, 0, QUICK_NS), DIGEST_OVERFLOW);
}

static void slow_newcomers_replace_the_lightest_first(void **state)
{
	struct fixture *f = *state;

	for (int n = 0; n < CAPACITY; n++) {
		assert_int_equal(run(f, 1000 + n, SECOND_NS), DIGEST_REPLACED);
		assert_int_equal(f->evicted, digest_of(n));
	}
}

static void equal_rivals_do_not_take_turns(void **state)
{
	struct fixture *f = *state;

	for (int round = 0; round < 1000; round++)
		for (int n = 0; n < 2 * CAPACITY; n++)
			assert_int_equal(run(f, n, QUICK_NS), n < CAPACITY ? DIGEST_MEMBER : DIGEST_OVERFLOW);
}

static void past_weight_fades(void **state)
{
	struct fixture *f = *state;

	for (int n = 0; n < CAPACITY; n++)
		run(f, n, 100 * SECOND_NS);
	assert_int_equal(run(f, 998, SECOND_NS), DIGEST_OVERFLOW);
	f->now_ns += 3 * (3600 * SECOND_NS);
	assert_int_equal(run(f, 999, SECOND_NS), DIGEST_REPLACED);
}

static void a_table_of_no_places_overflows(void **state)
{
	struct fixture f = { .table = digest_table_new(0) };

	(void)state;
	assert_int_equal(run(&f, 1, SECOND_NS), DIGEST_OVERFLOW);
	digest_table_free(f.table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_flood_displaces_nothing_even_a_day_later, fill, release),
		cmocka_unit_test_setup_teardown(a_frequent_newcomer_gets_in_during_a_flood, fill, release),
		cmocka_unit_test_setup_teardown(slow_newcomers_replace_the_lightest_first, fill, release),
		cmocka_unit_test_setup_teardown(equal_rivals_do_not_take_turns, fill, release),
		cmocka_unit_test_setup_teardown(past_weight_fades, fill, release),
		cmocka_unit_test(a_table_of_no_places_overflows),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
