/*
 * sonde-extended is `sonde run` with one more set and one more sink, as docs/architecture.md says to add
 * them. The sink prints each record that failed or took 100 ms, as a line of JSON.
 */
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "daemon/commands.h"
#include "probes/core/sink.h"

static void print(struct sink *sink _unused_, const struct probe_set *set, const struct record *record,
		  const struct cgroup_name *name)
{
	static const struct field common[] = { { "set" }, { "unit" }, { "tid" }, { 0 } };
	_cleanup_buffer_ struct buffer line = { 0 };

	buffer_putc(&line, '{');
	record_put_json(&line, common,
			(struct value[]){ text_value(set->name), text_value(name->unit),
					  record->task ? UINT_VALUE(record->task->tid) : NULL_VALUE });
	record_put_json(&line, set->fields, record->values);
	printf("%s}\n", buffer_string(&line));
	fflush(stdout);
}

int main(int argc, char **argv)
{
	struct sink sink = { .wish = { .failed = true, .slower_ns = 100 * NS_PER_MS }, .take = print };

	signal(SIGPIPE, SIG_IGN);
	return daemon_run(argc - 1, argv + 1, &sink);
}
