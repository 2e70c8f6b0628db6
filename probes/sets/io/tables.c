#include "probes/sets/io/tables.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "base/cleanup.h"
#include "probes/sets/io/settings.h"

#include "probes/sets/io/io.skel.h"

#define NOTES_KNOWN_MAX 16384
/* A queue may briefly hold keys that other CPUs are evicting. */
#define QUEUE_SLACK 256
/* See table_add() in dirty_tables.bpf.h. */
#define MAIN_RESERVE 256
/* Each CPU keeps this many free entries of an LRU map for itself, and evicts to get them. */
#define LRU_ENTRIES_PER_CPU 128
/* What a hash map takes for an entry besides its key and value: the header, the bucket and the allocator's
 * word. */
#define ENTRY_OVERHEAD 72
#define BUCKET_SIZE 16
#define MAP_ENTRIES_MIN 1024
/* Where memory is taken on demand, room costs only buckets. This much lasts until user space has added more.
 */
#define FIRST_ON_DEMAND_FILES 65536
#define FIRST_ON_DEMAND_RANGES 65536
#define FIRST_ON_DEMAND_ORIGINS 16384

/* ---- Sizes ---- */

static void describe(struct io_tables *tables, enum io_table which, struct bpf_map *main,
		     struct bpf_map *maps)
{
	struct io_growing_table *table = &tables->growing[which];

	table->main = main;
	table->maps = maps;
	table->key_size = bpf_map__key_size(main);
	table->value_size = bpf_map__value_size(main);
	bpf_map__set_map_flags(bpf_map__inner_map(maps), tables->map_flags);
}

/* Whoever sets a table below its default wants it small. */
static bool may_grow(const struct io_tables *tables, uint64_t setting, uint64_t fallback)
{
	return tables->budget && setting >= fallback;
}

/* A quarter of the entries are in the main map, and the rest in the overflow's first. Returns that quarter.
 */
static uint32_t size_queued(struct io_tables *tables, enum io_table which, struct bpf_map *queue,
			    uint32_t entries, bool grows, uint32_t on_demand)
{
	struct io_growing_table *table = &tables->growing[which];
	uint32_t most = grows ? entries / 4 : entries, usual = grows ? most - MAIN_RESERVE : most;

	bpf_map__set_max_entries(table->main, most);
	bpf_map__set_max_entries(queue, most + QUEUE_SLACK);
	if (grows)
		table->sizes[0] = MAX(entries - most, tables->map_flags ? on_demand : 0);
	return usual;
}

void io_tables_size(struct io_tables *tables, struct probe *probe, struct io_bpf *bpf,
		    struct io_config *config)
{
	const struct io_settings *settings = probe->settings;
	uint64_t hoarded = (uint64_t)MAX(libbpf_num_possible_cpus(), 1) * LRU_ENTRIES_PER_CPU;
	uint64_t origins = settings->tracked_origins;

	tables->budget = settings->table_memory;
	tables->map_flags = probe_on_demand_flag(probe);
	describe(tables, IO_FILES, bpf->maps.io_files, bpf->maps.io_more_files);
	describe(tables, IO_RANGES, bpf->maps.io_ranges, bpf->maps.io_more_ranges);
	describe(tables, IO_ORIGINS, bpf->maps.io_origins, bpf->maps.io_more_origins);

	config->main_entries[IO_FILES] = size_queued(
		tables, IO_FILES, bpf->maps.io_file_queue, settings->tracked_files,
		may_grow(tables, settings->tracked_files, IO_TRACKED_FILES), FIRST_ON_DEMAND_FILES);
	config->main_entries[IO_RANGES] = size_queued(
		tables, IO_RANGES, bpf->maps.io_range_queue, settings->tracked_ranges,
		may_grow(tables, settings->tracked_ranges, IO_TRACKED_RANGES), FIRST_ON_DEMAND_RANGES);
	if (may_grow(tables, origins, IO_TRACKED_ORIGINS)) {
		origins /= 2;
		tables->growing[IO_ORIGINS].sizes[0] =
			MAX(origins, tables->map_flags ? FIRST_ON_DEMAND_ORIGINS : 0);
	}
	bpf_map__set_max_entries(bpf->maps.io_origins, origins + MIN(hoarded, origins));

	bpf_map__set_max_entries(bpf->maps.io_flights, settings->tracked_bios);
	if (probe->recording || config->summary)
		bpf_map__set_max_entries(bpf->maps.io_notes, NOTES_KNOWN_MAX);
	else
		bpf_map__set_max_entries(bpf->maps.io_path_room, 1);
	if (!probe->recording)
		bpf_map__set_max_entries(bpf->maps.io_stack_room, 1);
}

/* ---- Growth ---- */

/* The kernel's allocator has these sizes. */
static uint64_t entry_bytes(const struct io_growing_table *table)
{
	uint64_t bytes = table->key_size + table->value_size + ENTRY_OVERHEAD - BUCKET_SIZE;

	return (bytes <= 96 ? 96 : bytes <= 192 ? 192 : 256) + BUCKET_SIZE;
}

static int64_t capacity(const struct io_growing_table *table)
{
	int64_t entries = 0;

	for (size_t i = 0; i < table->count; i++)
		entries += table->sizes[i];
	return entries;
}

