#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "exporters/encode.h"
#include "exporters/store.h"
#include "tests/unit/unit.h"

#define MINUTES(count) ((count)*60 * NS_PER_S)

static const struct metric_spec counter_spec = {
	"t_total", METRIC_COUNTER, "A \"b\".", { UNBOUNDED_LABEL("who"), LABEL("result") }
};
static const struct metric_spec histogram_spec = { "t_seconds", METRIC_HISTOGRAM, "C." };

struct fixture {
	struct metrics *store;
	struct metric *counter;
	struct buffer out;
};

static int set_up(void **state)
{
	struct fixture *f = *state = calloc(1, sizeof(*f));

	f->store = metrics_new();
	metrics_configure(f->store, 2, MINUTES(60));
	f->counter = metric_new(f->store, &counter_spec);
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *f = *state;

	metrics_free(f->store);
	buffer_free(&f->out);
	free(f);
	return 0;
}

static void count(struct fixture *f, const char *who, const char *result)
{
	series_add(metric_series(f->counter, (const char *[]){ who, result }), 1);
}

static const char *scrape(struct fixture *f, bool openmetrics)
{
	struct stream *stream = openmetrics ? encode_openmetrics(f->store, true) : encode_text(f->store);

	f->out.size = 0;
	while (stream->read(stream, &f->out) > 0)
		;
	stream_free(stream);
	return buffer_string(&f->out);
}

TEST(past_the_cap_only_unbounded_labels_overflow)
{
	struct fixture *f = *state;

	count(f, "a\\\n\"\xff", "ok");
	count(f, "", "ok");
	count(f, "c", "ok");
	count(f, "d", "ok");
	count(f, NULL, "EIO");
	count(f, "", "ok");
	assert_string_equal(strstr(scrape(f, false), "sonde_series_overflow_total{"),
			    "sonde_series_overflow_total{family=\"t_total\"} 3\n"
			    "# HELP t_total A \"b\".\n# TYPE t_total counter\n"
			    "t_total{who=\"a\\\\\\n\\\"\ufffd\",result=\"ok\"} 1\n"
			    "t_total{result=\"ok\"} 2\n"
			    "t_total{who=\"__overflow__\",result=\"ok\"} 2\n"
			    "t_total{result=\"EIO\"} 1\n");
}

TEST(even_bounded_labels_have_a_limit)
{
	struct fixture *f = *state;
	char digits[UINT_TEXT_SIZE];
	uint64_t total = 0;

	for (int i = 0; i < 5000; i++)
		count(f, "a", uint_text(digits, i));
	for (const struct series *series = f->counter->series; series; series = series->hh.next)
		total += series->value;
	assert_int_equal(total, 5000);
	assert_int_equal(HASH_COUNT(f->counter->series), 2 + 1000 + 1);
	assert_int_equal(f->counter->overflows->value, 5000 - 2);

	metrics_expire(f->store, MINUTES(1));
	metrics_expire(f->store, MINUTES(61));
	for (int i = 0; i < 3; i++)
		count(f, "a", uint_text(digits, i));
	assert_contains(scrape(f, false),
			"t_total{who=\"a\",result=\"1\"} 1\nt_total{who=\"__overflow__\",result=\"2\"} 1\n");
}

TEST(idle_series_go_sooner_at_the_cap)
{
	struct fixture *f = *state;

	count(f, "idle", "ok");
	metrics_expire(f->store, MINUTES(1));
	metrics_expire(f->store, MINUTES(30));
	assert_contains(scrape(f, false), "idle");
	count(f, "busy", "ok");
	metrics_expire(f->store, MINUTES(31));
	assert_null(strstr(scrape(f, false), "idle"));
	metrics_expire(f->store, MINUTES(90));
	assert_contains(scrape(f, false), "busy");
	metrics_expire(f->store, MINUTES(91));
	assert_null(f->counter->series);
}

TEST(a_memo_never_outlives_its_series)
{
	struct fixture *f = *state;
	struct series_hash hash = { 1, 2 };
	struct series *series = metric_series(f->counter, (const char *[]){ "a", "ok" });

	metric_remember(f->counter, hash, series);
	assert_ptr_equal(metric_recall(f->counter, hash), series);
	assert_null(metric_recall(f->counter, (struct series_hash){ 1, 3 }));
	metric_drop(f->counter, "who", "a");
	assert_null(metric_recall(f->counter, hash));
	metric_remember(f->counter, (struct series_hash){ 5, 5 },
			metric_series(f->counter, (const char *[]){ "b", "ok" }));
	assert_null(metric_recall(f->counter, hash));
}

