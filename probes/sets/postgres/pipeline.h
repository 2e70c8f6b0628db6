/*
 * Pairs the requests of one connection with its replies, and reports each command. A server answers in order,
 * so requests wait in a queue. Each knows its statement from when it arrives.
 */
#pragma once

#include "probes/sets/postgres/events.h"
#include "probes/sql/prepared.h"
#include "probes/sql/report.h"

/* Requests that await their replies: on one connection, and the memory of all. */
#define PIPELINE_REQUESTS_MAX 65536
#define PIPELINE_BYTES_MAX (16U << 20)

/* What all connections share. */
struct pipeline_pool {
	struct sql_report *report;
	size_t text_limit;
	struct prepared_cache *named;	/* statements */
	struct prepared_cache *passing; /* unnamed statements, and portals */
	size_t bytes;
	uint64_t reported;
	uint64_t lost[LOSS_REASONS];
	struct sql_reader reader;
};

/* An entry of a transcript: see events.h. */
struct pipeline_entry {
	uint8_t type;
	uint32_t number;
	const char *bytes;
	size_t size;
	uint64_t start_ns;
};

/* The call that entries came in. */
struct pipeline_call {
	uint64_t time_ns;
	const struct task_id *task;
	uint64_t activity; /* that it ended, until a command has taken it; or 0 */
	struct activity_time time;
};

/* It starts as zeros, but for `pool`. */
struct pipeline {
	struct pipeline_pool *pool;
	struct sql_session session;
	uint64_t token; /* of the requests that are arriving */
	struct request *requests;
	size_t count;
	struct prepared_list named, unnamed, portals;
	uint64_t batch_ns; /* when the Parse or Bind of the next Execute began, or 0 */
	uint64_t stray_ns; /* when a reply last came that no request awaited */
	bool skipping;	   /* after an error, the server ignores all up to a Sync */
	bool copying;	   /* it reads a COPY's data, and ignores Sync */
	bool shares;	   /* more than one statement has had a part in the server's activity */
	bool adrift;	   /* replies may be to requests that were lost */
	enum loss_reason reason;

	/* The reply to the oldest request, so far. */
	struct pipeline_outcome {
		uint64_t rows, end_ns;
		bool done;		    /* it only awaits the server's word on the transaction */
		bool began, ended, renewed; /* a transaction, as its tags say */
		char state[SQL_STATE_SIZE];
		char *message;
	} outcome;
};

void pipeline_take_request(struct pipeline *pipeline, const struct pipeline_entry *entry,
			   struct pipeline_call *call);
void pipeline_take_reply(struct pipeline *pipeline, const struct pipeline_entry *entry,
			 struct pipeline_call *call);

/* The server has begun an activity. */
void pipeline_begin(struct pipeline *pipeline, uint64_t activity);

/* Drops and counts all that waits, and what comes until the server is next ready. */
void pipeline_lose(struct pipeline *pipeline, enum loss_reason reason);
void pipeline_forget_statements(struct pipeline *pipeline);

/* The connection has ended, at `end_ns` unless that is 0. */
void pipeline_abandon(struct pipeline *pipeline, uint64_t end_ns, struct pipeline_call *call);

/* Adds its command in progress, if any, to the report's listing. */
void pipeline_list(struct pipeline *pipeline);

/* Frees all that it holds. */
void pipeline_clear(struct pipeline *pipeline);

/* The SQLSTATE in an error's entry, or "XX000" if it has no valid one. */
void pipeline_error_state(const struct pipeline_entry *entry, char state[static SQL_STATE_SIZE]);