/* The count comes last, since the kernel goes by it. */
static void publish(struct io_growing_table *table)
{
	int64_t ask_at = table->count ? capacity(table) - table->sizes[table->count - 1] / 2 : INT64_MAX;

	__atomic_store_n(&table->shared->ask_at, ask_at, __ATOMIC_RELAXED);
	__atomic_store_n(&table->shared->asked, false, __ATOMIC_RELAXED);
	__atomic_store_n(&table->shared->maps, table->count, __ATOMIC_RELEASE);
}

static int add_map(const struct io_tables *tables, struct io_growing_table *table, uint32_t entries)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = tables->map_flags);
	_cleanup_close_ int fd = bpf_map_create(BPF_MAP_TYPE_HASH, bpf_map__name(table->maps),
						table->key_size, table->value_size, entries, &options);
	uint32_t index = table->count;
	int r;

	if (fd < 0)
		return fd;
	/* The update takes effect at once, but returns only after a grace period. Until then a look-up finds
	 * NULL. */
	__atomic_store_n(&table->shared->maps, index + 1, __ATOMIC_RELEASE);
	r = bpf_map_update_elem(bpf_map__fd(table->maps), &index, &fd, BPF_ANY);
	if (r < 0)
		return r;
	table->fds[index] = TAKE_FD(fd);
	table->sizes[index] = entries;
	table->count++;
	publish(table);
	return 0;
}

int io_tables_start(struct io_tables *tables, struct probe *probe, struct io_bpf *bpf)
{
	for (size_t i = 0; i < IO_GROWING_TABLES; i++) {
		struct io_growing_table *table = &tables->growing[i];
		int r;

		table->shared = &bpf->bss->overflows[i];
		publish(table);
		r = table->sizes[0] ? add_map(tables, table, table->sizes[0]) : 0;
		if (r < 0)
			return probe_fail(
				probe, r,
				"cannot create a BPF map: %s; lower the sizes of the set's tables, or raise the unit's MemoryMax=",
				strerror(-r));
	}
	return 0;
}

void io_tables_close(struct io_tables *tables)
{
	for (struct io_growing_table *table = tables->growing; table < tables->growing + IO_GROWING_TABLES;
	     table++)
		while (table->count)
			closep(&table->fds[--table->count]);
}

static bool is_short(const struct io_growing_table *table)
{
	return __atomic_load_n(&table->shared->entries, __ATOMIC_RELAXED) >=
	       __atomic_load_n(&table->shared->ask_at, __ATOMIC_RELAXED);
}

bool io_tables_are_short(const struct io_tables *tables)
{
	for (size_t i = 0; i < IO_GROWING_TABLES; i++)
		if (is_short(&tables->growing[i]))
			return true;
	return false;
}

/* A power of two, as the buckets are. No map takes over a quarter of the budget, so that all tables get some.
 */
static uint32_t next_size(const struct io_tables *tables, const struct io_growing_table *table)
{
	uint64_t affordable = MIN(tables->budget - tables->spent, tables->budget / 4) / entry_bytes(table);
	uint64_t entries = MIN(4 * (uint64_t)table->sizes[table->count - 1], affordable);

	return entries < MAP_ENTRIES_MIN ? 0 : 1U << (63 - __builtin_clzll(MIN(entries, IO_TABLE_MAX)));
}

void io_tables_grow(struct io_tables *tables)
{
	for (struct io_growing_table *table = tables->growing; table < tables->growing + IO_GROWING_TABLES;
	     table++) {
		while (is_short(table) && table->count < IO_OVERFLOW_MAPS_MAX) {
			uint32_t entries = next_size(tables, table);

			if (!entries || add_map(tables, table, entries) < 0)
				break;
			tables->spent += entries * entry_bytes(table);
		}
	}
}

/* The kernel fills the maps in order, so it adds nothing to the last while the others are mostly empty. */
static bool last_map_is_spare(const struct io_growing_table *table)
{
	struct range_key key;

	return table->count > 1 &&
	       __atomic_load_n(&table->shared->entries, __ATOMIC_RELAXED) <
		       (capacity(table) - table->sizes[table->count - 1]) / 4 &&
	       bpf_map_get_next_key(table->fds[table->count - 1], NULL, &key) == -ENOENT;
}

void io_tables_shrink(struct io_tables *tables)
{
	for (struct io_growing_table *table = tables->growing; table < tables->growing + IO_GROWING_TABLES;
	     table++) {
		while (last_map_is_spare(table)) {
			uint32_t index = --table->count;

			publish(table);
			bpf_map_delete_elem(bpf_map__fd(table->maps), &index);
			closep(&table->fds[index]);
			tables->spent -= table->sizes[index] * entry_bytes(table);
		}
	}
}

const char *io_table_remedy(enum io_table table)
{
	static const char *const remedies[IO_TABLES] = {
		[IO_FILES] = "the table of dirty files was full; raise tracked_files, or table_memory",
		[IO_RANGES] =
			"the table of ranges in shared files was full; raise tracked_ranges, or table_memory",
		[IO_ORIGINS] = "the table of origins was full; raise tracked_origins, or table_memory",
		[IO_BIOS] = "the table of I/Os in flight was full; raise tracked_bios",
		[IO_POOLS] = "the table of journals was full; no setting raises it, so name fewer devices",
		[IO_ROLES] =
			"the table of kernel threads was full; no setting raises it, so name fewer devices",
	};

	return remedies[table];
}
