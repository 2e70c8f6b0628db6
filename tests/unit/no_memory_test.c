/*
 * Runs each user of a hash table many times over: with its first allocation failing, then its second, and so
 * on. The linker sends the allocations here, and ASan finds what a failure leaks.
 */
#include <stdio.h>

#include "base/table.h"
#include "exporters/encode.h"
#include "exporters/store.h"
#include "probes/sets/io/notes.h"
#include "probes/sets/io/top.h"
#include "probes/sets/opens/requests.h"
#include "probes/sql/prepared.h"
#include "tests/unit/unit.h"

#define ENTRIES 400 /* enough for uthash to grow its buckets */

static size_t allocations, failing;

static bool fails(void)
{
	return ++allocations == failing;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size), *__wrap_realloc(void *old, size_t size);

void *__wrap_malloc(size_t size)
{
	return fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
	return fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size)
{
	return fails() ? NULL : __real_realloc(old, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* `fill` adds ENTRIES entries and returns how many were kept. One failure may cost one of them. */
static void fail_each_allocation(size_t (*fill)(void))
{
	size_t needed, losses = 0;

	allocations = failing = 0;
	assert_int_equal(fill(), ENTRIES);
	needed = allocations;
	for (failing = 1; failing <= needed; failing++) {
		size_t kept;

		allocations = 0;
		kept = fill();
		assert_in_range(kept, ENTRIES - 1, ENTRIES);
		losses += ENTRIES - kept;
	}
	failing = 0;
	assert_true(losses > ENTRIES);
}

/* What holds the table is made with no failure. */
#define SPARED(call)                                                                                         \
	({                                                                                                   \
		size_t planned = failing;                                                                    \
		failing = 0;                                                                                 \
		void *made = (call);                                                                         \
		failing = planned;                                                                           \
		allocations = 0;                                                                             \
		made;                                                                                        \
	})

static size_t fill_series(void)
{
	static const struct metric_spec spec = { "t_seconds", METRIC_HISTOGRAM, "T.", { LABEL("n") } };
	struct metrics *store = SPARED(metrics_new());
	struct metric *metric = SPARED(metric_new(store, &spec));
	char digits[UINT_TEXT_SIZE];
	uint64_t failures = 0;
	size_t kept = 0;

	metric_count_failures(metric, &failures);
	for (uint64_t i = 0; i < ENTRIES; i++) {
		struct series *series = metric_series(metric, (const char *[]){ uint_text(digits, i) });

		series_observe(metric_remember(metric, (struct series_hash){ i, 1 }, series), 1000);
	}
	for (struct series *series = metric->series; series; series = series->hh.next)
		kept += series->histogram->count - series->histogram->zeros;
	metrics_free(store);
	assert_int_equal(kept + failures, ENTRIES);
	return kept;
}

static size_t fill_requests(void)
{
	struct table requests = { .max_entries = REQUESTS_MAX };
	static struct opens_event event;
	size_t kept = 0;

	for (event.request.address = 0; event.request.address < ENTRIES; event.request.address++)
		requests_add(&requests, &event, OPENS_TEXT_OFFSET);
	for (uint64_t i = 0; i < ENTRIES; i++)
		kept += requests_find(&requests, &(struct opens_request){ i }) != NULL;
	table_clear(&requests);
	return kept;
}

static size_t fill_prepared(void)
{
	struct prepared_cache *cache = SPARED(prepared_cache_new(ENTRIES));
	struct prepared_list list = { 0 };
	size_t kept = 0;

	for (uint32_t id = 0; id < ENTRIES; id++)
		prepared_put(cache, &list, id,
			     &(struct sql_statement){ .digest = id, .text = "x", .length = 1 });
	for (uint32_t id = 0; id < ENTRIES; id++)
		kept += prepared_get(cache, &list, id) != NULL;
	prepared_clear(cache, &list);
	prepared_cache_free(cache);
	return kept;
}

static void count_forgotten(void *user, uint64_t id _unused_)
{
	++*(size_t *)user;
}

static size_t fill_notes(void)
{
	size_t kept = 0, forgotten = 0;
	struct io_notes *notes = SPARED(io_notes_new(count_forgotten, &forgotten));

	for (uint64_t id = 0; id < ENTRIES; id++)
		io_notes_put(notes, id, "/a", sizeof("/a"));
	for (uint64_t id = 0; id < ENTRIES; id++)
		kept += io_notes_find(notes, id) != NULL;
	io_notes_free(notes);
	assert_int_equal(kept + forgotten, ENTRIES);
	return kept;
}

TEST(series)
{
	fail_each_allocation(fill_series);
}

/* Returns whether it claims to be whole. */
static bool scrape(struct metrics *store, bool protobuf, struct buffer *out)
{
	struct stream *stream = protobuf ? encode_protobuf(store) : encode_openmetrics(store, true);
	int r = -1;

	stream = stream ? stream_gzip(stream) : NULL;
	while (stream && (r = stream->read(stream, out)) > 0)
		;
	stream_free(stream);
	return r == 0;
}

TEST(a_scrape_is_whole_or_fails)
{
	static const struct metric_spec spec = { "t_seconds", METRIC_HISTOGRAM, "T.", { LABEL("n") } };
	struct metrics *store = metrics_new();
	struct metric *metric = metric_new(store, &spec);
	char label[3000];

	for (int i = 0; i < ENTRIES; i++) {
		snprintf(label, sizeof(label), "%2900d", i);
		series_observe(metric_series(metric, (const char *[]){ label }), i);
	}
	for (int protobuf = 0; protobuf < 2; protobuf++) {
		_cleanup_buffer_ struct buffer whole = { 0 };

		allocations = failing = 0;
		assert_true(scrape(store, protobuf, &whole));
		for (failing = allocations; failing > 0; failing--) {
			_cleanup_buffer_ struct buffer out = { 0 };

			allocations = 0;
			if (scrape(store, protobuf, &out))
				assert_true(out.size == whole.size &&
					    memcmp(out.data, whole.data, out.size) == 0);
		}
	}
	metrics_free(store);
}

TEST(open_requests)
{
	fail_each_allocation(fill_requests);
}

TEST(prepared_statements)
{
	fail_each_allocation(fill_prepared);
}

TEST(notes)
{
	fail_each_allocation(fill_notes);
}

/* The four allocations of a first row: its key, the row, and two for the table. */
TEST(a_row_of_top_goes_to_the_others_and_the_next_is_kept)
{
	for (size_t nth = 1; nth <= 4; nth++) {
		_cleanup_buffer_ struct buffer out = { 0 };
		struct io_top *top = SPARED(io_top_new(0));

		failing = nth;
		io_top_add(top, NULL, "/first", false, 1);
		io_top_add(top, NULL, "/second", false, 1);
		failing = 0;
		io_top_draw(top, 1, &out);
		assert_contains(buffer_string(&out), "[all others]");
		assert_contains(buffer_string(&out), "/second");
		io_top_free(top);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(series),
		cmocka_unit_test(a_scrape_is_whole_or_fails),
		cmocka_unit_test(open_requests),
		cmocka_unit_test(prepared_statements),
		cmocka_unit_test(notes),
		cmocka_unit_test(a_row_of_top_goes_to_the_others_and_the_next_is_kept),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
