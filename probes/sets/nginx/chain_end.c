/* Adds up the turns of a request that has ended. */
#include "base/clock.h"
#include "probes/sets/nginx/chains_private.h"

/* A thread that has been silent for less than this has counters that are recent enough. */
#define SILENCE_NS (10 * NS_PER_MS)

/* nginx went on to another try, or gave up, while it was at work. */
static bool is_cut_short(const struct chain_request *request, const struct turn *turn)
{
	return turn == request->turns ? request->end.cut_short : !turn->answered.time_ns;
}

enum chain_readiness chain_readiness(struct chains *chains, const struct chain_request *request)
{
	const struct turn *turn = request ? request->turns : NULL;

	if (!turn || request->end.cut_short || chains_refuse(chains, turn) || !turn->begun.time_ns)
		return CHAIN_READY;
	if (!turn->answered.time_ns)
		return CHAIN_INCOMPLETE;
	for (size_t i = 0; i < OPEN_QUESTIONS; i++)
		if (turn->open[i] && turn->open[i]->number < turn->answered_questions &&
		    question_lacks_report(chains, turn->open[i]))
			return CHAIN_INCOMPLETE;
	return turn->questions > turn->answered_questions ? CHAIN_MAY_GO_ON : CHAIN_READY;
}

static uint64_t since(uint64_t later, uint64_t earlier)
{
	return later - MIN(earlier, later);
}

/* Takes up to `ns` from what is left of a turn. */
static void spend(struct chain *chain, enum chain_state state, uint64_t ns, uint64_t *left_ns)
{
	ns = MIN(ns, *left_ns);
	chain->ns[state] += ns;
	*left_ns -= ns;
}

/* For a turn that is still going on at `end_ns`. */
static struct moment cut_off(struct chains *chains, struct turn *turn, uint64_t end_ns)
{
	struct question *last = turn->open[(turn->questions - 1) % OPEN_QUESTIONS];
	struct moment end = { end_ns, turn->latest.cpu_ns, turn->latest.queue_ns };

	if (last && !last->reported && !last->waited_ns &&
	    table_find(&chains->sockets, TABLE_KEY(last->socket)))
		turn->done[PENDING].sql_ns += since(end_ns, last->asked_ns);
	else if (since(end_ns, turn->latest.time_ns) > SILENCE_NS)
		chains->options.read_counters(&turn->task, &end.cpu_ns, &end.queue_ns);
	return end;
}

/* Returns whether it is whole. */
static bool add_turn(struct chains *chains, struct turn *turn, bool cut_short, uint64_t end_ns,
		     struct chain *chain)
{
	struct moment end = cut_short ? cut_off(chains, turn, end_ns) : turn->answered;
	uint64_t left_ns = since(end.time_ns, turn->begun.time_ns), sql_ns = 0;
	bool whole = end.time_ns;

	for (size_t i = 0; i < OPEN_QUESTIONS; i++)
		if (turn->open[i] && (cut_short || turn->open[i]->number < turn->answered_questions))
			question_close(chains, turn->open[i]);
	for (size_t i = ANSWERED; i <= (cut_short ? PENDING : ANSWERED); i++) {
		whole &= tally_merge(&chain->statements, &turn->done[i].statements);
		sql_ns += turn->done[i].sql_ns;
	}
	chain->ns[CHAIN_BACKLOG] += since(turn->begun.time_ns, turn->asked_ns);
	spend(chain, CHAIN_QUEUE, since(end.queue_ns, turn->begun.queue_ns), &left_ns);
	spend(chain, CHAIN_CPU, since(end.cpu_ns, turn->begun.cpu_ns), &left_ns);
	spend(chain, CHAIN_SQL, sql_ns, &left_ns);
	spend(chain, CHAIN_SLEEP, left_ns, &left_ns);
	return whole && !turn->broken;
}

static enum chain_link add_turns(struct chains *chains, struct chain_request *request, struct chain *chain)
{
	uint64_t end_ns = request->end.end_ns;
	bool whole = true;

	if (!request->turns->begun.time_ns)
		return CHAIN_UNREAD;
	chain->task = request->turns->task;
	for (struct turn *turn = request->turns; turn; end_ns = turn->asked_ns, turn = turn->next) {
		if (chains_refuse(chains, turn))
			return CHAIN_REFUSED;
		if (turn->begun.time_ns)
			whole &= add_turn(chains, turn, is_cut_short(request, turn), end_ns, chain);
	}
	return whole ? CHAIN_LINKED : CHAIN_UNKNOWN;
}

void chain_finish(struct chains *chains, struct chain_request *request, uint64_t lost_ns, struct chain *ret)
{
	*ret = (struct chain){ CHAIN_UNKNOWN };
	if (!request)
		return;
	/* One that was asked before this request began is another, whose end passed unseen. */
	if (request->turns && !request->broken && lost_ns < MIN(request->first_ns, request->end.start_ns) &&
	    request->first_ns + CHAIN_START_ERROR_NS >= request->end.start_ns)
		ret->link = add_turns(chains, request, ret);
	chain_request_free(chains, request);
}

void chain_clear(struct chain *chain)
{
	tally_clear(&chain->statements);
}
