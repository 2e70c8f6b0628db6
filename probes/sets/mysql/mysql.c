/* The mysql set: its settings, loading, finding servers, and sweeping closed connections from the kernel. */
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>

#include "base/clock.h"
#include "probes/activity/join.h"
#include "probes/host/process.h"
#include "probes/sets/mysql/mysql.skel.h"
#include "probes/sets/mysql/set.h"
#include "probes/sockets/calls.h"
#include "probes/sockets/tls.h"
#include "probes/sql/digests.h"
#include "probes/sql/normalise.h"

/* A sweep costs about a microsecond for each connection; this pause holds that to 0.05% of a core. */
#define SWEEP_PAUSE_NS_EACH (2 * NS_PER_MS)

static bool check_library(const char *path, struct buffer *why)
{
	if (path[0] != '/')
		buffer_puts(
			why,
			"a library is named by its full path, such as /usr/lib/x86_64-linux-gnu/libssl.so.3");
	return path[0] == '/';
}

#define AT(member) offsetof(struct mysql_settings, member)

static const struct setting settings_table[] = {
	{ "side", SETTING_CHOICE, AT(side), "server",
	  "Which end of connections to watch: server, client or both.",
	  .choices = (const char *const[]){ "server", "client", "both", NULL } },
	{ "max_statement_bytes", SETTING_SIZE, AT(max_statement_bytes), "4K",
	  "How much of a statement is read; the rest is cut off.", .min = 16, .max = SQL_TEXT_MAX },
	{ "statement_label_bytes", SETTING_SIZE, AT(statement_label_bytes), "256",
	  "How much of a normalised statement /metrics shows; 0 keeps statement text out.",
	  .max = SQL_TEXT_MAX },
	{ "max_digests", SETTING_NUMBER, AT(max_digests), "500",
	  "Statements with series of their own; lighter ones are counted as __overflow__.", .max = 100000 },
	{ "decode_tls", SETTING_BOOL, AT(decode_tls), "yes",
	  "Read TLS connections, with uprobes on OpenSSL. They cost the watched program far more than plain text does." },
	{ "tls_libraries", SETTING_LIST, AT(tls_libraries), "",
	  "Paths of libssl to probe in every process, so that a client's TLS is decoded from its first command.",
	  .check = check_library },
	{ "max_connections", SETTING_NUMBER, AT(max_connections), "5000",
	  "MySQL connections followed at once.", .min = 1, .max = 1000000 },
	{ "max_prepared_statements", SETTING_NUMBER, AT(max_prepared_statements), "16384",
	  "Prepared statements whose text is kept, over all connections.", .max = 4000000 },
	{ "buckets", SETTING_BUCKETS, AT(buckets),
	  "100us, 250us, 500us, 1ms, 2.5ms, 5ms, 10ms, 25ms, 50ms, 100ms, 250ms, 500ms, 1s, 2.5s, 5s, 10s",
	  "Classic buckets of sonde_mysql_command_duration_seconds." },
	{ "statement_buckets", SETTING_BUCKETS, AT(statement_buckets), "none",
	  "Classic buckets of sonde_mysql_statement_duration_seconds; each adds a series for every digest." },
	{ 0 },
};

static const struct setting trace_options[] = {
	{ "raw", SETTING_BOOL, AT(raw), "no",
	  "Show statements with their literals, and the text of errors. Passwords stay hidden." },
	{ 0 },
};

static const struct capability_need capabilities[] = {
	{ CAP_SYS_ADMIN, "to attach the uprobes that decode TLS", .optional = true },
	{ CAP_SYS_PTRACE, "to find the OpenSSL library of other users' processes", .optional = true },
	{ 0 },
};

uint64_t mysql_publish(struct probe *probe, const struct mysql_decoded *decoded, const char *digest)
{
	const struct mysql_command *command = decoded->command;
	uint64_t sequence = mysql_sequence(decoded->connection->id, command->serial);
	struct mysql_state *state = probe->state;
	struct join_statement statement;

	if (!join_active(probe->join) || decoded->connection->side != MYSQL_SERVER ||
	    !mysql_causes_io(command->command))
		return 0;
	statement = (struct join_statement){ .task = *decoded->task };
	memcpy(statement.digest, digest, strlen(digest));
	if (probe->tracing && decoded->statement)
		statement.text = decoder_shape(state->decoder, decoded->statement, &statement.text_size);
	join_publish(probe->join, sequence, &statement);
	return sequence;
}

static void on_process(void *user, const struct task_id *task, enum mysql_side side, bool starts_tls)
{
	const struct probe *probe = user;
	const struct mysql_settings *settings = probe->settings;
	struct mysql_state *state = probe->state;
	enum tls_urgency urgency = side == MYSQL_SERVER ? TLS_NOW : TLS_IF_IT_STAYS;

	if (!settings->decode_tls && starts_tls)
		decoder_give_up_tls(state->decoder, (pid_t)task->pid);
	if (settings->decode_tls && task->pid)
		tls_watch_process(state->tls, (pid_t)task->pid, task->comm,
				  starts_tls ? TLS_IN_USE : urgency);
}

