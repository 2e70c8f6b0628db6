/* The store of kept records, on a test clock. */
#include <stdlib.h>

#include "exporters/kept.h"
#include "tests/unit/unit.h"

#define MEMORY (1 << 20)
#define DAY_NS (1440 * MINUTE_NS)

struct rig {
	struct kept_store *store;
	uint64_t now_ns;
};

struct event {
	enum kept_reason reason;
	uint32_t unit, process, outcome, kind;
	uint64_t duration_ns;
	unsigned source;
};

struct found {
	const struct kept *records[8192];
	size_t count;
	uint64_t events[KEPT_SOURCES_MAX];
};

static void pack(const struct kept_event *event, struct buffer *out)
{
	buffer_repeat(out, 'x', 100 + event->branch[KEPT_KIND] % 200);
}

static uint32_t thousand_of(const struct kept_event *event)
{
	return 2 * (1 + event->branch[KEPT_KIND] / 2 / 1000);
}

static struct rig start(size_t memory)
{
	struct rig rig = { kept_store_new(NULL, NULL), DAY_NS };

	kept_store_set_limits(rig.store, DAY_NS, memory, rig.now_ns);
	return rig;
}

static uint64_t add(struct rig *rig, struct event event)
{
	return kept_store_add(rig->store, &(struct kept_event){ event.source,
								event.reason,
								rig->now_ns += NS_PER_US,
								event.duration_ns,
								{ 0, event.unit, event.process, event.outcome,
								  2 * event.kind },
								thousand_of,
								pack });
}

static void pass_minutes(struct rig *rig, uint64_t count)
{
	rig->now_ns += count * MINUTE_NS - rig->now_ns % MINUTE_NS;
	kept_store_advance(rig->store, rig->now_ns, 0);
}

static void note(void *user, const struct kept *record)
{
	struct found *found = user;

	assert_true(found->count < ELEMENTSOF(found->records));
	found->records[found->count++] = record;
	found->events[record->source] += record->reason == KEPT_FAST ? 0 : 1 + record->similar;
}

/* In small pages. It checks the store's counts against the records themselves. */
static const struct found *list(struct rig *rig)
{
	const struct kept_usage *usage = kept_store_usage(rig->store);
	struct kept_query query = { 0 };
	static struct found found;
	size_t records = 0;

	found = (struct found){ 0 };
	while ((query.after_id = kept_store_list(rig->store, &query, 4096, note, &found)))
		;
	for (size_t i = 0; i < KEPT_SOURCES_MAX; i++) {
		assert_int_equal(found.events[i] + usage->sources[i].expired + usage->sources[i].lost,
				 usage->sources[i].made);
		assert_int_equal(found.events[i], usage->sources[i].held);
		records += usage->sources[i].records;
	}
	assert_int_equal(found.count, records);
	for (size_t i = 1; i < found.count; i++)
		assert_true(found.records[i - 1]->id < found.records[i]->id);
	return &found;
}

TEST(a_kind_keeps_its_first_and_its_worst)
{
	struct rig rig = start(MEMORY);
	uint64_t first, worst = 0;

	for (uint32_t kind = 0; kind < KEPT_SLOWEST; kind++)
		add(&rig, (struct event){ KEPT_SLOW, .kind = 10 + kind, .duration_ns = 9000 });
	first = add(&rig, (struct event){ KEPT_SLOW, .duration_ns = 5 });
	for (uint64_t i = 0; i < 1000; i++)
		worst = add(&rig, (struct event){ KEPT_SLOW, .duration_ns = 1 + (i < 600 ? i : 7) }) ?: worst;

	assert_int_equal(list(&rig)->count, KEPT_SLOWEST + 2);
	assert_int_equal(kept_store_find(rig.store, first)->similar, 999);
	assert_false(kept_store_find(rig.store, first)->mixed);
	assert_int_equal(kept_store_find(rig.store, worst)->duration_ns, 600);
	pass_minutes(&rig, 1);
	assert_true(add(&rig, (struct event){ KEPT_SLOW, .duration_ns = 1 }));
	kept_store_free(rig.store);
}

