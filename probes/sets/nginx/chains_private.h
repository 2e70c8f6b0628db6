/* What chains.c and chain_end.c share. */
#pragma once

#include "base/table.h"
#include "probes/sets/nginx/tally.h"

/* The questions of a turn for which a statement can still be reported. */
#define OPEN_QUESTIONS 8
#define UNCLAIMED_MAX 256
/* At millisecond resolution a request's start is only this exact. */
#define CHAIN_START_ERROR_NS 5000000

/* What a turn does counts only if an answer follows. Otherwise it may be work after the response. */
enum {
	ANSWERED,
	PENDING,
};

struct question {
	struct table_entry entry;
	struct turn *turn;
	uint64_t token, number, asked_ns, waited_ns;
	uint64_t left_ns; /* when its turn went on with no reply; a later command with its token is another */
	uint32_t socket;
	bool reported, by_client;
	bool before_decoding; /* of any command on its socket, so it may be part of the login */
	uint64_t reported_ns; /* the time that its commands took */
};

struct turn {
	struct table_entry entry;
	uint64_t token, earlier_token;
	struct chain_request *request; /* NULL until nginx's end has been heard of */
	struct turn *next;	       /* of that request */
	uint64_t asked_ns;

	struct moment {
		uint64_t time_ns, cpu_ns, queue_ns;
	} begun, answered, latest; /* `time_ns` is 0 before then */
	struct task_id task;
	bool refused;
	bool broken; /* something of it is missing */

	uint64_t questions, answered_questions;
	struct question *open[OPEN_QUESTIONS];
	struct work_done {
		struct chain_statements statements;
		uint64_t sql_ns;
	} done[PENDING + 1];
};

struct chain_request {
	struct table_entry entry; /* unused once it has ended */
	struct chain_end end;
	uint64_t first_ns;
	struct turn *turns; /* the last first */
	size_t turn_count;
	bool broken;
	struct link_parent names;
};

struct database_socket {
	struct table_entry entry;
	uint64_t unreported; /* questions before it was decoded */
	bool decoded;	     /* one of its commands has been reported */
	bool readable;	     /* so what comes before that is its login */
};

struct backend {
	struct table_entry entry;
	struct task_id task;
	int refusal;
	bool asked; /* by nginx */
};

struct chains {
	struct chains_options options;
	struct table requests, turns, questions, sockets, backends, texts;
	/* Commands that ended before their client's write had returned, or that no turn asked for. */
	struct unclaimed {
		struct link_work work;
		struct chain_statement statement; /* its `count` is 0 for another command */
	} unclaimed[UNCLAIMED_MAX];
};

static inline struct work_done *done_of(const struct question *question)
{
	return &question->turn
			->done[question->number < question->turn->answered_questions ? ANSWERED : PENDING];
}

/* Whether its process has been refused by now. */
static inline bool chains_refuse(const struct chains *chains, const struct turn *turn)
{
	const struct backend *backend = table_find(&chains->backends, TABLE_KEY(turn->task.pid));

	return turn->refused || (turn->begun.time_ns && backend && backend->refusal);
}

/* Whether its command must be still to come, or lost. */
bool question_lacks_report(struct chains *chains, const struct question *question);
/* Adds its time to its turn, and frees it. Accepts NULL. */
void question_close(struct chains *chains, struct question *question);

void chain_request_free(struct chains *chains, struct chain_request *request);
