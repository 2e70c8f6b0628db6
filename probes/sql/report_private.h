/* What the files behind report.h share. */
#pragma once

#include "probes/sql/report.h"

static inline const char *sql_side_name(bool client)
{
	return client ? "client" : "server";
}

/* counts.c */
int sql_counts_start(struct sql_report *report);
int sql_counts_configure(struct sql_report *report, const struct sql_settings *settings);
/* Returns the digest that it was counted under, which may be put together in `text`; NULL unless it `works`.
 * `timed` gets the histograms that observed it.
 */
const char *sql_count_command(struct sql_report *report, const struct sql_command *command,
			      char text[static SQL_DIGEST_SIZE], struct series *timed[static 2]);

/* records.c */
/* NULL for a command that has no statement. */
const char *sql_digest_of(const struct sql_command *command, char text[static SQL_DIGEST_SIZE]);
void sql_offer_command(struct probe *probe, const struct sql_command *command, struct value io_bytes,
		       struct series *const timed[static 2]);
