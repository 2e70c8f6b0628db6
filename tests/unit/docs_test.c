/* The manual names everything that the tables declare. */
#include <ctype.h>

#include "daemon/settings.h"
#include "tests/unit/unit.h"

/* Whether `wanted` is in the text, and not just as the start of a longer name. */
static bool mentions(const char *text, const char *wanted)
{
	for (const char *at = text; (at = strstr(at, wanted)); at++) {
		unsigned char next = at[strlen(wanted)];

		if (!isalnum(next) && next != '_' && next != '-')
			return true;
	}
	return false;
}

static void expect(const char *page, const char *prefix, const char *name)
{
	_cleanup_buffer_ struct buffer path = { 0 }, text = { 0 }, wanted = { 0 };

	buffer_printf(&path, "docs/%s.md", page);
	assert_int_equal(buffer_read_file(&text, buffer_string(&path), 1 << 20), 0);
	buffer_printf(&wanted, "`%s%s", prefix, name);
	if (!mentions(buffer_string(&text), buffer_string(&wanted)))
		fail_msg("%s does not mention %s%s", buffer_string(&path), prefix, name);
}

static void expect_fields(const char *page, const struct field *fields)
{
	for (; fields && !ends_fields(fields); fields++) {
		if (fields->name)
			expect(page, "", fields->name);
		expect_fields(page, fields->members);
	}
}

TEST(the_start_of_a_name_is_not_the_name)
{
	assert_false(mentions("`error_code`, `errors`, `error2` and `error-log`", "`error"));
	assert_true(mentions("`error_code` and `error`", "`error"));
	assert_true(mentions("`--device NAME`", "`--device"));
}

TEST(each_set_has_a_page_with_all_its_names)
{
	for (size_t i = 0; i < probe_set_count; i++) {
		const struct probe_set *set = probe_sets[i];

		for (const struct setting *setting = set->settings; setting && setting->name; setting++)
			expect(set->name, "", setting->name);
		for (const struct setting *option = set->trace_options; option && option->name; option++)
			expect(set->name, "--", option->name);
		for (const struct metric_spec *metric = set->metrics; metric->name; metric++)
			expect(set->name, "", metric->name);
		expect_fields(set->name, set->fields);
		expect_fields(set->name, set->running_fields);
	}
}

TEST(the_common_settings_have_theirs)
{
	_cleanup_buffer_ struct buffer error = { 0 };
	struct settings settings = { 0 };

	assert_int_equal(settings_load(&settings, &(struct settings_sources){ 0 }, &error), 0);
	/* Up to the keys that every set has. */
	for (size_t i = 0; i == 0 || settings.sections[i - 1].base != settings.probes.sets[0]; i++)
		for (const struct setting *setting = settings.sections[i].table; setting->name; setting++)
			expect("settings", "", setting->name);
	settings_clear(&settings);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_start_of_a_name_is_not_the_name),
		cmocka_unit_test(each_set_has_a_page_with_all_its_names),
		cmocka_unit_test(the_common_settings_have_theirs),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