TEST(the_slowest_few_are_kept_however_fast)
{
	struct rig rig = start(MEMORY);
	const struct found *found;

	for (uint64_t i = 1; i <= 1000; i++)
		add(&rig, (struct event){ KEPT_FAST, .duration_ns = i * 3 % 1001 });
	add(&rig, (struct event){ KEPT_SLOW_SPAN, .duration_ns = 5000 });
	found = list(&rig);
	assert_int_equal(found->count, KEPT_SLOWEST + 1);
	for (size_t i = 0; i < found->count; i++)
		assert_true(found->records[i]->duration_ns >= 998 && !found->records[i]->similar);
	assert_int_equal(kept_store_floor(rig.store, 0, rig.now_ns), 998);
	assert_int_equal(kept_store_floor(rig.store, 1, rig.now_ns), 0);
	assert_int_equal(kept_store_floor(rig.store, 0, DAY_NS + MINUTE_NS - NS_PER_S / 2), 0);
	kept_store_free(rig.store);
}

TEST(a_record_that_was_shown_is_not_replaced)
{
	struct rig rig = start(MEMORY);
	uint64_t unseen = add(&rig, (struct event){ KEPT_FAST, .duration_ns = 1 });
	uint64_t shown = add(&rig, (struct event){ KEPT_FAST, .duration_ns = 2 });

	assert_non_null(kept_store_find(rig.store, shown));
	for (uint64_t i = 3; i < 10; i++)
		add(&rig, (struct event){ KEPT_FAST, .duration_ns = i });
	assert_non_null(kept_store_find(rig.store, shown));
	assert_null(kept_store_find(rig.store, unseen));
	kept_store_free(rig.store);
}

TEST(too_many_kinds_get_loose_ones_and_then_an_overflow_kind)
{
	const size_t overflow = KEPT_KINDS_MAX + KEPT_LOOSE_KINDS_MAX;
	struct rig rig = start(MEMORY);
	const struct found *found;

	for (uint32_t kind = 0; kind < 20000; kind++)
		add(&rig, (struct event){ .kind = kind });
	assert_true(add(&rig, (struct event){ .outcome = 1, .kind = 1 }));
	found = list(&rig);
	assert_int_equal(found->count, overflow + 2);
	for (size_t i = 0; i < found->count; i++)
		assert_int_equal(found->records[i]->mixed, i >= KEPT_KINDS_MAX && i <= overflow);
	assert_int_equal(found->records[KEPT_KINDS_MAX]->similar, 999 - KEPT_KINDS_MAX);
	assert_int_equal(found->records[overflow - 1]->similar, 999);
	assert_int_equal(found->records[overflow]->similar, 20000 - 1000 * KEPT_LOOSE_KINDS_MAX - 1);
	kept_store_free(rig.store);
}

TEST(a_flood_of_process_names_costs_only_its_own_unit)
{
	struct rig rig = start(MEMORY);
	uint64_t rare[20];

	for (uint32_t i = 0; i < 20000; i++) {
		add(&rig, (struct event){ .process = i });
		if (i % 1000 == 0)
			rare[i / 1000] = add(&rig, (struct event){ .unit = 1 + i % 3, .kind = i });
	}
	pass_minutes(&rig, 1);
	for (size_t i = 0; i < ELEMENTSOF(rare); i++)
		assert_int_equal(kept_store_find(rig.store, rare[i])->similar, 0);
	assert_int_equal(list(&rig)->events[0], 20020);
	kept_store_free(rig.store);
}

