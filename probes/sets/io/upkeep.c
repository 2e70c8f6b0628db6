#include "probes/sets/io/upkeep.h"

#include "base/clock.h"
#include "probes/sets/io/review.h"

#include "probes/sets/io/io.skel.h"

#define WARN_EVERY_NS (600 * NS_PER_S)
/* So few entries are not worth a review of their own. */
#define FEW_ENTRIES 1024

/* The pause after a review: at least so long, and so many times the CPU that it took. */
static const struct pace {
	uint64_t least_ns, times;
} pressed = { NS_PER_S, 10 }, usual = { 5 * NS_PER_S, 200 }, idle = { 300 * NS_PER_S, 1000 };

static int64_t all_entries(const struct io_upkeep *upkeep)
{
	int64_t entries = 0;

	for (size_t i = 0; i < IO_GROWING_TABLES; i++)
		entries += __atomic_load_n(&upkeep->bpf->bss->overflows[i].entries, __ATOMIC_RELAXED);
	return entries;
}

static void work(struct probe *probe _unused_, void *job)
{
	struct io_upkeep *upkeep = job;
	uint64_t before_ns;

	io_tables_grow(&upkeep->tables);
	if (!upkeep->reviewing)
		return;
	before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	io_review_run(&upkeep->tables, upkeep->bpf);
	upkeep->review_cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
	upkeep->reviewed_ns = monotonic_ns();
	upkeep->entries_left = all_entries(upkeep);
}

static void done(struct probe *probe, void *job)
{
	struct io_upkeep *upkeep = job;

	upkeep->busy = false;
	if (upkeep->asked_again)
		io_upkeep_make_room(upkeep, probe);
}

static void start_job(struct io_upkeep *upkeep, struct probe *probe, bool reviewing)
{
	upkeep->reviewing = reviewing;
	upkeep->busy = probe_run_job(probe, work, done, upkeep) == 0;
}

void io_upkeep_make_room(struct io_upkeep *upkeep, struct probe *probe)
{
	upkeep->asked_again = upkeep->busy;
	if (!upkeep->busy)
		start_job(upkeep, probe, false);
}

static const struct pace *choose_pace(const struct io_upkeep *upkeep)
{
	int64_t entries = all_entries(upkeep);

	if (io_tables_are_short(&upkeep->tables) || entries > 2 * upkeep->entries_left + 8 * FEW_ENTRIES)
		return &pressed;
	return entries > FEW_ENTRIES || upkeep->tables.spent ? &usual : &idle;
}

void io_upkeep_tick(struct io_upkeep *upkeep, struct probe *probe, uint64_t now_ns)
{
	const struct pace *pace;

	__atomic_store_n(&upkeep->bpf->bss->clock_s, now_ns / NS_PER_S, __ATOMIC_RELAXED);
	io_upkeep_warn(upkeep, probe, now_ns);
	if (upkeep->busy)
		return;
	if (!upkeep->reviewed_ns)
		upkeep->reviewed_ns = now_ns;
	pace = choose_pace(upkeep);
	if (now_ns >= upkeep->reviewed_ns + MAX(pace->least_ns, pace->times * upkeep->review_cpu_ns))
		start_job(upkeep, probe, true);
	else if (io_tables_are_short(&upkeep->tables))
		start_job(upkeep, probe, false);
}

void io_upkeep_warn(struct io_upkeep *upkeep, struct probe *probe, uint64_t now_ns)
{
	for (size_t i = 0; i < IO_TABLES; i++) {
		uint64_t losses = __atomic_load_n(&upkeep->bpf->bss->table_losses[i], __ATOMIC_RELAXED);

		if (losses == upkeep->warned[i].losses ||
		    (upkeep->warned[i].time_ns && now_ns < upkeep->warned[i].time_ns + WARN_EVERY_NS))
			continue;
		probe_log(probe, LOG_WARNING, "some I/O has no origin: %s", io_table_remedy(i));
		upkeep->warned[i].losses = losses;
		upkeep->warned[i].time_ns = now_ns;
	}
}
