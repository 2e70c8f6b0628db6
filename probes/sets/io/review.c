#include "probes/sets/io/review.h"

#include <bpf/bpf.h>

#include "base/cleanup.h"
#include "probes/host/map_walk.h"

#include "probes/sets/io/io.skel.h"

/* A bit stands for all ids that share it, which at worst keeps an origin for longer than it is needed. */
#define ID_BITS (1U << 22)
/* Longer than any filesystem waits to commit, unless it is told to. */
#define POOL_LIFE_S 1800

_Static_assert(IO_REVIEW_BATCH >= MAP_BATCH_MAX, "the kernel reviews a batch at a time");

struct review {
	struct io_tables *tables;
	struct io_bpf *bpf;
	uint8_t *ids; /* those that some table has */
	bool incomplete;
};

static size_t bit_of(uint32_t id)
{
	return (id >> 2) % ID_BITS;
}

static void see_ids(struct review *review, const __u32 *ids, size_t count)
{
	for (size_t i = 0; i < count; i++)
		review->ids[bit_of(ids[i]) / 8] |= 1U << bit_of(ids[i]) % 8;
}

static bool was_seen(const struct review *review, uint32_t id)
{
	return review->ids[bit_of(id) / 8] & 1U << bit_of(id) % 8;
}

/* Asks about the first `count` keys in bss->review. */
static const __u8 *ask(struct review *review, enum io_table table, size_t count)
{
	struct io_review *question = &review->bpf->bss->review;
	LIBBPF_OPTS(bpf_test_run_opts, run);

	question->table = table;
	question->count = count;
	if (bpf_prog_test_run_opts(bpf_program__fd(review->bpf->progs.io_review), &run) < 0)
		review->incomplete = true;
	io_tables_grow(review->tables);
	return question->needed;
}

static void take_files(void *user, const struct map_batch *batch)
{
	const struct dirty_file *files = batch->values;
	struct review *review = user;
	const __u8 *needed;

	for (size_t i = 0; i < batch->count; i++)
		review->bpf->bss->review.keys[i].mapping = ((const __u64 *)batch->keys)[i];
	needed = ask(review, IO_FILES, batch->count);
	for (size_t i = 0; i < batch->count; i++)
		if (needed[i])
			see_ids(review, (__u32[]){ files[i].first, files[i].last }, 2);
}

static void take_ranges(void *user, const struct map_batch *batch)
{
	const struct dirty_range *ranges = batch->values;
	struct review *review = user;
	const __u8 *needed;

	memcpy(review->bpf->bss->review.keys, batch->keys, batch->count * sizeof(struct range_key));
	needed = ask(review, IO_RANGES, batch->count);
	for (size_t i = 0; i < batch->count; i++)
		if (needed[i])
			see_ids(review, ranges[i].origins, RANGE_PAGES);
}

static void take_pools(void *user, const struct map_batch *batch)
{
	const struct pool_key *keys = batch->keys;
	const struct pool *pools = batch->values;
	struct review *review = user;

	for (size_t i = 0; i < batch->count; i++) {
		if ((int32_t)(review->bpf->bss->review.started_s - pools[i].used_s) > POOL_LIFE_S)
			bpf_map_delete_elem(bpf_map__fd(review->bpf->maps.io_pools), &keys[i]);
		else
			see_ids(review, pools[i].origins, POOL_SHARERS);
	}
}

static void take_xfs_buffers(void *user, const struct map_batch *batch)
{
	see_ids(user, batch->values, batch->count);
}

static void take_flights(void *user, const struct map_batch *batch)
{
	const struct io_flight *flights = batch->values;

	for (size_t i = 0; i < batch->count; i++)
		if (flights[i].disk)
			see_ids(user, &flights[i].origin, 1);
}

static void take_origins(void *user, const struct map_batch *batch)
{
	const __u32 *ids = batch->keys;
	struct review *review = user;
	size_t count = 0;

	for (size_t i = 0; i < batch->count; i++)
		if (!was_seen(review, ids[i]))
			review->bpf->bss->review.keys[count++].mapping = ids[i];
	ask(review, IO_ORIGINS, count);
}

static void walk_map(struct review *review, const struct bpf_map *map,
		     void (*take)(void *user, const struct map_batch *batch))
{
	if (map_walk(bpf_map__fd(map), bpf_map__key_size(map), bpf_map__value_size(map), take, review) < 0)
		review->incomplete = true;
}

static void walk_overflow(struct review *review, enum io_table which,
			  void (*take)(void *user, const struct map_batch *batch))
{
	const struct io_growing_table *table = &review->tables->growing[which];

	for (size_t i = 0; i < table->count; i++)
		if (map_walk(table->fds[i], table->key_size, table->value_size, take, review) < 0)
			review->incomplete = true;
}

void io_review_run(struct io_tables *tables, struct io_bpf *bpf)
{
	_cleanup_free_ uint8_t *ids = calloc(ID_BITS / 8, 1);
	struct review review = { tables, bpf, ids };

	if (!ids)
		return;
	bpf->bss->review.started_s = __atomic_load_n(&bpf->bss->clock_s, __ATOMIC_RELAXED);
	walk_map(&review, bpf->maps.io_files, take_files);
	walk_overflow(&review, IO_FILES, take_files);
	walk_map(&review, bpf->maps.io_ranges, take_ranges);
	walk_overflow(&review, IO_RANGES, take_ranges);
	walk_map(&review, bpf->maps.io_pools, take_pools);
	walk_map(&review, bpf->maps.io_xfs_buffers, take_xfs_buffers);
	/* Last, since ids move here from the others. */
	walk_map(&review, bpf->maps.io_flights, take_flights);
	if (!review.incomplete)
		walk_overflow(&review, IO_ORIGINS, take_origins);
	io_tables_shrink(tables);
}
