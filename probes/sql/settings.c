#include "probes/sql/settings.h"

#include "probes/sql/normalise.h"

static bool check_library(const char *path, struct buffer *why)
{
	if (path[0] != '/')
		buffer_puts(
			why,
			"a library is named by its full path, such as /usr/lib/x86_64-linux-gnu/libssl.so.3");
	return path[0] == '/';
}

#define AT(member) offsetof(struct sql_settings, member)

const struct setting sql_settings_table[] = {
	{ "side", SETTING_CHOICE, AT(side), "server",
	  "Which end of connections to watch: server, client or both.",
	  .choices = (const char *const[]){ "server", "client", "both", NULL } },
	{ "waits", SETTING_CHOICE, AT(waits), "basic",
	  "How a statement's time is split: basic, or detailed, which names disk, lock and client waits and hooks the scheduler.",
	  .choices = (const char *const[]){ "basic", "detailed", NULL } },
	{ "max_statement_bytes", SETTING_SIZE, AT(max_statement_bytes), "16K",
	  "How much of a statement is read; the rest is cut off.", .min = 16, .max = SQL_TEXT_MAX },
	{ "statement_label_bytes", SETTING_SIZE, AT(statement_label_bytes), "256",
	  "How much of a normalised statement /metrics shows; 0 keeps statement text out.",
	  .max = SQL_TEXT_MAX, .live = true },
	{ "max_digests", SETTING_NUMBER, AT(max_digests), "500",
	  "Statements with series of their own; lighter ones are counted as __overflow__.", .max = 100000,
	  .live = true },
	{ "decode_tls", SETTING_BOOL, AT(decode_tls), "yes",
	  "Read TLS and compressed connections, with uprobes. They cost the watched program more than plain text does.",
	  .live = true },
	{ "tls_libraries", SETTING_LIST, AT(tls_libraries), "",
	  "Paths of libssl to probe in every process, so that a client's TLS is decoded from its first command.",
	  .check = check_library, .live = true },
	{ "max_connections", SETTING_NUMBER, AT(max_connections), "5000", "Connections followed at once.",
	  .min = 1, .max = 1000000 },
	{ "max_prepared_statements", SETTING_NUMBER, AT(max_prepared_statements), "16384",
	  "Prepared statements whose text is kept, over all connections.", .max = 4000000 },
	{ "buckets", SETTING_BUCKETS, AT(buckets),
	  "100us, 250us, 500us, 1ms, 2.5ms, 5ms, 10ms, 25ms, 50ms, 100ms, 250ms, 500ms, 1s, 2.5s, 5s, 10s, 30s, 1m, 2m, 5m, 10m",
	  "Classic buckets of the durations of commands and of transactions.", .live = true },
	{ "statement_buckets", SETTING_BUCKETS, AT(statement_buckets), "none",
	  "Classic buckets of the durations of statements; each adds a series for every digest.",
	  .live = true },
	{ 0 },
};

const struct setting sql_trace_options[] = {
	{ "raw", SETTING_BOOL, AT(raw), "no",
	  "Show statements with their literals, and the text of errors. Passwords stay hidden." },
	{ 0 },
};

const struct capability_need sql_capabilities[] = {
	{ CAP_SYS_ADMIN, "to attach the uprobes that decode TLS", .optional = true },
	{ CAP_SYS_PTRACE, "to find the programs and libraries of other users' processes", .optional = true },
	{ CAP_LEASE, "to take probes off a library before it is overwritten", .optional = true },
	{ 0 },
};

size_t sql_max_shown(const struct probe *probe)
{
	const struct sql_settings *settings = probe->settings;

	return probe->recording ? SQL_SHAPE_SIZE
				: MAX(settings->statement_label_bytes, (uint64_t)KEPT_TEXT_BYTES_MAX);
}

const struct string_list *sql_tls_libraries(const struct sql_settings *settings)
{
	static const struct string_list none;

	return settings->decode_tls ? &settings->tls_libraries : &none;
}