TEST(thinning_spares_quiet_minutes_and_the_commonest_and_slowest)
{
	struct rig rig = start(MEMORY);
	uint64_t quiet[3], common = 0, slowest = 0;

	for (uint32_t kind = 0; kind < ELEMENTSOF(quiet); kind++)
		quiet[kind] = add(&rig, (struct event){ .kind = 1 + kind });
	for (int minute = 0; minute < 300; minute++) {
		pass_minutes(&rig, 1);
		for (uint32_t i = 1; i < 60; i++) {
			uint64_t id = add(&rig, (struct event){ KEPT_SLOW, .kind = i,
								.duration_ns = 100 - i % 30 - i / 30 });

			slowest = slowest ?: id;
			id = add(&rig, (struct event){ KEPT_SLOW, .kind = 99, .duration_ns = 1 });
			common = common ?: id;
		}
	}
	assert_in_range(list(&rig)->count, 300, 300 * 60 / 2);
	for (size_t i = 0; i < ELEMENTSOF(quiet); i++)
		assert_non_null(kept_store_find(rig.store, quiet[i]));
	assert_int_equal(kept_store_find(rig.store, common)->similar, 58);
	assert_non_null(kept_store_find(rig.store, slowest));
	kept_store_free(rig.store);
}

TEST(when_full_it_counts_what_it_loses_and_then_recovers)
{
	struct rig rig = start(MEMORY / 4);
	const struct kept_usage *usage = kept_store_usage(rig.store);
	uint64_t made = 0, counted = 0, lost = 0, id;
	unsigned seed = 1;

	for (int minute = 0; minute < 300; minute++) {
		for (int i = rand_r(&seed) % 400; i >= 0; i--) {
			struct event event = { rand_r(&seed) % 4, rand_r(&seed) % 5,   rand_r(&seed) % 5,
					       rand_r(&seed) % 2, rand_r(&seed) % 100, rand_r(&seed) % 1000,
					       rand_r(&seed) % 3 };

			add(&rig, event);
			made += event.reason != KEPT_FAST;
			assert_in_range(usage->bytes, 0, MEMORY / 4);
		}
		if (minute % 7 == 0)
			list(&rig);
		pass_minutes(&rig, 1);
	}
	for (size_t i = 0; i < 3; i++) {
		counted += list(&rig)->events[i];
		lost += usage->sources[i].lost;
	}
	assert_true(counted && lost && usage->complete_from_ns > DAY_NS);
	assert_int_equal(counted + lost, made);

	pass_minutes(&rig, 1440);
	assert_int_equal(list(&rig)->count, 0);
	assert_int_equal(usage->bytes, 0);
	for (uint32_t kind = 1; kind <= 30; kind++)
		id = add(&rig, (struct event){ .kind = kind });
	pass_minutes(&rig, 1439);
	assert_int_equal(list(&rig)->count, 30);
	assert_non_null(kept_store_find(rig.store, id));
	kept_store_set_limits(rig.store, 0, MEMORY, rig.now_ns);
	assert_int_equal(list(&rig)->count, 0);
	kept_store_free(rig.store);
}

TEST(a_step_of_the_wall_clock_expires_nothing_and_repeats_no_id)
{
	static const int64_t steps[] = { 0, 400 * DAY_NS, -(int64_t)DAY_NS / 2 };
	struct rig rig = start(MEMORY);
	uint64_t ids[ELEMENTSOF(steps)];

	for (uint32_t i = 0; i < ELEMENTSOF(steps); i++) {
		kept_store_advance(rig.store, rig.now_ns += MINUTE_NS, steps[i]);
		ids[i] = add(&rig, (struct event){ 0 });
	}
	assert_true(ids[0] < ids[1] && ids[1] < ids[2]);
	for (uint32_t i = 0; i < ELEMENTSOF(steps); i++)
		assert_int_equal(kept_store_find(rig.store, ids[i])->wall_ns / MINUTE_NS,
				 (DAY_NS + steps[i]) / MINUTE_NS + i + 1);
	kept_store_free(rig.store);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_kind_keeps_its_first_and_its_worst),
		cmocka_unit_test(the_slowest_few_are_kept_however_fast),
		cmocka_unit_test(a_record_that_was_shown_is_not_replaced),
		cmocka_unit_test(too_many_kinds_get_loose_ones_and_then_an_overflow_kind),
		cmocka_unit_test(a_flood_of_process_names_costs_only_its_own_unit),
		cmocka_unit_test(thinning_spares_quiet_minutes_and_the_commonest_and_slowest),
		cmocka_unit_test(when_full_it_counts_what_it_loses_and_then_recovers),
		cmocka_unit_test(a_step_of_the_wall_clock_expires_nothing_and_repeats_no_id),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
