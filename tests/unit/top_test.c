/* From the metric store, through snapshots, to the rows of `sonde top`. */
#include <errno.h>

#include "base/clock.h"
#include "daemon/top/model.h"
#include "tests/unit/unit.h"

static const struct metric_spec specs[] = {
	{ "test_seconds", METRIC_HISTOGRAM, "", { LABEL("digest"), LABEL("side") } },
	{ "test_info", METRIC_GAUGE, "", { LABEL("digest"), LABEL("text") } },
};

static const struct top_view view = {
	.keys = { { "digest" }, { "side", .overlaps = true } },
	.figures = { { "RUNS", FIGURE_COUNT, 0 }, { "TIME", FIGURE_TIME, 0 }, LATENCY_FIGURES(0) },
};

static void observe(struct metric *metric, const char *digest, const char *side, int times, uint64_t ns)
{
	while (times--)
		series_observe(metric_series(metric, (const char *[]){ digest, side }), ns);
}

static void copy(const struct metrics *metrics, struct snapshot *snapshot)
{
	struct snapshot_place after = { 0 };
	struct buffer page = { 0 };

	snapshot_write_page(metrics, after, &page);
	assert_int_equal(snapshot_add_page(snapshot, &page, &after), 0);
	assert_int_equal(snapshot_index(snapshot), 0);
	buffer_free(&page);
}

/* Two seconds after `before`. */
static void expect_rows(const struct metrics *metrics, const struct snapshot *before, const char *expected)
{
	struct pane pane = { .place = &(struct pane_place){ 0 } };
	_cleanup_buffer_ struct buffer text = { 0 };
	struct snapshot now = { 0 };

	copy(metrics, &now);
	assert_int_equal(
		figures_fill(&pane, &(struct figures_query){ &view, specs, { &now, before, 2 }, "" }), 0);
	pane_arrange(&pane);
	for (size_t row = 0; row < pane_row_count(&pane); row++)
		for (size_t i = 0; i < pane.column_count; i++)
			if (!pane.columns[i].hidden)
				buffer_printf(&text, "%s%s",
					      pane_text(&pane, &pane_row(&pane, row)->cells[i]),
					      i + 1 < pane.column_count ? " " : "\n");
	assert_string_equal(buffer_string(&text), expected);
	pane_clear(&pane);
	snapshot_clear(&now);
}

/* A quantile is the middle of its bucket: 979ms for one second, and 998us for one millisecond. */
TEST(a_span_has_only_its_own_observations_whatever_becomes_of_the_series)
{
	struct metrics *metrics = metrics_new();
	struct metric *timed = metric_new(metrics, &specs[0]), *info = metric_new(metrics, &specs[1]);
	struct snapshot before = { 0 };

	series_set(metric_series(info, (const char *[]){ "a", "SELECT" }), 1);
	observe(timed, "a", "server", 1000, NS_PER_MS);
	observe(timed, "gone", "server", 500, NS_PER_MS);
	observe(timed, "again", "server", 70, NS_PER_S);
	observe(timed, "idle", "server", 9, NS_PER_S);
	copy(metrics, &before);

	metric_drop(timed, "digest", "gone");
	metric_drop(timed, "digest", "again");
	observe(timed, "again", "server", 100, NS_PER_MS);
	observe(timed, "a", "server", 6, NS_PER_S);
	observe(timed, "a", "server", 2, 0);
	expect_rows(metrics, &before,
		    "(all) 54.0 3.05s 998us 979ms\n"
		    "again 50.0 50.0ms 998us 998us\n"
		    "SELECT 4.00 3.00s 979ms 979ms\n"
		    "idle 0 0 - -\n");

	metric_drop(timed, "digest", "again");
	metric_drop(timed, "digest", "idle");
	observe(timed, "a", "client", 1, NS_PER_S);
	expect_rows(metrics, NULL,
		    "SELECT server 1008 7.00s 998us 998us\nSELECT client 1 1.00s 979ms 979ms\n");
	snapshot_clear(&before);
	metric_free(timed);
	metric_free(info);
	metrics_free(metrics);
}

TEST(a_page_that_is_cut_short_is_refused)
{
	struct metrics *metrics = metrics_new();
	struct metric *timed = metric_new(metrics, &specs[0]);
	_cleanup_buffer_ struct buffer page = { 0 };
	size_t accepted = 0;

	observe(timed, "a", "server", 1, NS_PER_S);
	snapshot_write_page(metrics, (struct snapshot_place){ 0 }, &page);
	for (struct buffer part = page; part.size; part.size--) {
		struct snapshot snapshot = { 0 };

		if (snapshot_add_page(&snapshot, &part, &(struct snapshot_place){ 0 }) >= 0 &&
		    snapshot_index(&snapshot) == 0 && snapshot_family(&snapshot, specs[0].name))
			accepted += snapshot_family(&snapshot, specs[0].name)->count;
		snapshot_clear(&snapshot);
	}
	assert_int_equal(accepted, 1);
	metric_free(timed);
	metrics_free(metrics);
}

TEST(the_span_is_about_ten_seconds_at_any_interval)
{
	static const uint64_t intervals_ms[] = { 100, 1010, 1800, 2010, 5010, 60000 };

	for (size_t i = 0; i < ELEMENTSOF(intervals_ms); i++) {
		double interval = (double)intervals_ms[i] / 1000;
		struct model model = { 0 };

		for (uint64_t turn = 0; turn < 500; turn++) {
			struct reading *reading = calloc(1, sizeof(*reading));

			reading->time_ns = turn * intervals_ms[i] * NS_PER_MS;
			model_add_reading(&model, reading);
			assert_true(model_span(&model).seconds <= MAX(interval, 10.25));
			assert_true(model_span(&model).seconds >= MIN(interval * (double)turn, 8) - 0.001);
		}
		model_clear(&model);
	}
}

static void expect_label(const struct metric_spec *metric, const char *label)
{
	for (size_t i = 0; label && i < METRIC_LABELS_MAX && metric->labels[i].name; i++)
		if (strcmp(metric->labels[i].name, label) == 0)
			return;
	if (label)
		fail_msg("%s has no label %s", metric->name, label);
}

static void check_view(const struct probe_set *set, const struct top_view *table)
{
	for (size_t i = 0; i < VIEW_FIGURES_MAX && table->figures[i].heading; i++) {
		const struct figure *figure = &table->figures[i];
		const struct metric_spec *metric = &set->metrics[figure->metric];

		assert_int_not_equal(metric->type, METRIC_GAUGE);
		assert_true(figure->kind < FIGURE_P50 ||
			    (metric->type == METRIC_HISTOGRAM && !metric->unit_ns));
		expect_label(metric, figure->only.label);
		for (size_t key = 0; key < VIEW_KEYS_MAX; key++)
			expect_label(metric, table->keys[key].label);
	}
}

TEST(each_set_has_a_page_that_fits_its_metrics)
{
	for (size_t i = 0; i < probe_set_count; i++) {
		const struct top_view *views = probe_sets[i]->views;

		assert_true(views && views[0].overview);
		for (size_t n = 0; views[n].keys[0].label; n++) {
			assert_true(n < VIEWS_MAX);
			check_view(probe_sets[i], &views[n]);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_span_has_only_its_own_observations_whatever_becomes_of_the_series),
		cmocka_unit_test(a_page_that_is_cut_short_is_refused),
		cmocka_unit_test(the_span_is_about_ten_seconds_at_any_interval),
		cmocka_unit_test(each_set_has_a_page_that_fits_its_metrics),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
