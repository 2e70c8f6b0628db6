/* The list of what a set is attached to. */
#include <stdio.h>
#include <stdlib.h>

#include "base/cleanup.h"
#include "probes/core/instance.h"
#include "tests/unit/unit.h"

TEST(a_full_list_counts_what_it_refuses_and_recovers)
{
	const size_t made = PROBE_TARGETS_MAX + 7;
	_cleanup_free_ struct instance *instance = calloc(1, sizeof(*instance));
	struct probe *probe = &instance->probe;
	char name[UINT_TEXT_SIZE];

	for (size_t i = 0; i < made; i++)
		probe_set_target(probe, uint_text(name, i), true, "first");
	assert_int_equal(instance->target_count, PROBE_TARGETS_MAX);
	assert_int_equal(instance->target_count + instance->lost_in_user[LOSS_MAP_FULL], made);

	probe_set_target(probe, "0", false, "replaced");
	probe_remove_target(probe, "1");
	probe_set_target(probe, "late", true, "admitted");
	assert_string_equal(instance->targets[PROBE_TARGETS_MAX - 2].text, "replaced");
	assert_string_equal(instance->targets[PROBE_TARGETS_MAX - 1].text, "admitted");
	assert_int_equal(instance->lost_in_user[LOSS_MAP_FULL], 7);

	while (instance->target_count)
		probe_remove_target(probe, instance->targets[0].name);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		a_full_list_counts_what_it_refuses_and_recovers) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
