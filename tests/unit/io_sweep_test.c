/* The sweep against the kernel side's own code, on a stand-in for the map that lets a bio come at the worst
 * time. */
#include <bpf/bpf.h>
#include <errno.h>

#include "base/table.h"
#include "probes/sets/io/sweep.h"
#include "tests/unit/unit.h"

#define BIO UINT64_C(0xffff888000001000)
#define VECTORS UINT64_C(0xffff888000002000)

struct element {
	struct table_entry entry;
	struct io_flight flight;
};

static struct table io_flights = { .max_entries = 16 };
static const struct io_config config = { .spare_flights = 8 };

static void *map_lookup(struct table *map, const __u64 *key)
{
	struct element *element = table_find(map, TABLE_KEY(*key));

	return element ? &element->flight : NULL;
}

static int map_update(struct table *map, const __u64 *key, const struct io_flight *flight, int flags _unused_)
{
	((struct element *)table_add(map, TABLE_KEY(*key), sizeof(struct element), 0))->flight = *flight;
	return 0;
}

static int map_delete(struct table *map, const __u64 *key)
{
	struct element *element = table_find(map, TABLE_KEY(*key));

	if (!element)
		return -ENOENT;
	table_remove(map, element);
	return 0;
}

#define bpf_map_lookup_elem map_lookup
#define bpf_map_update_elem map_update
#define bpf_map_delete_elem map_delete
#define sonde_add(pointer, amount) (*(pointer) += (amount))
#define table_lose(table) fail()
#include "probes/sets/io/flight_table.bpf.h"
#undef bpf_map_delete_elem

static struct io_sweep sweep;
static uint64_t now_ns;
static bool submits_before_delete;

static void submit(uint8_t flags)
{
	struct io_flight flight = {
		.start_ns = now_ns,
		.disk = 1,
		.vectors = VECTORS,
		.flags = flags,
		.generation = flight_generation(),
	};

	if (flags & FLIGHT_ALIASED)
		flight_keep(VECTORS, flight_entry(VECTORS, flight.generation), &flight);
	flight_keep(BIO, flight_entry(BIO, flight.generation), &flight);
}

static void complete(void)
{
	struct io_flight *flight = flight_find(BIO);

	assert_non_null(flight);
	flight_forget(BIO, flight);
}

/* These two take the place of libbpf's. */
int bpf_map_delete_elem(int fd _unused_, const void *key)
{
	if (submits_before_delete)
		submit(0);
	submits_before_delete = false;
	return map_delete(&io_flights, key);
}

int bpf_map_lookup_batch(int fd _unused_, void *in_batch _unused_, void *out_batch _unused_, void *keys,
			 void *values, __u32 *count, const struct bpf_map_batch_opts *opts _unused_)
{
	*count = 0;
	for (struct element *element = table_oldest(&io_flights); element; element = table_newer(element)) {
		((__u64 *)keys)[*count] = element->entry.key.first;
		((struct io_flight *)values)[(*count)++] = element->flight;
	}
	return -ENOENT;
}

/* Returns the bios that were given up on. */
static uint64_t let_pass(unsigned seconds)
{
	uint64_t lost = 0;

	while (seconds--) {
		now_ns += NS_PER_S;
		lost += io_sweep_run(&sweep, now_ns);
		assert_int_equal(flight_entries, table_count(&io_flights));
	}
	return lost;
}

static int set_up(void **state _unused_)
{
	table_clear(&io_flights);
	flight_entries = 0;
	flight_generations = 0;
	now_ns = 0;
	sweep = (struct io_sweep){ -1, &flight_entries, &flight_generations, &flights_changed, IO_SWEEP_NS };
	return 0;
}

TEST(a_bio_that_comes_between_the_look_and_the_delete_is_kept)
{
	for (int round = 0; round < 4; round++) {
		submit(0);
		complete();
		submits_before_delete = true;
		assert_int_equal(let_pass(130), 0);
		assert_false(submits_before_delete);
		complete();
	}
	assert_int_equal(let_pass(200), 0);
	assert_int_equal(flight_entries, 0);
}

TEST(a_slow_bio_is_found_at_any_time)
{
	for (unsigned seconds = 0; seconds < 600; seconds++) {
		submit(FLIGHT_ALIASED);
		assert_int_equal(let_pass(seconds), 0);
		assert_non_null(flight_find(VECTORS));
		complete();
		assert_null(flight_find(VECTORS));
		assert_null(flight_find(BIO));
	}
}

TEST(a_missed_completion_is_counted_once)
{
	for (int round = 0; round < 4; round++) {
		submit(FLIGHT_ALIASED);
		assert_int_equal(let_pass(599), 0);
		assert_int_equal(let_pass(62 + 61 * (round % 2)), 1);
		assert_int_equal(flight_entries, 0);
	}
}

/* md sends the same bio on to another disk. */
TEST(a_bio_that_is_submitted_again_leaves_nothing_behind)
{
	submit(0);
	let_pass(60);
	submit(0);
	complete();
	assert_int_equal(let_pass(1000), 0);
}

static void count_open(void *user, uint64_t bio, uint64_t start_ns)
{
	assert_int_equal(bio, BIO);
	assert_int_equal(start_ns, flight_find(BIO)->start_ns);
	++*(unsigned *)user;
}

static unsigned open_before(uint64_t time_ns)
{
	unsigned count = 0;

	io_sweep_find_open(&sweep, time_ns, count_open, &count);
	return count;
}

TEST(an_open_bio_is_checked_until_it_completes_whatever_its_generation)
{
	for (int round = 0; round < 4; round++) {
		submit(FLIGHT_ALIASED);
		assert_int_equal(open_before(now_ns), 0);
		for (int second = 0; second < 70; second++) {
			let_pass(1);
			assert_int_equal(open_before(now_ns), 1);
		}
		complete();
		assert_int_equal(open_before(now_ns), 0);
		assert_false(flights_changed);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_bio_that_comes_between_the_look_and_the_delete_is_kept, set_up),
		cmocka_unit_test_setup(a_slow_bio_is_found_at_any_time, set_up),
		cmocka_unit_test_setup(an_open_bio_is_checked_until_it_completes_whatever_its_generation,
				       set_up),
		cmocka_unit_test_setup(a_missed_completion_is_counted_once, set_up),
		cmocka_unit_test_setup(a_bio_that_is_submitted_again_leaves_nothing_behind, set_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
