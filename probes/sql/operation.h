/* The fixed list of values of the `operation` label. */
#pragma once

/* clang-format off */
#define SQL_OPERATIONS(X) \
	X(OTHER) X(SELECT) X(INSERT) X(UPDATE) X(DELETE) X(REPLACE) X(CALL) X(DO) X(LOAD) X(BEGIN) X(COMMIT) \
	X(ROLLBACK) X(SAVEPOINT) X(XA) X(LOCK) X(UNLOCK) X(SET) X(SHOW) X(USE) X(EXPLAIN) X(CREATE) X(ALTER) \
	X(DROP) X(TRUNCATE) X(RENAME) X(ANALYZE) X(OPTIMIZE) X(GRANT) X(REVOKE) X(PREPARE) X(EXECUTE) \
	X(DEALLOCATE) X(FLUSH) X(KILL) X(COPY) X(MERGE) X(DECLARE) X(FETCH) X(CLOSE) X(LISTEN) X(NOTIFY) \
	X(DISCARD) X(VACUUM) X(REINDEX) X(REFRESH)

enum sql_operation {
#define X(name) SQL_OP_##name,
	SQL_OPERATIONS(X)
#undef X
	SQL_OP_COUNT
};
/* clang-format on */

/* "SELECT", "INSERT" and so on; "OTHER" for SQL_OP_OTHER, which is zero. */
const char *sql_operation_name(enum sql_operation operation);
