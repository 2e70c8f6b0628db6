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
	metric_set_buckets(probe->metrics[SQL_TRANSACTION_DURATION], &settings->buckets);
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
	static const size_t families[] = { SQL_STATEMENT_DURATION, SQL_STATEMENT_INFO,	 SQL_STATEMENT_IO,
					   SQL_STATEMENT_ERRORS,   SQL_STATEMENT_ROWS,	 SQL_STATEMENT_TIME,
					   SQL_STATEMENT_CALLS,	   SQL_STATEMENT_SECONDS };
	struct probe *probe = user;
	char label[SQL_DIGEST_SIZE];

	sql_digest_format(digest, label);
	for (size_t i = 0; i < ELEMENTSOF(families); i++)
		metric_drop(probe->metrics[families[i]], "digest", label);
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
const char *sql_weigh_command(struct sql_report *report, const struct sql_command *command,
			      char text[static SQL_DIGEST_SIZE])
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
	sql_digest_format(statement->digest, text);
	if (verdict != DIGEST_MEMBER)
		describe_digest(report, text, statement->text, statement->length);
	return text;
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

static const char *name_label(const char *name)
{
	return name ?: "unknown";
}

/* `digest` and `state` are given for the families that have those labels. */
static struct series *look_up(struct probe *probe, enum sql_metric metric, const struct sql_command *command,
			      const char *digest, enum wait_state state)
{
	const struct sql_session *session = command->session;
	const char *side = sql_side_name(session->client);
	char text[UINT_TEXT_SIZE];
	const char *result = result_label(command, text);

	if (metric == SQL_STATEMENT_TIME)
		return probe_series(probe, metric, command->task,
				    (const char *[]){ digest, wait_fields[state].name });
	if (digest)
		return probe_series(probe, metric, command->task, (const char *[]){ side, digest });
	if (metric == SQL_ACCOUNT_COMMANDS || metric == SQL_ACCOUNT_SECONDS)
		return probe_series(probe, metric, command->task,
				    (const char *[]){ side, name_label(session->user),
						      name_label(session->schema),
						      command->failed ? "error" : "ok" });
	return probe_series(
		probe, metric, command->task,
		(const char *[]){ side, command->name, sql_operation_name(operation_of(command)), result });
}

/* `key` is a hash of the numbers behind the labels, which is much cheaper than one of their text. */
static inline struct series *series_of(struct probe *probe, enum sql_metric metric, struct series_hash key,
				       const struct sql_command *command, const char *digest,
				       enum wait_state state)
{
	key.low += state;
	return metric_recall(probe->metrics[metric], key)
		       ?: metric_remember(probe->metrics[metric], key,
					  look_up(probe, metric, command, digest, state));
}

static inline struct series_hash key_of(const struct sql_command *command, uint64_t first, uint64_t second)
{
	const uint64_t words[] = { command->task->cgroup_id,
				   (uint64_t)command->task->pid << 8 | command->session->client, first,
				   second };

	return series_hash_of(words, sizeof(words));
}

static struct series_hash key_of_statement(const struct sql_command *command)
{
	return key_of(command, 0, command->statement->digest);
}

/* With thousands of digests, each family's series is far from the CPU's caches. */
static void expect_statement(struct probe *probe, struct series_hash key)
{
	static const enum sql_metric families[] = { SQL_STATEMENT_ROWS, SQL_STATEMENT_CALLS,
						    SQL_STATEMENT_SECONDS, SQL_STATEMENT_DURATION,
						    SQL_STATEMENT_TIME };

	for (size_t i = 0; i < ELEMENTSOF(families); i++)
		metric_expect(probe->metrics[families[i]], key);
}

/* `own` says that the digest is the statement's own, and no catch-all. Returns its histogram. */
static struct series *count_statement(struct probe *probe, const struct sql_command *command,
				      const char *digest, bool own)
{
	struct series_hash key = own ? key_of_statement(command) : key_of(command, 1, !command->statement);
	const struct waits *waits = &command->session->waits;
	char error[UINT_TEXT_SIZE];
	struct series *series;

	series_add(series_of(probe, SQL_STATEMENT_ROWS, key, command, digest, 0), command->rows);
	if (command->failed && !command->abandoned)
		series_add(probe_series(probe, SQL_STATEMENT_ERRORS, command->task,
					(const char *[]){ sql_side_name(command->session->client), digest,
							  result_label(command, error) }),
			   1);
	if (!command->runs || command->untimed)
		return NULL;
	/* The histogram's count and sum again: no one query reads those of a native one on every server. */
	series_add(series_of(probe, SQL_STATEMENT_CALLS, key, command, digest, 0), 1);
	series_add(series_of(probe, SQL_STATEMENT_SECONDS, key, command, digest, 0),
		   command->end_ns - command->start_ns);
	series = series_of(probe, SQL_STATEMENT_DURATION, key, command, digest, 0);
	series_observe(series, command->end_ns - command->start_ns);
	if (!own && command->statement)
		series_note_overflow(series);
	for (enum wait_state state = 0; command->activity && state < WAIT_STATES; state++)
		if (waits->ns[state])
			series_add(series_of(probe, SQL_STATEMENT_TIME, key, command, digest, state),
				   waits->ns[state]);
	return series;
}

const char *sql_count_command(struct sql_report *report, const struct sql_command *command,
			      char text[static SQL_DIGEST_SIZE], struct series *timed[static 2])
{
	struct series_hash key =
		key_of(command, command->code << 16 | operation_of(command), result_number(command));
	uint64_t duration_ns = command->end_ns - command->start_ns;
	struct probe *probe = report->probe;
	const char *digest;

	if (command->statement)
		expect_statement(probe, key_of_statement(command));
	series_add(series_of(probe, SQL_COMMANDS, key, command, NULL, 0), 1);
	timed[0] = command->untimed ? NULL : series_of(probe, SQL_COMMAND_DURATION, key, command, NULL, 0);
	series_observe(timed[0], duration_ns);
	key = key_of(command, command->session->account, command->failed);
	series_add(series_of(probe, SQL_ACCOUNT_COMMANDS, key, command, NULL, 0), 1);
	series_add(series_of(probe, SQL_ACCOUNT_SECONDS, key, command, NULL, 0), duration_ns);
	if (!command->works)
		return NULL;
	digest = sql_weigh_command(report, command, text);
	timed[1] = count_statement(probe, command, digest, digest == text);
	return digest;
}

void sql_report_connection(struct sql_report *report, struct sql_session *session, bool encrypted,
			   bool decoded)
{
	const char *plain = session->peer.family == AF_UNIX ? "unix" : "tcp";
	const char *labels[] = { sql_side_name(session->client), encrypted ? "tls" : plain,
				 decoded ? "yes" : "no" };

	session->decoded = decoded;
	if (encrypted && !decoded && sql_is_only_for_links(report, session))
		sql_link_undecoded(report, session);
	if (!report->probe->counting || sql_is_only_for_links(report, session))
		return;
	series_add(probe_series(report->probe, SQL_CONNECTIONS, &session->task, labels), 1);
	/* So that these read 0, although no scrape may ever find one of its connections open. */
	for (size_t i = SQL_RUNNING; sql_lists(report, session) && i <= SQL_OLDEST_TRANSACTION; i++)
		series_add(probe_series(report->probe, i, &session->task, NULL), 0);
}

void sql_report_login(struct sql_report *report, const struct sql_session *session, const char *result)
{
	if (report->probe->counting && !sql_is_only_for_links(report, session))
		series_add(probe_series(report->probe, SQL_LOGINS, &session->task,
					(const char *[]){ sql_side_name(session->client), result }),
			   1);
}
