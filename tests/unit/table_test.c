#include "base/table.h"
#include "tests/unit/unit.h"

struct item {
	struct table_entry entry;
	int value;
	char text[];
};

/* Logs "e1 " for the eviction of key 1, and "r1 " for its removal. */
static void log_exit(void *user, void *entry, enum table_exit why)
{
	buffer_printf(user, "%c%ju ", why == TABLE_EVICTED ? 'e' : 'r',
		      (uintmax_t)((struct item *)entry)->entry.key.first);
}

static struct item *add(struct table *table, uint64_t key, size_t extra)
{
	return table_add(table, TABLE_KEY(key), sizeof(struct item), extra);
}

TEST(the_least_recently_used_makes_room)
{
	_cleanup_buffer_ struct buffer log = { 0 };
	struct table table = { .max_entries = 3, .on_exit = log_exit, .user = &log };

	for (uint64_t key = 1; key <= 3; key++)
		add(&table, key, 0);
	assert_non_null(table_use(&table, TABLE_KEY(1)));
	assert_non_null(table_find(&table, TABLE_KEY(2)));
	add(&table, 4, 0);
	assert_null(table_use(&table, TABLE_KEY(2)));
	assert_int_equal(table_count(&table), 3);
	assert_ptr_equal(table_oldest(&table), table_find(&table, TABLE_KEY(3)));
	assert_ptr_equal(table_newer(table_oldest(&table)), table_find(&table, TABLE_KEY(1)));
	assert_null(table_newer(table_find(&table, TABLE_KEY(4))));

	table_evict(&table);
	table_clear(&table);
	table_evict(&table);
	table_remove(&table, NULL);
	assert_string_equal(buffer_string(&log), "e2 e3 r1 r4 ");
}

TEST(a_key_that_is_added_again_is_replaced_and_evicts_nothing)
{
	_cleanup_buffer_ struct buffer log = { 0 };
	struct table table = { .max_entries = 2, .on_exit = log_exit, .user = &log };

	add(&table, 1, 0);
	add(&table, 2, 5)->value = 7;
	assert_int_equal(add(&table, 2, 3)->value, 0);
	assert_string_equal(buffer_string(&log), "r2 ");
	assert_int_equal(table.bytes, 3);
	table_clear(&table);
}

TEST(bytes_have_a_limit_too)
{
	_cleanup_buffer_ struct buffer log = { 0 };
	struct table table = { .max_entries = 10, .max_bytes = 100, .on_exit = log_exit, .user = &log };

	add(&table, 1, 30);
	add(&table, 2, 30);
	memset(add(&table, 3, 40)->text, 'x', 40);
	assert_null(add(&table, 4, 101));
	assert_string_equal(buffer_string(&log), "");
	add(&table, 5, 31);
	assert_string_equal(buffer_string(&log), "e1 e2 ");
	assert_int_equal(table.bytes, 71);
	table_clear(&table);
	assert_int_equal(table.bytes, 0);
	assert_null(add(&(struct table){ .max_entries = 0 }, 1, 0));
}

/* Keys are counters, addresses and ids that differ only in their high bits. */
TEST(every_bit_of_a_key_counts_and_spreads)
{
	enum {
		COUNT = 4096
	};

	for (unsigned shift = 0; shift <= 52; shift += 4) {
		struct table table = { .max_entries = SIZE_MAX };

		for (uint64_t i = 1; i < COUNT; i++) {
			table_add(&table, TABLE_KEY(i << shift, 0), sizeof(struct item), 0);
			table_add(&table, TABLE_KEY(0, i << shift), sizeof(struct item), 0);
		}
		assert_int_equal(table_count(&table), 2 * (COUNT - 1));
		/* uthash stops growing a table whose keys crowd into a few buckets. */
		assert_false(table.by_key->hh.tbl->noexpand);
		table_clear(&table);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_least_recently_used_makes_room),
		cmocka_unit_test(a_key_that_is_added_again_is_replaced_and_evicts_nothing),
		cmocka_unit_test(bytes_have_a_limit_too),
		cmocka_unit_test(every_bit_of_a_key_counts_and_spreads),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
