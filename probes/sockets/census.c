#include "probes/sockets/census.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "probes/host/map_walk.h"

/* Connections come and go during the walk, so it can meet more than the table holds. */
static size_t room_of(const struct capture_census *census)
{
	return 2 * (size_t)bpf_map__max_entries(census->table);
}

static int compare_numbers(const void *a, const void *b)
{
	return (*(const uint32_t *)a > *(const uint32_t *)b) - (*(const uint32_t *)a < *(const uint32_t *)b);
}

static void take(void *user, const struct map_batch *batch)
{
	struct capture_census *census = user;

	for (size_t i = 0; i < batch->count && census->count < room_of(census); i++)
		memcpy(&census->numbers[census->count++],
		       (const char *)batch->values + i * bpf_map__value_size(census->table),
		       sizeof(uint32_t));
}

static void work(struct probe *probe _unused_, void *job)
{
	struct capture_census *census = job;
	const struct bpf_map *table = census->table;

	census->taken_ns = monotonic_ns();
	census->numbers = calloc(room_of(census), sizeof(uint32_t));
	if (!census->numbers ||
	    map_walk(bpf_map__fd(table), bpf_map__key_size(table), bpf_map__value_size(table), take, census) <
		    0 ||
	    census->count == room_of(census)) {
		capture_census_clear(census);
		census->ends_lost--; /* to try again */
		return;
	}
	qsort(census->numbers, census->count, sizeof(uint32_t), compare_numbers);
}

static void done(struct probe *probe _unused_, void *job)
{
	((struct capture_census *)job)->busy = false;
}

void capture_census_tick(struct probe *probe, struct capture_census *census, uint32_t ends_lost)
{
	if (census->busy || ends_lost == census->ends_lost)
		return;
	capture_census_clear(census);
	census->ends_lost = ends_lost;
	census->busy = true;
	if (probe_run_job(probe, work, done, census) < 0) {
		census->busy = false;
		census->ends_lost--;
	}
}

bool capture_census_lacks(const struct capture_census *census, uint32_t number, uint64_t heard_ns)
{
	return heard_ns < census->taken_ns &&
	       !bsearch(&number, census->numbers, census->count, sizeof(number), compare_numbers);
}

void capture_census_clear(struct capture_census *census)
{
	free(TAKE_PTR(census->numbers));
	census->count = census->taken_ns = 0;
}
