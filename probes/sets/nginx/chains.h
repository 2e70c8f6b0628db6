/*
 * Joins requests, the turns that backends take at them, and the statements of those. The events of the two
 * ends of an exchange can come in either order. It touches no kernel state.
 */
#pragma once

#include "probes/activity/links.h"
#include "probes/sets/nginx/turn_events.h"

/* Past these the oldest is forgotten, and its request's link is unknown. */
#define CHAINS_TURNS_MAX 16384
#define CHAINS_SOCKETS_MAX 16384
#define CHAINS_PROCESSES_MAX 8192
#define CHAINS_TEXTS_MAX 4096
#define CHAIN_TURNS_MAX 64 /* of one request */
/* Further digests of one request are counted as __overflow__. */
#define CHAIN_DIGESTS_MAX 256
#define CHAIN_TEXT_MAX 200

enum chain_link {
	CHAIN_LINKED,
	CHAIN_REFUSED,
	CHAIN_UNREAD, /* nobody was seen to read it */
	CHAIN_UNKNOWN,
};

enum chain_state {
	CHAIN_BACKLOG,
	CHAIN_CPU,
	CHAIN_QUEUE,
	CHAIN_SQL,
	CHAIN_SLEEP,
	CHAIN_STATES,
};

struct chain_statement {
	char label[ACTIVITY_LABEL_SIZE], digest[ACTIVITY_LABEL_SIZE];
	uint64_t key;
	uint64_t count, ns, lock_ns;
	uint64_t held_ns; /* its longest wait for a lock, */
	char *holder;	  /* and who ended that; or NULL */
};

struct chain_statements {
	struct chain_statement *items;
	size_t count, room;
};

/* What became of a request at its backends. All but `link` is only for CHAIN_LINKED. */
struct chain {
	enum chain_link link;
	struct task_id task; /* that took the last turn */
	uint64_t ns[CHAIN_STATES];
	struct chain_statements statements;
};

struct chain_end {
	uint32_t pid;
	uint64_t address, start_ns, end_ns;
	bool cut_short; /* nginx did not wait for the whole of the last answer */
};

struct chains_options {
	void *user;
	/* A process that has had a request is new; or is refused, for this reason; or with -1, is forgotten.
	 */
	void (*on_backend)(void *user, const struct task_id *task, int refusal);
	/* The thread's counters now. False if they cannot be read. */
	bool (*read_counters)(const struct task_id *task, uint64_t *cpu_ns, uint64_t *queue_ns);
};

struct chains *chains_new(const struct chains_options *options);
void chains_free(struct chains *chains);

/* nginx has sent a request on. The names are copied. */
void chains_ask(struct chains *chains, const struct nginx_request *event, const struct link_parent *names);
/* Takes any bytes. */
void chains_feed(struct chains *chains, const struct turn_event *event, size_t size);

/* For struct linker. */
const struct link_parent *chains_take_work(struct chains *chains, const struct link_work *work);
void chains_note_database_socket(struct chains *chains, uint32_t socket, bool readable);
bool chains_socket_is_unread(struct chains *chains, uint32_t socket);

/* Takes what is known of a request that has ended, which chain_finish() must be given. May be NULL. */
struct chain_request *chains_take_request(struct chains *chains, const struct chain_end *end);

/* A backend's hooks can run after nginx has had its answer, so some of its events may be still to come. */
enum chain_readiness {
	CHAIN_READY,
	CHAIN_MAY_GO_ON, /* it has answered, and asked more since */
	CHAIN_INCOMPLETE,
};

enum chain_readiness chain_readiness(struct chains *chains, const struct chain_request *request);

/* Frees the request. The caller clears `ret`. */
void chain_finish(struct chains *chains, struct chain_request *request, uint64_t lost_ns, struct chain *ret);
void chain_clear(struct chain *chain);

/* A digest's statement, or NULL. */
const char *chains_text_of(struct chains *chains, const struct chain_statement *statement);

/* Forgets the turns that no request has claimed by `before_ns`. */
void chains_expire(struct chains *chains, uint64_t before_ns);
/* The requests and turns that it holds. */
size_t chains_count(const struct chains *chains);
