/* The metrics that SQL sets share. */
#include <errno.h>
#include <sys/socket.h>

#include "exporters/series_hash.h"
#include "probes/sql/digests.h"
#include "probes/sql/report_private.h"

static void describe_digest(struct sql_report *report, const char *digest, const char *text, size_t length)
{
	_cleanup_buffer_ struct buffer label = { 0 };

	if (report->settings->statement_label_bytes)
		buffer_append(&label, text, length);
	if (text != digest && label.size > report->settings->statement_label_bytes)
		label.size = sql_abridge(label.data, label.data, label.size,
					 report->settings->statement_label_bytes);
	series_set(metric_series(report->probe->metrics[SQL_STATEMENT_INFO],
				 (const char *[]){ digest, buffer_string(&label) }),
		   1);
}

static void count_io(void *probe, const struct activity *statement, const char *op, uint64_t bytes)
{
	struct series *series = probe_series(probe, SQL_STATEMENT_IO, &statement->task,
					     (const char *[]){ statement->digest.counted, op });

	series_add(series, bytes);
	if (strcmp(statement->digest.counted, METRIC_OVERFLOW) == 0)
		series_note_overflow(series);
}

static void set_up_families(struct sql_report *report)
{
	static const char *const catch_alls[] = { SQL_DIGEST_UNKNOWN, METRIC_OVERFLOW };
	const struct sql_settings *settings = report->settings;
	struct probe *probe = report->probe;

	metric_set_buckets(probe->metrics[SQL_COMMAND_DURATION], &settings->buckets);
	metric_set_buckets(probe->metrics[SQL_STATEMENT_DURATION], &settings->statement_buckets);
	metric_set_limit(probe->metrics[SQL_STATEMENT_INFO], settings->max_digests + ELEMENTSOF(catch_alls));
	for (size_t i = 0; i < ELEMENTSOF(catch_alls); i++)
		describe_digest(report, catch_alls[i], catch_alls[i], strlen(catch_alls[i]));
}

int sql_counts_start(struct sql_report *report)
{
	report->digests = digest_table_new(report->settings->max_digests);
	if (!report->digests)
		return probe_fail(report->probe, -ENOMEM,
				  "no memory for the table of digests; lower max_digests");
	set_up_families(report);
	report->source = (struct activity_source){ count_io, report->probe };
	return 0;
}

static void drop_digest(void *user, uint64_t digest)
{
	struct probe *probe = user;
	char label[SQL_DIGEST_SIZE];

	sql_digest_format(digest, label);
	metric_drop(probe->metrics[SQL_STATEMENT_DURATION], "digest", label);
	metric_drop(probe->metrics[SQL_STATEMENT_INFO], "digest", label);
	metric_drop(probe->metrics[SQL_STATEMENT_IO], "digest", label);
}

int sql_counts_configure(struct sql_report *report, const struct sql_settings *settings)
{
	const struct sql_settings *old = report->settings;

	if (settings->max_digests != old->max_digests &&
	    digest_table_resize(report->digests, settings->max_digests, drop_digest, report->probe) < 0)
		return -ENOMEM;
	/* Only the labels hold the text, so each digest is described again when it next runs. */
	if (settings->statement_label_bytes != old->statement_label_bytes) {
		metric_clear(report->probe->metrics[SQL_STATEMENT_INFO]);
		digest_table_readmit(report->digests);
	}
	report->settings = settings;
	set_up_families(report);
	return 0;
}

/* Weighs this run of the statement, and returns the label that it is counted under. */
static const char *digest_label(struct sql_report *report, const struct sql_command *command,
				char label[static SQL_DIGEST_SIZE])
{
	const struct sql_statement *statement = command->statement;
	enum digest_verdict verdict;
	uint64_t evicted;

	if (!statement)
		return SQL_DIGEST_UNKNOWN;
	verdict = digest_table_note(report->digests, statement->digest, command->end_ns - command->start_ns,
				    command->end_ns, &evicted);
	if (verdict == DIGEST_OVERFLOW)
		return METRIC_OVERFLOW;
	if (verdict == DIGEST_REPLACED)
		drop_digest(report->probe, evicted);
	sql_digest_format(statement->digest, label);
	if (verdict != DIGEST_MEMBER)
		describe_digest(report, label, statement->text, statement->length);
	return label;
}