static void on_tls_failure(struct probe *probe, pid_t pid)
{
	struct mysql_state *state = probe->state;

	decoder_give_up_tls(state->decoder, pid);
}

static int make_helpers(struct probe *probe)
{
	const struct mysql_settings *settings = probe->settings;
	struct mysql_state *state = probe->state;
	struct tls_programs programs = {
		.read = state->bpf->progs.tls_read,
		.write = state->bpf->progs.tls_write,
		.read_ex = state->bpf->progs.tls_read_ex,
		.write_ex = state->bpf->progs.tls_write_ex,
		.leave = state->bpf->progs.tls_return,
	};
	struct decoder_options options = {
		.max_connections = settings->max_connections,
		.max_prepared = settings->max_prepared_statements,
		.max_shown = probe->tracing ? SQL_SHAPE_SIZE : settings->statement_label_bytes,
		.raw = probe->tracing && settings->raw,
		.user = probe,
		.on_command = probe->tracing ? mysql_record_command : mysql_count_command,
		.on_start = mysql_record_start,
		.on_connection = mysql_count_connection,
		.on_process = on_process,
	};

	state->decoder = decoder_new(&options);
	state->tls = tls_watcher_new(probe, &programs, on_tls_failure);
	return state->decoder && state->tls ? 0 : probe_fail(probe, -ENOMEM, "out of memory");
}

static int mysql_load(struct probe *probe)
{
	static const unsigned syscalls[] = { SOCKET_SYSCALLS, SYSCALL_UMASK, SYSCALL_LISTEN };
	const struct mysql_settings *settings = probe->settings;
	bool servers = settings->side != SIDE_CLIENT, clients = settings->side != SIDE_SERVER;
	struct mysql_state *state = probe->state;
	bool typed = btf__find_by_name_kind(probe_kernel_btf(probe), "bpf_rdonly_cast", BTF_KIND_FUNC) > 0;
	struct bpf_program *hook;
	struct mysql_bpf *bpf;
	int r;

	bpf = state->bpf = mysql_bpf__open_opts(probe_open_options(probe));
	if (!bpf)
		return probe_fail(probe, errno, "cannot open the BPF object: %s", strerror(errno));
	bpf->rodata->mysql_sides = (servers ? MYSQL_SERVER : 0) | (clients ? MYSQL_CLIENT : 0);
	bpf->rodata->mysql_text_limit = settings->max_statement_bytes;
	bpf->rodata->mysql_wants_messages = probe->tracing && settings->raw;
	bpf_map__set_max_entries(bpf->maps.mysql_connections, settings->max_connections);
	bpf_map__set_max_entries(bpf->maps.tls_sessions, settings->max_connections);
	bpf_map__set_max_entries(bpf->maps.tls_calls, tls_calls_size());
	bpf_program__set_autoload(bpf->progs.mysql_write_begins, clients);

	bpf_program__set_autoload(bpf->progs.mysql_syscall, !typed);
	bpf_program__set_autoload(bpf->progs.mysql_syscall_typed, typed);
	hook = typed ? bpf->progs.mysql_syscall_typed : bpf->progs.mysql_syscall;

	r = probe_load(probe, bpf->skeleton);
	if (r >= 0)
		r = make_helpers(probe);
	if (r >= 0)
		r = probe_hook_syscalls(probe, hook, syscalls, ELEMENTSOF(syscalls));
	if (r >= 0)
		r = probe_attach(probe, bpf->skeleton);
	if (r >= 0)
		bpf->bss->mysql_epoch = 1;
	return r;
}

static void mysql_unload(struct probe *probe)
{
	struct mysql_state *state = probe->state;

	tls_watcher_free(state->tls);
	decoder_free(state->decoder);
	digest_table_free(state->digests);
	mysql_bpf__destroy(state->bpf);
}

struct servers {
	pid_t only;
	size_t count;
	struct {
		pid_t pid;
		char name[COMM_SIZE + 1];
	} found[TLS_PROCESSES_MAX];
};

static int visit_process(pid_t pid, void *context)
{
	struct servers *servers = context;
	char name[COMM_SIZE + 1] = { 0 };

	if ((servers->only && pid != servers->only) || servers->count == ELEMENTSOF(servers->found) ||
	    process_name(pid, name) < 0)
		return 0;
	if (mysql_is_server_name(name)) {
		servers->found[servers->count].pid = pid;
		memcpy(servers->found[servers->count++].name, name, sizeof(name));
	}
	return 0;
}

static void find_servers(struct probe *probe, void *job)
{
	int r = process_scan(probe->scope, visit_process, job);

	if (r < 0)
		probe_log(probe, LOG_WARNING, "cannot look for running servers: %s", strerror(-r));
}

static void servers_found(struct probe *probe, void *job)
{
	struct mysql_state *state = probe->state;
	_cleanup_free_ struct servers *servers = job;

	for (size_t i = 0; i < servers->count; i++)
		tls_watch_process(state->tls, servers->found[i].pid, servers->found[i].name, TLS_NOW);
}

