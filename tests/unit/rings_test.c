/* Draining, on rings that are laid out in plain memory as the kernel lays them out. */
#include <linux/bpf.h>
#include <stdlib.h>
#include <utlist.h>

#include "probes/core/rings.h"
#include "tests/unit/unit.h"

#define RING_BYTES 4096

struct fake {
	unsigned long consumer, producer;
	struct {
		uint32_t length, unused;
		uint64_t time_ns;
	} records[RING_BYTES / 16];
};

struct fixture {
	struct fake fakes[3];
	struct ring ring[3];
	struct rings sets[2], *list;
	struct buffer seen;
};

static void on_event(void *user, const void *event, size_t size _unused_)
{
	buffer_printf(user, "%ju ", (uintmax_t) * (const uint64_t *)event);
}

/* The first set has rings 0 and 1, and the second has ring 2. */
static int set_up(void **state)
{
	struct fixture *f = *state = calloc(1, sizeof(*f));

	for (size_t i = 0; i < ELEMENTSOF(f->fakes); i++)
		f->ring[i] = (struct ring){ .size = RING_BYTES,
					    .consumer = &f->fakes[i].consumer,
					    .producer = &f->fakes[i].producer,
					    .data = (char *)f->fakes[i].records };
	for (size_t i = 0; i < ELEMENTSOF(f->sets); i++) {
		f->sets[i] = (struct rings){ &f->ring[2 * i], 2 - i, .on_event = on_event, .user = &f->seen };
		DL_APPEND(f->list, &f->sets[i]);
	}
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *f = *state;

	buffer_free(&f->seen);
	free(f);
	return 0;
}

static uint32_t *put(struct fixture *f, size_t ring, uint64_t time_ns)
{
	struct fake *fake = &f->fakes[ring];
	size_t i = fake->producer % RING_BYTES / 16;

	fake->records[i].length = sizeof(time_ns);
	fake->records[i].time_ns = time_ns;
	fake->producer += 16;
	return &fake->records[i].length;
}

static void expect(struct fixture *f, size_t budget, bool complete, const char *events)
{
	uint64_t horizon_ns;

	f->seen.size = 0;
	assert_int_equal(rings_drain(f->list, budget, &horizon_ns), complete);
	assert_string_equal(buffer_string(&f->seen), events);
}

TEST(rings_merge_by_time_and_the_future_waits)
{
	struct fixture *f = *state;

	put(f, 0, 1), put(f, 0, 5), put(f, 0, 6), put(f, 0, UINT64_MAX - 1);
	put(f, 1, 2), *put(f, 1, 3) |= BPF_RINGBUF_DISCARD_BIT, put(f, 1, 7);
	put(f, 2, 0), put(f, 2, 4), put(f, 2, 8);
	expect(f, 100, true, "0 1 2 4 5 6 7 8 ");
	assert_int_equal(f->fakes[0].consumer, 3 * 16);
	assert_int_equal(f->fakes[1].consumer, f->fakes[1].producer);
}

TEST(no_effect_overtakes_its_cause_when_a_budget_runs_out)
{
	struct fixture *f = *state;

	for (int i = 1; i <= 5; i++)
		put(f, 0, i);
	put(f, 2, 9);
	expect(f, 3, false, "1 2 3 ");
	expect(f, 3, true, "4 5 9 ");
}

TEST(a_flood_that_causes_nothing_spends_only_its_own_budget)
{
	struct fixture *f = *state;

	f->sets[0].stands_alone = true;
	for (int i = 1; i <= 5; i++)
		put(f, 0, i);
	put(f, 2, 9);
	expect(f, 3, false, "1 2 3 9 ");
	expect(f, 3, true, "4 5 ");
}

TEST(an_event_being_written_holds_back_all_that_may_rely_on_it)
{
	struct fixture *f = *state;
	uint32_t *busy = put(f, 0, 1);

	*busy |= BPF_RINGBUF_BUSY_BIT;
	put(f, 0, 2), put(f, 1, 3), put(f, 2, 4);
	expect(f, 100, false, "");
	f->sets[0].stands_alone = true;
	expect(f, 100, false, "4 ");
	*busy &= ~BPF_RINGBUF_BUSY_BIT;
	expect(f, 100, true, "1 2 3 ");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(rings_merge_by_time_and_the_future_waits, set_up, tear_down),
		cmocka_unit_test_setup_teardown(no_effect_overtakes_its_cause_when_a_budget_runs_out, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_flood_that_causes_nothing_spends_only_its_own_budget,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(an_event_being_written_holds_back_all_that_may_rely_on_it,
						set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
