/* The page of `sonde top` that SQL sets share. */
#include "probes/sql/report.h"

/* clang-format off */
#define SIDE_KEY { "side", .overlaps = true }
#define FAILED { "result", "ok", .negated = true }

#define VIEWS(schema) \
	{ .keys = { { "digest", "statement" }, SIDE_KEY }, \
	  .figures = { { "TIME", FIGURE_TIME, SQL_STATEMENT_DURATION }, \
		       { "RUNS", FIGURE_COUNT, SQL_STATEMENT_DURATION }, \
		       { "ERRORS", FIGURE_FAULTS, SQL_STATEMENT_ERRORS }, \
		       LATENCY_FIGURES(SQL_STATEMENT_DURATION) }, \
	  .overview = true }, \
	{ .keys = { { "operation" }, SIDE_KEY, WHO_KEYS }, \
	  .figures = { { "CMDS", FIGURE_COUNT, SQL_COMMANDS }, \
		       { "ERRORS", FIGURE_FAULTS, SQL_COMMANDS, FAILED }, \
		       LATENCY_FIGURES(SQL_COMMAND_DURATION) }, \
	  .overview = true }, \
	{ .keys = { { "result", "error" }, { "operation" }, SIDE_KEY, WHO_KEYS }, \
	  .figures = { { "ERRORS", FIGURE_FAULTS, SQL_COMMANDS, FAILED } } }, \
	{ .keys = { { "user" }, { schema }, SIDE_KEY }, \
	  .figures = { { "TIME", FIGURE_TIME, SQL_ACCOUNT_SECONDS }, \
		       { "CMDS", FIGURE_COUNT, SQL_ACCOUNT_COMMANDS }, \
		       { "ERRORS", FIGURE_FAULTS, SQL_ACCOUNT_COMMANDS, FAILED } } }, \
	{ .keys = { { "state" }, WHO_KEYS }, .figures = { { "TIME", FIGURE_TIME, SQL_STATEMENT_TIME } } }, \
	{ .keys = { { "result", "login" }, SIDE_KEY, WHO_KEYS }, .figures = { { "LOGINS", FIGURE_COUNT, SQL_LOGINS } } }, \
	{ .keys = { { "digest", "disk I/O of statement" } }, \
	  .figures = { { "READ", FIGURE_BYTES, SQL_STATEMENT_IO, { "op", "read" } }, \
		       { "WRITE", FIGURE_BYTES, SQL_STATEMENT_IO, { "op", "write" } } } }, \
	{ 0 }

const struct top_view sql_views[] = { VIEWS("schema") };
const struct top_view sql_database_views[] = { VIEWS("database") };
/* clang-format on */
