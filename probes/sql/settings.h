/* The settings that every SQL set has. */
#pragma once

#include "probes/probe_set.h"

enum sql_side {
	SQL_SIDE_SERVER,
	SQL_SIDE_CLIENT,
	SQL_SIDE_BOTH,
};

enum sql_waits {
	SQL_WAITS_BASIC,
	SQL_WAITS_DETAILED,
};

struct sql_settings {
	int side;
	int waits;
	uint64_t max_statement_bytes;
	uint64_t statement_label_bytes;
	uint64_t max_digests;
	uint64_t max_connections;
	uint64_t max_prepared_statements;
	bool decode_tls;
	struct string_list tls_libraries;
	struct buckets buckets;
	struct buckets statement_buckets;
	bool raw;
};

/* For the set's members of the same names. */
extern const struct setting sql_settings_table[], sql_trace_options[];
extern const struct capability_need sql_capabilities[];

/* The bytes of a statement's text that anyone will look at. */
size_t sql_max_shown(const struct probe *probe);

/* Those that are to have probes. */
const struct string_list *sql_tls_libraries(const struct sql_settings *settings);
