#include "probes/sql/session.h"

#include <xxhash.h>

#include "base/cleanup.h"

static uint64_t hash_name(const char *name, uint64_t seed)
{
	return XXH3_64bits_withSeed(name, name ? strlen(name) + 1 : 0, seed);
}

static void set_name(struct sql_session *session, char **name, const char *value)
{
	free(*name);
	*name = value ? strdup(value) : NULL;
	session->account = hash_name(session->schema, hash_name(session->user, 0));
}

void sql_session_set_user(struct sql_session *session, const char *user)
{
	set_name(session, &session->user, user);
}

void sql_session_set_schema(struct sql_session *session, const char *schema)
{
	set_name(session, &session->schema, schema);
}

void sql_session_lose_track(struct sql_session *session)
{
	transaction_clear(&session->transaction);
	session->state = SESSION_UNKNOWN;
}

void sql_session_enter(struct sql_session *session, uint64_t activity)
{
	if (activity == session->activity)
		return;
	session->activity = activity;
	session->waits = (struct waits){ 0 };
	session->running = session->kills = false;
	if (session->woken_by || session->text) {
		sql_waker_free(TAKE_PTR(session->woken_by));
		free(TAKE_PTR(session->text));
	}
}

void sql_session_clear(struct sql_session *session)
{
	free(session->user);
	free(session->schema);
	free(session->text);
	free(session->lock_text);
	sql_waker_free(session->woken_by);
	transaction_clear(&session->transaction);
	*session = (struct sql_session){ 0 };
}

struct sql_waker *sql_waker_copy(const struct sql_waker *waker)
{
	struct sql_waker *copy = malloc(sizeof(*copy));

	if (!copy)
		return NULL;
	*copy = *waker;
	copy->user = waker->user ? strdup(waker->user) : NULL;
	transaction_copy(&copy->transaction, &waker->transaction);
	return copy;
}

struct sql_waker *sql_waker_of(const struct sql_session *session)
{
	struct sql_waker *waker = sql_waker_copy(&(struct sql_waker){
		.connection = session->connection,
		.peer = session->peer,
		.user = session->user,
		.transaction = session->transaction,
	});

	/* Table locks need no transaction. They go with UNLOCK TABLES, or with the connection. */
	if (waker && session->lock_text && !waker->transaction.count &&
	    (!session->running || !session->text || strncmp(session->text, "UNLOCK", 6) == 0))
		transaction_add(&waker->transaction, strdup(session->lock_text));
	if (waker && session->running)
		transaction_add(&waker->transaction, session->text ? strdup(session->text) : NULL);
	return waker;
}

void sql_waker_free(struct sql_waker *waker)
{
	if (!waker)
		return;
	transaction_clear(&waker->transaction);
	free(waker->user);
	free(waker);
}
