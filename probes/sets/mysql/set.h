/* What the files of the mysql set share. mysql.c runs it, counts.c makes metrics and records.c makes records.
 */
#pragma once

#include "probes/probe_set.h"
#include "probes/sets/mysql/decoder.h"

enum side_setting {
	SIDE_SERVER,
	SIDE_CLIENT,
	SIDE_BOTH,
};

struct mysql_settings {
	int side;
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

struct mysql_state {
	struct mysql_bpf *bpf;
	struct decoder *decoder;
	struct digest_table *digests;
	struct tls_watcher *tls;
	struct decoder_usage reported;
	uint64_t skipped;
	uint64_t next_sweep_ns;
	size_t swept_open;
};

#define DIGEST_UNKNOWN "unknown"

extern const struct metric_spec mysql_metrics[];
extern const struct field mysql_fields[];

static inline const char *mysql_side_name(enum mysql_side side)
{
	return side == MYSQL_CLIENT ? "client" : "server";
}

/*
 * Tells the join which statement a server's command ran, so that its disk I/O can be charged. Returns the
 * command's number there, or 0 if it takes no part.
 */
uint64_t mysql_publish(struct probe *probe, const struct mysql_decoded *decoded, const char *digest);

/* The daemon. `probe` is the struct probe. */
int mysql_counts_start(struct probe *probe);
void mysql_counts_collect(struct probe *probe, const struct decoder_usage *usage);
void mysql_count_command(void *probe, const struct mysql_decoded *decoded);
void mysql_count_connection(void *probe, const struct mysql_connection *connection, bool decoded);

/* sonde trace */
void mysql_record_start(void *probe, const struct mysql_decoded *decoded);
void mysql_record_command(void *probe, const struct mysql_decoded *decoded);
