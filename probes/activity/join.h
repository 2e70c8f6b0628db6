/*
 * Where a set that sees statements meets the set that sees disk I/O. Neither knows the other.
 *
 * In the kernel, the first leaves a sequence number in the running thread's context
 * (probes/activity/context.bpf.h) and the second copies it into the I/O's origin. Here the number is turned
 * into a statement, and the statement's bytes are added up. Events of all sets arrive in time order.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "probes/event.h"

#define JOIN_DIGEST_SIZE 33

/* Past these, the oldest is forgotten, and its I/O names no statement. */
#define JOIN_RECENT_MAX 65536	      /* statements that late I/O can still find */
#define JOIN_STATEMENTS_MAX 4096      /* different digests among them */
#define JOIN_TEXT_BYTES_MAX (4 << 20) /* of their text */
#define JOIN_TALLIES_MAX 4096	      /* running statements that have caused I/O */

struct join_statement {
	struct task_id task; /* only its cgroup and PID are sure to be this execution's */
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

/* The number of I/Os since the last call that were given up on before their statement was known. */
uint64_t join_take_unmatched(struct join *join);

/* ---- The side that sees I/O ---- */

/* I/O on the physical layer. `op` is static text: "read" or "write". */
void join_add_io(struct join *join, uint64_t sequence, const char *op, uint64_t bytes);

/* NULL if it is not known. Valid until the next call of a join function. */
const struct join_statement *join_find(struct join *join, uint64_t sequence);
