/* The join of requests, turns and statements, in every order that the kernel can report them. */
#include "probes/sets/nginx/chains.h"
#include "tests/unit/unit.h"

#define MS UINT64_C(1000000)
#define SOCKET 77
#define WORKER 42

static struct chains *chains;

static void on_backend(void *user _unused_, const struct task_id *task _unused_, int refusal _unused_)
{
}

static bool read_counters(const struct task_id *task _unused_, uint64_t *cpu_ns _unused_,
			  uint64_t *queue_ns _unused_)
{
	return false;
}

static int start(void **state _unused_)
{
	chains = chains_new(&(struct chains_options){ NULL, on_backend, read_counters });
	return 0;
}

static int stop(void **state _unused_)
{
	chains_free(chains);
	return 0;
}

static uint64_t turn_token(uint32_t request)
{
	return link_unix_token(request, 0);
}

static void ask(uint32_t request, uint64_t ms)
{
	struct nginx_request event = { ms * MS, NGINX_ASKED, .token = turn_token(request),
				       .address = request };

	chains_ask(chains, &event, &(struct link_parent){ "shop", "/" });
}

static void feed(uint32_t request, uint64_t ms, uint8_t kind, uint32_t question, uint64_t waited_ms)
{
	struct turn_event event = { ms * MS,
				    kind,
				    .socket = SOCKET,
				    .token = turn_token(request),
				    .other_token = question ? link_tcp_token(question, 100) : 0,
				    .waited_ns = waited_ms * MS,
				    .task.pid = WORKER };

	chains_feed(chains, &event, sizeof(event));
}

static const struct link_parent *run(uint32_t question, uint64_t ms, const char *digest, bool client)
{
	return chains_take_work(chains, &(struct link_work){ link_tcp_token(question, 90), ms * MS, MS,
							     client, digest, digest });
}

static struct chain_request *end(uint32_t request)
{
	return chains_take_request(chains, &(struct chain_end){ 0, request, 10 * MS, 100 * MS });
}

static uint64_t runs_of(struct chain_request *request, enum chain_link link)
{
	struct chain chain;
	uint64_t runs = 0;

	chain_finish(chains, request, 0, &chain);
	assert_int_equal(chain.link, link);
	assert_in_range(chain.statements.count, 0, CHAIN_DIGESTS_MAX);
	for (size_t i = 0; i < chain.statements.count; i++)
		runs += chain.statements.items[i].count;
	chain_clear(&chain);
	return runs;
}

TEST(a_hook_may_run_after_what_its_call_has_caused)
{
	for (unsigned late = 0; late < 8; late++) {
		struct chain_request *request;

		if (!(late & 1))
			ask(1, 10);
		feed(1, 20, NGINX_TURN, 0, 0);
		if (late & 1)
			ask(1, 21);
		if (late & 2)
			run(5, 29, "a", false);
		feed(1, 30, NGINX_QUESTION, 5, 0);
		if (!(late & 2))
			assert_string_equal(run(5, 31, "a", false)->route, "shop");
		if (!(late & 4))
			feed(1, 40, NGINX_ANSWER, 0, 2);
		request = end(1);
		if (late & 4) {
			assert_int_equal(chain_readiness(chains, request), CHAIN_INCOMPLETE);
			feed(1, 101, NGINX_ANSWER, 0, 2);
		}
		assert_int_equal(chain_readiness(chains, request), CHAIN_READY);
		assert_int_equal(runs_of(request, CHAIN_LINKED), 1);
		assert_int_equal(chains_count(chains), 0);
	}
}

TEST(a_statement_counts_once_and_only_before_the_last_answer)
{
	run(5, 5, "from before the turn", false);
	ask(1, 10);
	feed(1, 20, NGINX_TURN, 0, 0);
	feed(1, 30, NGINX_QUESTION, 5, 0);
	run(5, 31, "a", false);
	run(5, 32, "a", true);
	feed(1, 40, NGINX_ANSWER, 0, 2);
	feed(1, 50, NGINX_QUESTION, 6, 2);
	run(6, 51, "after", false);
	assert_int_equal(runs_of(end(1), CHAIN_LINKED), 1);
}

TEST(a_statement_that_nobody_reported_makes_the_link_unknown)
{
	ask(1, 10);
	feed(1, 20, NGINX_TURN, 0, 0);
	feed(1, 30, NGINX_QUESTION, 5, 0);
	run(5, 31, "a", false);
	feed(1, 32, NGINX_QUESTION, 6, 1);
	feed(1, 40, NGINX_ANSWER, 0, 2);
	runs_of(end(1), CHAIN_UNKNOWN);
}

TEST(a_login_that_can_be_read_is_no_statement)
{
	for (unsigned readable = 0; readable <= 1; readable++) {
		ask(1, 10);
		feed(1, 20, NGINX_TURN, 0, 0);
		feed(1, 30, NGINX_QUESTION, 5, 0);
		chains_note_database_socket(chains, SOCKET, readable);
		feed(1, 40, NGINX_ANSWER, 0, 2);
		assert_int_equal(runs_of(end(1), CHAIN_LINKED), !readable);
	}
}

TEST(digests_past_the_limit_are_still_counted)
{
	ask(1, 10);
	feed(1, 20, NGINX_TURN, 0, 0);
	for (unsigned i = 1; i <= 3 * CHAINS_TEXTS_MAX; i++) {
		char digest[ACTIVITY_LABEL_SIZE];

		snprintf(digest, sizeof(digest), "%u", i);
		feed(1, 30, NGINX_QUESTION, i, 1);
		run(i, 31, digest, false);
	}
	feed(1, 40, NGINX_ANSWER, 0, 1);
	assert_int_equal(runs_of(end(1), CHAIN_LINKED), 3 * CHAINS_TEXTS_MAX);
}

TEST(past_the_limit_the_oldest_requests_are_unknown_and_it_recovers)
{
	const unsigned extra = 100;

	for (unsigned i = 1; i <= CHAINS_TURNS_MAX + extra; i++) {
		ask(i, 10);
		feed(i, 20, NGINX_TURN, 0, 0);
		feed(i, 30, NGINX_ANSWER, 0, 0);
	}
	for (unsigned i = 1; i <= CHAINS_TURNS_MAX + extra; i++)
		runs_of(end(i), i <= extra ? CHAIN_UNKNOWN : CHAIN_LINKED);
	feed(1, 20, NGINX_TURN, 0, 0);
	chains_expire(chains, 21 * MS);
	assert_int_equal(chains_count(chains), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_hook_may_run_after_what_its_call_has_caused, start, stop),
		cmocka_unit_test_setup_teardown(a_statement_counts_once_and_only_before_the_last_answer,
						start, stop),
		cmocka_unit_test_setup_teardown(a_statement_that_nobody_reported_makes_the_link_unknown,
						start, stop),
		cmocka_unit_test_setup_teardown(a_login_that_can_be_read_is_no_statement, start, stop),
		cmocka_unit_test_setup_teardown(digests_past_the_limit_are_still_counted, start, stop),
		cmocka_unit_test_setup_teardown(
			past_the_limit_the_oldest_requests_are_unknown_and_it_recovers, start, stop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