static enum sql_operation operation_of(const struct sql_command *command)
{
	return command->statement ? command->statement->operation : SQL_OP_OTHER;
}

/* "ok", "abandoned", the error's number, or else its SQL state. */
static const char *result_label(const struct sql_command *command, char text[static UINT_TEXT_SIZE])
{
	if (!command->failed)
		return "ok";
	if (command->abandoned)
		return "abandoned";
	if (command->error_code)
		return uint_text(text, command->error_code);
	*(char *)mempcpy(text, command->sql_state, SQL_STATE_SIZE) = '\0';
	return text;
}

/* A number for each value of that label. */
static uint64_t result_number(const struct sql_command *command)
{
	uint64_t state = 0;

	if (command->abandoned)
		return UINT64_MAX;
	if (!command->failed || command->error_code)
		return command->error_code;
	memcpy(&state, command->sql_state, SQL_STATE_SIZE);
	return (state + 1) << 16;
}

/* `digest` is given for the family that has that label. */
static struct series *look_up(struct probe *probe, size_t metric, const struct sql_command *command,
			      const char *digest)
{
	char result[UINT_TEXT_SIZE];
	const char *labels[] = {
		sql_side_name(command->client),
		digest ?: command->name,
		sql_operation_name(operation_of(command)),
		result_label(command, result),
	};

	return probe_series(probe, metric, command->task, labels);
}

/* `key` is a hash of the numbers behind the labels, which is much cheaper than one of their text. */
static inline struct series *series_of(struct probe *probe, size_t metric, struct series_hash key,
				       const struct sql_command *command, const char *digest)
{
	return metric_recall(probe->metrics[metric], key)
		       ?: metric_remember(probe->metrics[metric], key,
					  look_up(probe, metric, command, digest));
}

static inline struct series_hash key_of(const struct sql_command *command, uint64_t first, uint64_t second)
{
	const uint64_t words[] = { command->task->cgroup_id,
				   (uint64_t)command->task->pid << 8 | command->client, first, second };

	return series_hash_of(words, sizeof(words));
}

const char *sql_count_command(struct sql_report *report, const struct sql_command *command,
			      char text[static SQL_DIGEST_SIZE], struct series *timed[static 2])
{
	struct series_hash key =
		key_of(command, command->code << 16 | operation_of(command), result_number(command));
	uint64_t duration_ns = command->end_ns - command->start_ns;
	struct probe *probe = report->probe;
	struct series *series;
	const char *digest;

	series_add(series_of(probe, SQL_COMMANDS, key, command, NULL), 1);
	timed[0] = command->untimed ? NULL : series_of(probe, SQL_COMMAND_DURATION, key, command, NULL);
	series_observe(timed[0], duration_ns);
	if (!command->works)
		return NULL;
	digest = digest_label(report, command, text);
	if (command->runs && !command->untimed) {
		key = digest == text ? key_of(command, 0, command->statement->digest)
				     : key_of(command, 1, !command->statement);
		series = timed[1] = series_of(probe, SQL_STATEMENT_DURATION, key, command, digest);
		series_observe(series, duration_ns);
		if (digest != text && command->statement)
			series_note_overflow(series);
	}
	return digest;
}

void sql_report_connection(struct sql_report *report, const struct task_id *task,
			   const struct socket_peer *peer, bool client, bool encrypted, bool decoded)
{
	const char *plain = peer->family == AF_UNIX ? "unix" : "tcp";
	const char *labels[] = { sql_side_name(client), encrypted ? "tls" : plain, decoded ? "yes" : "no" };

	if (report->probe->counting)
		series_add(probe_series(report->probe, SQL_CONNECTIONS, task, labels), 1);
}
