/* How a session moves on: into and out of transactions, and from one wait to the next. */
#include "base/cleanup.h"
#include "probes/sql/report_private.h"

/* Connections that have ended with locks held, and whose rollback may yet wake somebody. */
#define DEPARTED_MAX 256

struct departed {
	struct table_entry entry;
	uint64_t end_ns;
	struct sql_waker *waker;
};

static void end_transaction(struct sql_report *report, struct sql_session *session, uint64_t end_ns)
{
	if (session->state == SESSION_INSIDE && sql_lists(report, session)) {
		struct series *series = NULL;

		if (report->probe->counting && !session->transaction.older) {
			series = probe_series(report->probe, SQL_TRANSACTION_DURATION, &session->task, NULL);
			series_observe(series, end_ns - session->transaction.start_ns);
		}
		if (probe_wants_record(report->probe, false, end_ns - session->transaction.start_ns))
			sql_offer_transaction(report->probe, session, end_ns, series);
	}
	if (session->transaction.start_ns)
		transaction_clear(&session->transaction);
	session->state = SESSION_OUTSIDE;
}

static void add_statement(struct sql_session *session, const struct sql_command *command)
{
	if (!session->transaction.start_ns)
		session->transaction.start_ns = command->start_ns;
	if (command->runs)
		transaction_add(&session->transaction,
				transaction_copy_text(command->shape.text, command->shape.size));
}

void sql_follow_transaction(struct sql_report *report, const struct sql_command *command)
{
	enum sql_operation operation =
		command->runs && command->statement ? command->statement->operation : SQL_OP_OTHER;
	struct sql_session *session = command->session;

	session->idle_since_ns = command->end_ns;
	if (!command->failed &&
	    (operation == SQL_OP_LOCK || operation == SQL_OP_UNLOCK || operation == SQL_OP_BEGIN)) {
		session->locks_tables = operation == SQL_OP_LOCK;
		free(TAKE_PTR(session->lock_text));
		if (session->locks_tables && sql_is_detailed(report))
			session->lock_text = transaction_copy_text(command->shape.text, command->shape.size);
	}
	switch (command->leaves) {
	case SQL_LEAVES_UNSAID:
		if (session->state == SESSION_OUTSIDE && session->implicit_begin && command->runs)
			session->state = SESSION_PERHAPS;
		if (session->state == SESSION_INSIDE || session->state == SESSION_PERHAPS)
			add_statement(session, command);
		break;
	case SQL_LEAVES_OUTSIDE:
		if (session->state == SESSION_INSIDE)
			add_statement(session, command);
		end_transaction(report, session, command->end_ns);
		break;
	case SQL_LEAVES_IN_ANOTHER:
		end_transaction(report, session, command->start_ns);
		/* fall through */
	case SQL_LEAVES_INSIDE:
		session->transaction.older |= session->state == SESSION_UNKNOWN;
		session->state = SESSION_INSIDE;
		add_statement(session, command);
		break;
	}
}

static void free_departed(void *user _unused_, void *entry, enum table_exit why _unused_)
{
	sql_waker_free(((struct departed *)entry)->waker);
}

void sql_progress_start(struct sql_report *report)
{
	report->departed = (struct table){ .max_entries = DEPARTED_MAX, .on_exit = free_departed };
}

static bool may_hold_locks(const struct sql_session *session)
{
	return session->running || session->locks_tables || session->state == SESSION_INSIDE ||
	       session->state == SESSION_PERHAPS;
}

void sql_report_end(struct sql_report *report, struct sql_session *session, uint32_t key, uint64_t end_ns)
{
	struct departed *departed =
		sql_is_detailed(report) && may_hold_locks(session)
			? table_add(&report->departed, TABLE_KEY(key), sizeof(*departed), 0)
			: NULL;

	if (departed) {
		departed->end_ns = end_ns;
		departed->waker = sql_waker_of(session);
	}
	end_transaction(report, session, MAX(end_ns, session->idle_since_ns));
}

void sql_report_wake(struct sql_report *report, struct sql_session *session, const struct sql_wake *wake)
{
	const struct departed *departed =
		wake->waker ? NULL : table_find(&report->departed, TABLE_KEY(wake->key));
	struct sql_waker *waker;

	/* KILL wakes its victim from any wait, and holds nothing. */
	if (wake->waker ? wake->waker == session || wake->waker->kills || !may_hold_locks(wake->waker)
			: !departed || !departed->waker || departed->end_ns + wake->waited_ns < wake->time_ns)
		return;
	session->waits.ns[WAIT_LOCK] += wake->waited_ns;
	if (session->woken_by && session->woken_by->waited_ns >= wake->waited_ns)
		return;
	waker = wake->waker ? sql_waker_of(wake->waker) : sql_waker_copy(departed->waker);
	if (waker)
		waker->waited_ns = wake->waited_ns;
	sql_waker_free(session->woken_by);
	session->woken_by = waker;
}
