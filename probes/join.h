/*
 * Where a set that sees statements meets the set that sees disk I/O. Neither knows the other.
 *
 * In the kernel, the first leaves a sequence number in the running thread's context
 * (probes/bpf/context.bpf.h) and the second copies it into the I/O's origin. Here the number is turned into
 * a statement, and the statement's bytes are added up. Events of all sets arrive in time order.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "probes/event.h"

#define JOIN_DIGEST_SIZE 33

struct join_statement {
	struct task_id task;
	char digest[JOIN_DIGEST_SIZE];
	const char *text; /* normalised; needed only when tracing, and NULL if unknown */
	size_t text_size;
};

/* Told of each I/O once its statement is known, be that before or after the statement ends. */
typedef void join_listener(void *user, const struct join_statement *statement, const char *op,
			   uint64_t bytes);

struct join *join_new(void);
void join_free(struct join *join);

/* Whether a set of each role is running: the same answer as context_wanted() gives in the kernel. */
bool join_active(const struct join *join);
void join_set_active(struct join *join, bool active);

/* ---- The side that sees statements ---- */

/* NULL stops listening. */
void join_listen(struct join *join, join_listener *listener, void *user);

/*
 * Says which statement has this number; it is copied. When tracing, say it as soon as the request is
 * known, so that the records of its I/O can name it. Otherwise any time before join_finish() will do.
 */
void join_publish(struct join *join, uint64_t sequence, const struct join_statement *statement);

/* The statement has ended. Returns the bytes of I/O that it has caused so far. */
uint64_t join_finish(struct join *join, uint64_t sequence);

/* ---- The side that sees I/O ---- */

/* I/O on the physical layer. `op` is static text: "read" or "write". */
void join_add_io(struct join *join, uint64_t sequence, const char *op, uint64_t bytes);

/* NULL if it is not known. Valid until the next call of a join function. */
const struct join_statement *join_find(struct join *join, uint64_t sequence);
