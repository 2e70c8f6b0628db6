#include "probes/sockets/sweep.h"

#include <bpf/bpf.h>

#include "base/clock.h"
#include "probes/sockets/capture_event.h"

/* A sweep costs about a microsecond for each connection; this pause holds that to 0.05% of a core. */
#define PAUSE_NS_EACH (2 * NS_PER_MS)

/* Has the kernel drop those of these connections whose sockets are closed. Returns how many are open. */
static size_t sweep_batch(const struct capture_sweep *sweep, const uint64_t keys[static CAPTURE_SWEEP_BATCH])
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = keys,
		    .ctx_size_in = CAPTURE_SWEEP_BATCH * sizeof(*keys));

	return bpf_prog_test_run_opts(bpf_program__fd(sweep->program), &run) < 0 ? 0 : run.retval;
}

static void work(struct probe *probe _unused_, void *job)
{
	struct capture_sweep *sweep = job;
	int table = bpf_map__fd(sweep->table);
	uint64_t keys[CAPTURE_SWEEP_BATCH] = { 0 }, key;
	bool more = bpf_map_get_next_key(table, NULL, &key) == 0;

	sweep->open = 0;
	/* A walk starts over if its key is deleted. So it stays one key ahead, and has a limit. */
	for (size_t i = 0; more; i++) {
		keys[i % CAPTURE_SWEEP_BATCH] = key;
		more = i < 2 * bpf_map__max_entries(sweep->table) &&
		       bpf_map_get_next_key(table, &key, &key) == 0;
		if (more && (i + 1) % CAPTURE_SWEEP_BATCH)
			continue;
		sweep->open += sweep_batch(sweep, keys);
		memset(keys, 0, sizeof(keys));
	}
}

static void done(struct probe *probe _unused_, void *job)
{
	struct capture_sweep *sweep = job;

	sweep->due_ns = monotonic_ns() + sweep->open * PAUSE_NS_EACH;
}

/* On an idle host, waking a helper thread would cost more than this. */
static bool is_empty(const struct capture_sweep *sweep)
{
	uint64_t key;

	return !sweep->open && bpf_map_get_next_key(bpf_map__fd(sweep->table), NULL, &key) < 0;
}

void capture_sweep(struct probe *probe, struct capture_sweep *sweep, uint64_t now_ns)
{
	if (now_ns >= sweep->due_ns && !is_empty(sweep) && probe_run_job(probe, work, done, sweep) == 0)
		sweep->due_ns = UINT64_MAX;
}
