/* The set's metrics. */
#include <errno.h>
#include <sys/socket.h>

#include "exporters/series_hash.h"
#include "probes/activity/join.h"
#include "probes/sets/mysql/set.h"
#include "probes/sql/digests.h"
#include "probes/sql/normalise.h"

enum {
	COMMANDS,
	COMMAND_DURATION,
	STATEMENT_DURATION,
	STATEMENT_INFO,
	STATEMENT_IO,
	CONNECTIONS,
	OPEN_CONNECTIONS,
	PREPARED,
	PREPARED_EVICTIONS,
};

const struct metric_spec mysql_metrics[] = {
	[COMMANDS] = { "sonde_mysql_commands_total",
		       METRIC_COUNTER,
		       "MySQL commands, by result: ok or the error number.",
		       { WHO_LABELS, LABEL("side"), LABEL("command"), LABEL("operation"), LABEL("result") } },
	[COMMAND_DURATION] = { "sonde_mysql_command_duration_seconds",
			       METRIC_HISTOGRAM,
			       "Time from a MySQL command's first byte to the last packet of its reply.",
			       { WHO_LABELS, LABEL("side"), LABEL("command"), LABEL("operation") } },
	[STATEMENT_DURATION] = { "sonde_mysql_statement_duration_seconds",
				 METRIC_HISTOGRAM,
				 "Duration of MySQL queries and executions, by the digest of the statement.",
				 { WHO_LABELS, LABEL("side"), UNBOUNDED_LABEL("digest") } },
	[STATEMENT_INFO] = { "sonde_mysql_statement_info",
			     METRIC_GAUGE,
			     "The normalised statement that a digest stands for.",
			     { UNBOUNDED_LABEL("digest"), UNBOUNDED_LABEL("statement") },
			     .pinned = true },
	[STATEMENT_IO] = { "sonde_mysql_statement_io_bytes_total",
			   METRIC_COUNTER,
			   "Bytes of physical disk I/O that server threads caused while they ran a statement.",
			   { WHO_LABELS, UNBOUNDED_LABEL("digest"), LABEL("op") } },
	[CONNECTIONS] = { "sonde_mysql_connections_total",
			  METRIC_COUNTER,
			  "MySQL connections seen, and whether their commands could be decoded.",
			  { WHO_LABELS, LABEL("side"), LABEL("transport"), LABEL("decoded") } },
	[OPEN_CONNECTIONS] = { "sonde_mysql_followed_connections", METRIC_GAUGE,
			       "MySQL connections that sonde follows now.", .pinned = true },
	[PREPARED] = { "sonde_mysql_prepared_statements", METRIC_GAUGE,
		       "Prepared statements whose text sonde holds now.", .pinned = true },
	[PREPARED_EVICTIONS] = { "sonde_mysql_prepared_evictions_total", METRIC_COUNTER,
				 "Prepared statements that sonde forgot for want of room.", .pinned = true },
	{ 0 },
};

static void describe_digest(struct probe *probe, const char *digest, const char *text, size_t length)
{
	const struct mysql_settings *settings = probe->settings;
	_cleanup_buffer_ struct buffer label = { 0 };

	if (settings->statement_label_bytes)
		buffer_append(&label, text, length);
	series_set(metric_series(probe->metrics[STATEMENT_INFO],
				 (const char *[]){ digest, buffer_string(&label) }),
		   1);
}

static void count_io(void *probe, const struct join_statement *statement, const char *op, uint64_t bytes)
{
	series_add(probe_series(probe, STATEMENT_IO, &statement->task,
				(const char *[]){ statement->digest, op }),
		   bytes);
}

int mysql_counts_start(struct probe *probe)
{
	static const char *const catch_alls[] = { DIGEST_UNKNOWN, METRIC_OVERFLOW };
	const struct mysql_settings *settings = probe->settings;
	struct mysql_state *state = probe->state;

	state->digests = digest_table_new(settings->max_digests);
	if (!state->digests)
		return probe_fail(probe, -ENOMEM, "no memory for the table of digests; lower max_digests");
	metric_set_buckets(probe->metrics[COMMAND_DURATION], &settings->buckets);
	metric_set_buckets(probe->metrics[STATEMENT_DURATION], &settings->statement_buckets);
	metric_set_limit(probe->metrics[STATEMENT_INFO], settings->max_digests + ELEMENTSOF(catch_alls));
	for (size_t i = 0; i < ELEMENTSOF(catch_alls); i++)
		describe_digest(probe, catch_alls[i], catch_alls[i], strlen(catch_alls[i]));
	join_listen(probe->join, count_io, probe);
	return 0;
}

