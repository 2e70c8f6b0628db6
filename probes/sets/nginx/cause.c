#include "probes/sets/nginx/cause.h"

#include "base/clock.h"
#include "probes/sets/nginx/backend_report.h"

/* nginx times its tries in whole milliseconds. */
#define SHORTEST_NS (10 * NS_PER_MS)

enum {
	OUTSIDE_TRIES = NGINX_PHASES,
	PARTS
};

static size_t largest(const uint64_t *ns, size_t count)
{
	size_t found = 0;

	for (size_t i = 1; i < count; i++)
		if (ns[i] > ns[found])
			found = i;
	return found;
}

static bool is_linked(const struct nginx_ended *ended)
{
	return ended->chain && ended->chain->link == CHAIN_LINKED;
}

static uint64_t chain_ns(const struct chain *chain)
{
	uint64_t ns = 0;

	for (size_t i = 0; i < CHAIN_STATES; i++)
		ns += chain->ns[i];
	return ns;
}

bool nginx_repeats_a_statement(const struct nginx_ended *ended)
{
	for (size_t i = 0; is_linked(ended) && i < ended->chain->statements.count; i++) {
		const struct chain_statement *statement = &ended->chain->statements.items[i];

		/* One with no text stands for statements that could not be told apart. */
		if (statement->count >= NGINX_REPEATS && chains_text_of(ended->chains, statement))
			return true;
	}
	return false;
}

/* A try that failed spent the rest of its time in the first phase that it did not finish. */
static size_t longest_part(const struct nginx_ended *ended)
{
	const struct nginx_decoded *d = ended->decoded;
	uint64_t ns[PARTS] = { [OUTSIDE_TRIES] = ended->event->duration_ns };

	for (const struct nginx_decoded_try *try = d->tries; try < d->tries + d->try_count; try++) {
		uint64_t done_ns = 0;

		for (size_t phase = 0; phase < NGINX_PHASES; phase++) {
			uint64_t end_ns =
				try->ns[try->ns[phase] == NGINX_NOT_REACHED ? NGINX_RESPONSE : phase];

			if (end_ns != NGINX_NOT_REACHED && end_ns > done_ns) {
				ns[phase] += end_ns - done_ns;
				done_ns = end_ns;
			}
		}
		ns[OUTSIDE_TRIES] -= MIN(done_ns, ns[OUTSIDE_TRIES]);
	}
	return largest(ns, PARTS);
}

const char *nginx_cause(const struct nginx_ended *ended)
{
	static const char *const names[PARTS] = { "connect", "header", "body", "nginx" };
	enum chain_state state = is_linked(ended) ? largest(ended->chain->ns, CHAIN_STATES) : CHAIN_STATES;
	bool repeats = nginx_repeats_a_statement(ended);
	size_t part;

	if (ended->event->duration_ns < SHORTEST_NS)
		return repeats ? "repeats" : NULL;
	/* The tries that were left out may have taken any time. */
	if (!ended->decoded->try_count || ended->event->tries_left_out)
		return NULL;
	part = longest_part(ended);
	/* The backend explains a request only if it had it for most of the time. */
	if (state == CHAIN_STATES || part == NGINX_CONNECT || part == OUTSIDE_TRIES ||
	    chain_ns(ended->chain) < ended->event->duration_ns / 2)
		return names[part];
	return repeats && (state == CHAIN_SQL || state == CHAIN_CPU) ? "repeats"
								     : nginx_backend_state_name(state);
}