TEST(histograms_in_both_text_formats)
{
	struct fixture *f = *state;
	struct metric *metric = metric_new(f->store, &histogram_spec);
	struct series *series;

	metric_set_buckets(metric, &(struct buckets){ { 10 * NS_PER_US, 100 * NS_PER_MS, NS_PER_S }, 3 });
	series = metric_series(metric, NULL);
	series_observe(series, 100 * NS_PER_MS);
	series_observe(series, 100 * NS_PER_MS + 1);
	series_observe(series, 2 * NS_PER_S);
	series->created_ms = 1500;
	count(f, "a", "ok");
	f->counter->series->created_ms = 2000;
	assert_string_equal(strstr(scrape(f, true), "# HELP t "),
			    "# HELP t A \\\"b\\\".\n# TYPE t counter\n"
			    "t_total{who=\"a\",result=\"ok\"} 1\nt_created{who=\"a\",result=\"ok\"} 2\n"
			    "# HELP t_seconds C.\n# TYPE t_seconds histogram\n"
			    "t_seconds_bucket{le=\"1e-05\"} 0\nt_seconds_bucket{le=\"0.1\"} 1\n"
			    "t_seconds_bucket{le=\"1.0\"} 2\nt_seconds_bucket{le=\"+Inf\"} 3\n"
			    "t_seconds_sum 2.200000001\nt_seconds_count 3\nt_seconds_created 1.5\n# EOF\n");
	assert_null(strstr(scrape(f, false), "_created"));
}

/* A piece holds about ten of these. */
static struct series *wide_series(struct metric *metric, unsigned number)
{
	char who[6000];

	snprintf(who, sizeof(who), "<%u>%5900s", number, "");
	return metric_series(metric, (const char *[]){ who, uint_text((char[UINT_TEXT_SIZE]){ 0 }, number) });
}

static size_t occurrences(const struct buffer *body, const char *text)
{
	const char *end = body->data + body->size;
	size_t found = 0;

	for (const char *at = body->data; (at = memmem(at, end - at, text, strlen(text))); at++)
		found++;
	return found;
}

static struct stream *open_scrape(struct metrics *store, enum exposition exposition)
{
	return exposition == EXPOSITION_PROTOBUF ? encode_protobuf(store)
	       : exposition == EXPOSITION_TEXT	 ? encode_text(store)
						 : encode_openmetrics(store, false);
}

/* Between the pieces, odd series are dropped and made anew. */
TEST(a_scrape_has_no_series_twice_and_all_that_stayed)
{
	struct fixture *f = *state;
	char text[UINT_TEXT_SIZE + 2];

	metrics_configure(f->store, 1000, MINUTES(60));
	for (enum exposition exposition = 0; exposition <= EXPOSITION_PROTOBUF; exposition++) {
		struct stream *stream = open_scrape(f->store, exposition);
		size_t steps = 0;

		for (unsigned i = 0; i < 300; i++)
			wide_series(f->counter, i);
		for (f->out.size = 0; stream->read(stream, &f->out) > 0; steps++) {
			for (unsigned i = 1; i < 300; i += 2) {
				if (random() % 8)
					continue;
				metric_drop(f->counter, "result", uint_text(text, i));
				wide_series(f->counter, i);
			}
		}
		stream_free(stream);
		assert_true(steps > 10);
		for (unsigned i = 0; i < 300; i++) {
			snprintf(text, sizeof(text), "<%u>", i);
			assert_in_range(occurrences(&f->out, text), i % 2 == 0, 1);
		}
		assert_int_equal(occurrences(&f->out, "A \"b") + occurrences(&f->out, "A \\\"b"), 1);
	}
}

TEST(a_scrape_goes_on_when_its_family_expires_or_is_made_anew)
{
	struct fixture *f = *state;

	metrics_configure(f->store, 1000, MINUTES(60));
	for (int round = 0; round < 6; round++) {
		static const struct metric_spec after_spec = { "after", METRIC_GAUGE, "Next.",
							       .pinned = true };
		struct metric *after = metric_new(f->store, &after_spec);
		struct stream *stream = open_scrape(f->store, round % 3);

		metric_series(after, NULL);
		for (unsigned i = 0; i < 100; i++)
			wide_series(f->counter, i);
		f->out.size = 0;
		assert_int_equal(stream->read(stream, &f->out), 1);
		if (round < 3) {
			metrics_expire(f->store, MINUTES(100 * round));
			metrics_expire(f->store, MINUTES(100 * round + 61));
		} else {
			metric_free(f->counter);
			f->counter = metric_new(f->store, &counter_spec);
		}
		wide_series(f->counter, 0);
		while (stream->read(stream, &f->out) > 0)
			;
		stream_free(stream);
		assert_int_equal(occurrences(&f->out, "<0>"), 1);
		assert_int_equal(occurrences(&f->out, "<99>"), 0);
		assert_int_equal(occurrences(&f->out, "Next."), 1);
		metric_free(after);
	}
}

