/* What the two halves of pipeline.h share: requests.c fills the queue, and replies.c empties it. */
#pragma once

#include "probes/sets/postgres/pipeline.h"

struct request {
	struct request *prev, *next;
	uint64_t start_ns, token;
	uint64_t name; /* a hash of that of the statement that it prepares or frees; 0 for the unnamed one */
	uint8_t type;
	bool resumes; /* an Execute of a portal that has run before */
	bool known;   /* its statement is */
	struct sql_statement statement;
	char text[];
};

static inline size_t request_size(const struct request *request)
{
	return sizeof(*request) + request->statement.length;
}

/* Takes it out of the queue, and frees it. */
void request_drop(struct pipeline *pipeline, struct request *request);

/* The server has not done it, so a statement that it would have prepared is not known. */
void request_undo(struct pipeline *pipeline, const struct request *request);

/* All but its outcome. It points into `request`, and is valid until the next statement is read. */
struct sql_command request_as_command(struct pipeline *pipeline, const struct request *request);

/* The first request from `request` on, up to a Sync, that may take the server any time; or NULL. */
const struct request *request_next_heavy(const struct request *request);