static int look_for_servers(struct probe *probe)
{
	struct servers *servers = calloc(1, sizeof(*servers));
	int r;

	if (!servers)
		return -ENOMEM;
	servers->only = (pid_t)probe->filter.pid;
	r = probe_run_job(probe, find_servers, servers_found, servers);
	if (r < 0)
		free(servers);
	return r;
}

static int start_tls(struct probe *probe)
{
	const struct mysql_settings *settings = probe->settings;
	struct mysql_state *state = probe->state;
	int r = 0;

	for (size_t i = 0; i < settings->tls_libraries.count && r >= 0; i++)
		r = tls_watch_library(state->tls, settings->tls_libraries.items[i]);
	return r < 0 || settings->side == SIDE_CLIENT ? r : look_for_servers(probe);
}

static int mysql_start(struct probe *probe)
{
	const struct mysql_settings *settings = probe->settings;
	int r = settings->decode_tls ? start_tls(probe) : 0;

	if (r < 0)
		return probe_fail(probe, r, "cannot start: %s", strerror(-r));
	return probe->tracing ? 0 : mysql_counts_start(probe);
}

static void mysql_stop(struct probe *probe)
{
	join_listen(probe->join, NULL, NULL);
}

static bool mysql_on_event(struct probe *probe, const void *event, size_t size)
{
	struct mysql_state *state = probe->state;

	return decoder_feed(state->decoder, event, size);
}

/* Has the kernel drop those of these connections whose sockets are closed. Returns how many are open. */
static size_t sweep_batch(const struct mysql_bpf *bpf, const uint64_t keys[static MYSQL_SWEEP_BATCH])
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = keys, .ctx_size_in = MYSQL_SWEEP_BATCH * sizeof(*keys));

	return bpf_prog_test_run_opts(bpf_program__fd(bpf->progs.mysql_sweep), &run) < 0 ? 0 : run.retval;
}

/* Most connections show their end. This finds the rest: a Unix socket's close, for one, has no tracepoint. */
static void sweep(struct probe *probe, void *job _unused_)
{
	const struct mysql_settings *settings = probe->settings;
	struct mysql_state *state = probe->state;
	int table = bpf_map__fd(state->bpf->maps.mysql_connections);
	uint64_t keys[MYSQL_SWEEP_BATCH] = { 0 }, key;
	bool more = bpf_map_get_next_key(table, NULL, &key) == 0;

	state->swept_open = 0;
	/* A walk starts over if its key is deleted. So it stays one key ahead of the sweep, and has a limit.
	 */
	for (size_t i = 0; more; i++) {
		keys[i % MYSQL_SWEEP_BATCH] = key;
		more = i < 2 * settings->max_connections && bpf_map_get_next_key(table, &key, &key) == 0;
		if (more && (i + 1) % MYSQL_SWEEP_BATCH)
			continue;
		state->swept_open += sweep_batch(state->bpf, keys);
		memset(keys, 0, sizeof(keys));
	}
}

static void swept(struct probe *probe, void *job _unused_)
{
	struct mysql_state *state = probe->state;

	state->next_sweep_ns = monotonic_ns() + state->swept_open * SWEEP_PAUSE_NS_EACH;
}

static void mysql_collect(struct probe *probe)
{
	struct mysql_state *state = probe->state;
	struct decoder_usage usage = decoder_usage(state->decoder);

	probe_count_lost(probe, LOSS_MAP_FULL, usage.texts_dropped - state->reported.texts_dropped);
	probe_count_lost(probe, LOSS_UNMATCHED, join_take_unmatched(probe->join));
	if (!probe->tracing)
		mysql_counts_collect(probe, &usage);
	state->reported = usage;
}

static void mysql_tick(struct probe *probe, uint64_t now_ns)
{
	struct mysql_state *state = probe->state;
	uint64_t skipped = probe_skipped(probe);

	if (skipped != state->skipped)
		state->bpf->bss->mysql_epoch++;
	state->skipped = skipped;
	if (now_ns >= state->next_sweep_ns && probe_run_job(probe, sweep, swept, NULL) >= 0)
		state->next_sweep_ns = UINT64_MAX;
	tls_watcher_tick(state->tls);
}

const struct probe_set mysql_set = {
	.name = "mysql",
	.summary = "which MySQL and MariaDB statements are slow or failing",
	.settings = settings_table,
	.trace_options = trace_options,
	.settings_size = sizeof(struct mysql_settings),
	.state_size = sizeof(struct mysql_state),
	.ring_size = "4M",
	.metrics = mysql_metrics,
	.fields = mysql_fields,
	.capabilities = capabilities,
	.timed = true,
	.caseless = true,
	.join_role = JOIN_STATEMENTS,
	.load = mysql_load,
	.unload = mysql_unload,
	.on_event = mysql_on_event,
	.start = mysql_start,
	.stop = mysql_stop,
	.tick = mysql_tick,
	.collect = mysql_collect,
};