void mysql_counts_collect(struct probe *probe, const struct decoder_usage *usage)
{
	const struct mysql_state *state = probe->state;

	series_set(metric_series(probe->metrics[OPEN_CONNECTIONS], NULL), usage->connections);
	series_set(metric_series(probe->metrics[PREPARED], NULL), usage->prepared);
	series_add(metric_series(probe->metrics[PREPARED_EVICTIONS], NULL),
		   usage->prepared_evictions - state->reported.prepared_evictions);
}

static void drop_digest(struct probe *probe, uint64_t digest)
{
	char label[SQL_DIGEST_SIZE];

	sql_digest_format(digest, label);
	metric_drop(probe->metrics[STATEMENT_DURATION], "digest", label);
	metric_drop(probe->metrics[STATEMENT_INFO], "digest", label);
	metric_drop(probe->metrics[STATEMENT_IO], "digest", label);
}

/* Weighs this run of the statement, and returns the label that it is counted under. */
static const char *digest_label(struct probe *probe, const struct mysql_decoded *decoded,
				uint64_t duration_ns, char label[static SQL_DIGEST_SIZE])
{
	const struct sql_statement *statement = decoded->statement;
	struct mysql_state *state = probe->state;
	enum digest_verdict verdict;
	uint64_t evicted;

	if (!statement)
		return DIGEST_UNKNOWN;
	verdict = digest_table_note(state->digests, statement->digest, duration_ns, decoded->command->end_ns,
				    &evicted);
	if (verdict == DIGEST_OVERFLOW)
		return METRIC_OVERFLOW;
	if (verdict == DIGEST_REPLACED)
		drop_digest(probe, evicted);
	sql_digest_format(statement->digest, label);
	if (verdict != DIGEST_MEMBER)
		describe_digest(probe, label, statement->text, statement->length);
	return label;
}

static enum sql_operation operation_of(const struct mysql_decoded *decoded)
{
	return decoded->statement ? decoded->statement->operation : SQL_OP_OTHER;
}

/* `digest` is given for the family that has that label. */
static struct series *look_up(struct probe *probe, size_t metric, const struct mysql_decoded *decoded,
			      const char *digest)
{
	const struct mysql_command *command = decoded->command;
	char number[UINT_TEXT_SIZE];
	const char *labels[] = {
		mysql_side_name(decoded->connection->side),
		digest ?: mysql_command_name(command->command),
		sql_operation_name(operation_of(decoded)),
		command->error_code ? uint_text(number, command->error_code) : "ok",
	};

	return probe_series(probe, metric, decoded->task, labels);
}

/* `key` is a hash of the numbers behind the labels, which is much cheaper than one of their text. */
static inline struct series *series_of(struct probe *probe, size_t metric, struct series_hash key,
				       const struct mysql_decoded *decoded, const char *digest)
{
	return metric_recall(probe->metrics[metric], key)
		       ?: metric_remember(probe->metrics[metric], key,
					  look_up(probe, metric, decoded, digest));
}

static inline struct series_hash key_of(const struct mysql_decoded *decoded, uint64_t first, uint64_t second)
{
	const uint64_t words[] = { decoded->task->cgroup_id,
				   (uint64_t)decoded->task->pid << 8 | decoded->connection->side, first,
				   second };

	return series_hash_of(words, sizeof(words));
}

void mysql_count_command(void *user, const struct mysql_decoded *decoded)
{
	const struct mysql_command *command = decoded->command;
	uint64_t duration_ns = command->end_ns - command->start_ns, sequence;
	struct series_hash key =
		key_of(decoded, command->command << 16 | command->error_code, operation_of(decoded));
	char text[SQL_DIGEST_SIZE];
	struct probe *probe = user;
	const char *digest;

	series_add(series_of(probe, COMMANDS, key, decoded, NULL), 1);
	series_observe(series_of(probe, COMMAND_DURATION, key, decoded, NULL), duration_ns);
	if (!mysql_causes_io(command->command))
		return;
	digest = digest_label(probe, decoded, duration_ns, text);
	if (mysql_runs_statement(command->command)) {
		key = digest == text ? key_of(decoded, 0, decoded->statement->digest)
				     : key_of(decoded, 1, !decoded->statement);
		series_observe(series_of(probe, STATEMENT_DURATION, key, decoded, digest), duration_ns);
	}
	sequence = mysql_publish(probe, decoded, digest);
	if (sequence)
		join_finish(probe->join, sequence);
}

void mysql_count_connection(void *user, const struct mysql_connection *connection, bool decoded)
{
	const char *plain = connection->peer.family == AF_UNIX ? "unix" : "tcp";
	const char *labels[] = {
		mysql_side_name(connection->side),
		connection->encrypted ? "tls" : plain,
		decoded ? "yes" : "no",
	};
	struct probe *probe = user;

	if (!probe->tracing)
		series_add(probe_series(probe, CONNECTIONS, &connection->task, labels), 1);
}