/* Labels of random letters hardly compress. */
TEST(a_family_that_outgrows_the_spool_goes_on_in_another_message)
{
	struct fixture *f = *state;
	struct stream *stream = encode_protobuf(f->store);
	char who[10000] = "";
	size_t at = 0;

	metrics_configure(f->store, 1000, 0);
	for (int i = 0; i < 1000; i++) {
		for (size_t j = 0; j < sizeof(who) - 1; j++)
			who[j] = (char)('a' + random() % 26);
		count(f, who, "OK!");
	}
	while (stream->read(stream, &f->out) > 0)
		assert_true(stream->held_bytes(stream) < (3 << 20) + 4 * STREAM_PIECE_BYTES);
	stream_free(stream);
	assert_int_equal(occurrences(&f->out, "OK!"), 1000);
	assert_int_equal(occurrences(&f->out, counter_spec.help), 3);
	while (at < f->out.size) {
		size_t size = 0;

		for (int shift = 0; shift == 0 || f->out.data[at - 1] & 0x80; shift += 7)
			size |= (size_t)(f->out.data[at++] & 0x7f) << shift;
		assert_int_equal(f->out.data[at], '\n'); /* the tag of a family's name */
		at += size;
	}
	assert_int_equal(at, f->out.size);
}

TEST(native_buckets_follow_the_formula)
{
	assert_int_equal(native_index(1), 0);
	assert_int_equal(native_index(0.25), -32);
	assert_int_equal(native_index(nextafter(1, 2)), 1);
	for (int i = -300; i < 300; i++) {
		assert_int_equal(native_index(exp2(i / 16.0) * 0.999999999), i);
		assert_int_equal(native_index(exp2(i / 16.0) * 1.000000001), i + 1);
	}
}

TEST(quantiles_are_within_five_percent_and_rows_add_up)
{
	struct histogram *histogram = histogram_new(0);
	struct histogram_row rows[HISTOGRAM_ROWS_MAX];
	uint64_t total = 0;

	for (uint64_t i = 1; i <= 10000; i++)
		histogram_observe(histogram, &(struct buckets){ 0 }, NS_PER_S, i * NS_PER_US);
	assert_true(fabs(histogram_quantile(histogram, 0.5) / 0.005 - 1) < 0.05);
	assert_true(fabs(histogram_quantile(histogram, 0.99) / 0.0099 - 1) < 0.05);
	histogram_observe(histogram, &(struct buckets){ 0 }, NS_PER_S, 0);
	histogram_observe(histogram, &(struct buckets){ 0 }, NS_PER_S, 120);
	histogram_observe(histogram, &(struct buckets){ 0 }, NS_PER_S, UINT64_MAX);
	for (size_t i = histogram_rows(histogram, rows); i-- > 0;)
		total += rows[i].count;
	assert_int_equal(total, 10003);
	histogram_free(histogram);
}

TEST(negotiation)
{
	static const struct {
		const char *accept;
		enum exposition expected;
	} cases[] = {
		{ NULL, EXPOSITION_TEXT },
		{ "application/json", EXPOSITION_TEXT },
		{ "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1",
		  EXPOSITION_OPENMETRICS },
		{ "application/openmetrics-text;q=0.3, text/plain ; Q=0.31", EXPOSITION_TEXT },
		{ "application/openmetrics-text;q=0", EXPOSITION_TEXT },
		{ "application/openmetrics-text;version=2.0.0,*/*;q=0.1", EXPOSITION_TEXT },
		{ "*/*, Application/OpenMetrics-Text; version=\"1.0.0\"", EXPOSITION_OPENMETRICS },
		{ "a/b;c=\",application/openmetrics-text,\"", EXPOSITION_TEXT },
		{ "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited;q=0.6,text/plain;q=0.5",
		  EXPOSITION_PROTOBUF },
		{ "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=text",
		  EXPOSITION_TEXT },
	};

	for (size_t i = 0; i < ELEMENTSOF(cases); i++)
		if (negotiate_exposition(cases[i].accept) != cases[i].expected)
			fail_msg("%s", cases[i].accept);
	assert_true(negotiate_gzip("br, GZIP;q=0.2"));
	assert_false(negotiate_gzip("gzip;q=0.000"));
	assert_false(negotiate_gzip(NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(past_the_cap_only_unbounded_labels_overflow, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(even_bounded_labels_have_a_limit, set_up, tear_down),
		cmocka_unit_test_setup_teardown(idle_series_go_sooner_at_the_cap, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_memo_never_outlives_its_series, set_up, tear_down),
		cmocka_unit_test_setup_teardown(histograms_in_both_text_formats, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_scrape_has_no_series_twice_and_all_that_stayed, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_scrape_goes_on_when_its_family_expires_or_is_made_anew,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_family_that_outgrows_the_spool_goes_on_in_another_message,
						set_up, tear_down),
		cmocka_unit_test(native_buckets_follow_the_formula),
		cmocka_unit_test(quantiles_are_within_five_percent_and_rows_add_up),
		cmocka_unit_test(negotiation),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
