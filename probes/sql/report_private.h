/* What the files behind report.h share. */
#pragma once

#include "probes/activity/links.h"
#include "probes/sql/report.h"

static inline const char *sql_side_name(bool client)
{
	return client ? "client" : "server";
}

static inline bool sql_is_detailed(const struct sql_report *report)
{
	return report->settings->waits == SQL_WAITS_DETAILED;
}

/* Transactions and running statements have no `side`, so a connection's two ends must not both count. */
static inline bool sql_lists(const struct sql_report *report, const struct sql_session *session)
{
	return session->client == (report->settings->side == SQL_SIDE_CLIENT);
}

static inline struct value sql_connection_value(uint32_t id)
{
	return id ? UINT_VALUE(id) : NULL_VALUE;
}

/* links.c. `label` is what its digest was counted under, or NULL. Returns what asked for it, or NULL. */
const struct link_parent *sql_link_command(struct sql_report *report, const struct sql_command *command,
					   const char *label);

/* A client that is followed only for links pays for probes once it is clear that its server cannot be read.
 */
void sql_link_undecoded(struct sql_report *report, const struct sql_session *session);

/* progress.c */
void sql_progress_start(struct sql_report *report);
void sql_follow_transaction(struct sql_report *report, const struct sql_command *command);

/* counts.c */
int sql_counts_start(struct sql_report *report);
int sql_counts_configure(struct sql_report *report, const struct sql_settings *settings);
/* Returns the digest that it was counted under, which may be put together in `text`; NULL unless it `works`.
 * `timed` gets the histograms that observed it.
 */
const char *sql_count_command(struct sql_report *report, const struct sql_command *command,
			      char text[static SQL_DIGEST_SIZE], struct series *timed[static 2]);

/* The label for a command that `works`, and is not counted. */
const char *sql_weigh_command(struct sql_report *report, const struct sql_command *command,
			      char text[static SQL_DIGEST_SIZE]);

/* records.c */
/* NULL for a command that has no statement. */
const char *sql_digest_of(const struct sql_command *command, char text[static SQL_DIGEST_SIZE]);
void sql_offer_command(struct sql_report *report, const struct sql_command *command, struct value io_bytes,
		       struct series *const timed[static 2], const struct link_parent *parent);
void sql_offer_transaction(struct probe *probe, const struct sql_session *session, uint64_t end_ns,
			   struct series *series);
/* As one text, in `out`. */
struct value sql_join_statements(struct buffer *out, const struct sql_transaction *transaction);
