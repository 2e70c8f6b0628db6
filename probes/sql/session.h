/* What is known of one end of a connection: who it is, its transaction, and what its statement waits for. */
#pragma once

#include "probes/activity/waits.h"
#include "probes/sql/transaction.h"

/* The connection that ended a wait, as it was then. */
struct sql_waker {
	uint64_t waited_ns;
	uint32_t connection;
	struct socket_peer peer;
	char *user;
	struct sql_transaction transaction;
};

/* It starts as zeros. */
struct sql_session {
	/* The protocol's to set. */
	struct task_id task; /* that first showed what it speaks */
	struct socket_peer peer;
	bool client;
	uint32_t socket; /* see sql_report_socket() */
	bool decoded;
	uint32_t connection; /* the server's id for it; 0 if unknown */

	/* NULL if unknown. The schema is "" if there is none. */
	char *user, *schema;
	uint64_t account; /* a hash of those */

	enum {
		SESSION_UNKNOWN, /* whether it is in a transaction */
		SESSION_OUTSIDE,
		SESSION_PERHAPS, /* a statement has failed that would have begun one */
		SESSION_INSIDE,
	} state;
	bool implicit_begin; /* any statement begins one */
	bool locks_tables;
	char *lock_text; /* the statement that did so, with detailed waits */
	bool failed;	 /* its transaction can only be rolled back */
	struct sql_transaction transaction;
	uint64_t idle_since_ns;
	uint64_t listed; /* the last listing that found it running */

	/* Of the statement that runs now. */
	uint64_t activity;
	struct waits waits;
	struct sql_waker *woken_by; /* for its longest wait */
	/* Only with detailed waits. */
	bool running, kills;
	char *text;
};

void sql_session_set_user(struct sql_session *session, const char *user);
void sql_session_set_schema(struct sql_session *session, const char *schema);

/* Commands have passed unseen, so its transaction may have ended. */
void sql_session_lose_track(struct sql_session *session);

/* Forgets the last statement's waits, unless they are this activity's. */
void sql_session_enter(struct sql_session *session, uint64_t activity);

/* Frees all that it holds. */
void sql_session_clear(struct sql_session *session);

/* ---- Wakers ---- */

/* NULL if memory has run out. */
struct sql_waker *sql_waker_of(const struct sql_session *session);
struct sql_waker *sql_waker_copy(const struct sql_waker *waker);
void sql_waker_free(struct sql_waker *waker);
