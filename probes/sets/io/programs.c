#include "probes/sets/io/programs.h"

#include <assert.h>
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "probes/bpf/syscall_keys.h"
#include "probes/sets/io/devices.h"
#include "probes/sets/io/settings.h"
#include "probes/sets/io/sweep.h"
#include "probes/sets/io/upkeep.h"

#include "probes/sets/io/io.skel.h"

#define REFRESH_NS (100 * NS_PER_MS)
#define REFRESH_NS_MAX (900 * NS_PER_MS)
/* Its bit until the flags became an enum, in 6.11. */
#define OLD_FLUSH_SEQUENCE_BIT 4

/* Tracepoints that a module may bring. The end of each pair comes first, so that no start is left without it.
 */
static const struct late_hook {
	const char *tracepoint;
	const char *program;
	const char *target; /* reported once this one is attached */
} late_hooks[] = {
	{ "jbd2_end_commit", "io_ext4_done" },
	{ "jbd2_start_commit", "io_ext4_commit" },
	{ "jbd2_handle_stats", "io_ext4_handle" },
	{ "ext4_journalled_write_end", "io_ext4_data" },
	{ "ext4_ext_handle_unwritten_extents", "io_ext4_inode" },
	{ "ext4_mark_inode_dirty", "io_ext4_inode", "ext4" },
	{ "xfs_trans_log_buf", "io_xfs_buffer" },
	{ "xfs_log_ticket_regrant", "io_xfs_ticket" },
	{ "xfs_log_ticket_ungrant", "io_xfs_ticket", "xfs" },
	{ "btrfs_space_reservation", "io_btrfs_change", "btrfs" },
};

struct io_programs {
	struct io_bpf *bpf;
	struct io_config config;
	struct late_link {
		int fd;
		bool settled; /* attached, or refused for good */
	} links[ELEMENTSOF(late_hooks)];
	enum {
		UNREPORTED,
		PRESENT,
		ABSENT
	} presence[IO_DEVICES_MAX];
	struct io_device_numbers filesystems;
	uint64_t refreshed_ns;
	struct io_sweep sweep;
	struct io_upkeep upkeep;
};

/* ---- Loading ---- */

static int by_partitions_first(const void *a, const void *b)
{
	return (((const struct io_watch *)a)->partition == 0) -
	       (((const struct io_watch *)b)->partition == 0);
}

static int choose_devices(struct probe *probe, struct io_config *config)
{
	const struct io_settings *settings = probe->settings;
	const struct string_list *names =
		settings->traced_devices.count ? &settings->traced_devices : &settings->devices;

	assert(names->count <= IO_DEVICES_MAX);
	for (size_t i = 0; i < names->count; i++) {
		int r = io_device_resolve(IO_SYSFS_DEVICES, names->items[i], &config->watches[i]);

		if (r == -ENOTBLK)
			return probe_fail(probe, r, "%s is not a block device", names->items[i]);
		/* The daemon may well start before its disks do. Someone at a terminal has made a typing
		 * error. */
		if (r < 0 && probe->interactive)
			return probe_fail(probe, r, "there is no block device %s; lsblk lists them",
					  names->items[i]);
	}
	config->watch_count = names->count;
	qsort(config->watches, config->watch_count, sizeof(config->watches[0]), by_partitions_first);
	return 0;
}

/* By a search, since the enum has no name on some kernels and CO-RE needs one. */
static unsigned flush_sequence_bit(const struct btf *btf)
{
	for (unsigned id = 1; btf && id < btf__type_cnt(btf); id++) {
		const struct btf_type *type = btf__type_by_id(btf, id);

		for (unsigned i = 0; btf_is_enum(type) && i < btf_vlen(type); i++)
			if (strcmp(btf__name_by_offset(btf, btf_enum(type)[i].name_off), "__RQF_FLUSH_SEQ") ==
			    0)
				return btf_enum(type)[i].val;
	}
	return OLD_FLUSH_SEQUENCE_BIT;
}

static int configure(struct probe *probe, struct io_config *config)
{
	const struct io_settings *settings = probe->settings;
	uint64_t first = 0, last = 0;

	config->by_sector = settings->sectors && io_parse_sectors(settings->sectors, &first, &last);
	config->first_sector = first;
	config->last_sector = last;
	config->stacks = settings->stack;
	config->peers = settings->peer;
	config->summary = probe->keep_ns && !probe->recording;
	config->spare_flights = settings->tracked_bios / 8;
	config->page_shift = __builtin_ctzl(sysconf(_SC_PAGESIZE));
	config->flush_sequence = 1U << flush_sequence_bit(probe_kernel_btf(probe));
	/* Until 5.11 the queue came first, and for the merge of a bio, the request after that. */
	config->bio_merge_argument = probe_tracepoint_arguments(probe, "block_bio_backmerge") - 1;
	config->request_merge_argument = probe_tracepoint_arguments(probe, "block_rq_merge") - 1;
	config->split_argument = probe_tracepoint_arguments(probe, "block_split") - 2;
	return choose_devices(probe, config);
}

static void choose_programs(struct probe *probe, struct io_bpf *bpf)
{
	const struct io_settings *settings = probe->settings;
	bool folios = probe_tracepoint_arguments(probe, "writeback_dirty_folio") > 0;
	bool queue_first = probe_tracepoint_arguments(probe, "block_bio_queue") == 2;
	bool typed = probe_has_typed_reads(probe);

	bpf_program__set_autoload(bpf->progs.io_dirty_folio, folios);
	bpf_program__set_autoload(bpf->progs.io_dirty_page, !folios);
	bpf_program__set_autoload(bpf->progs.io_queue, !queue_first && !typed);
	bpf_program__set_autoload(bpf->progs.io_queue_typed, typed);
	bpf_program__set_autoload(bpf->progs.io_queue_5_10, queue_first);
	bpf_program__set_autoload(bpf->progs.io_socket_read, settings->peer);
	for (size_t i = 0; i < ELEMENTSOF(late_hooks); i++)
		bpf_program__set_autoattach(bpf_object__find_program_by_name(bpf->obj, late_hooks[i].program),
					    false);
}

int io_programs_load(struct probe *probe, struct io_programs **ret)
{
	static const unsigned reads[] = { SYSCALL_READ,	    SYSCALL_READV,   SYSCALL_PREADV2,
					  SYSCALL_RECVFROM, SYSCALL_RECVMSG, SYSCALL_RECVMMSG,
					  SYSCALL_SPLICE };
	struct io_programs *programs = *ret = calloc(1, sizeof(*programs));
	int r;

	if (!programs)
		return probe_fail(probe, ENOMEM, "out of memory");
	for (size_t i = 0; i < ELEMENTSOF(late_hooks); i++)
		programs->links[i].fd = -1;
	r = configure(probe, &programs->config);
	if (r < 0)
		return r;

	programs->bpf = io_bpf__open_opts(probe_open_options(probe));
	if (!programs->bpf)
		return probe_fail(probe, errno, "cannot open the BPF object: %m");
	programs->upkeep.bpf = programs->bpf;
	choose_programs(probe, programs->bpf);
	io_tables_size(&programs->upkeep.tables, probe, programs->bpf, &programs->config);
	programs->bpf->rodata->config = programs->config;
	programs->bpf->bss->clock_s = monotonic_ns() / NS_PER_S;
	r = probe_load(probe, programs->bpf->skeleton);
	if (r == 0)
		r = io_tables_start(&programs->upkeep.tables, probe, programs->bpf);
	if (r == 0 && programs->config.peers)
		r = probe_hook_syscalls(probe, programs->bpf->progs.io_socket_read, reads, ELEMENTSOF(reads));
	if (r < 0)
		return r;
	programs->sweep = (struct io_sweep){
		.table = bpf_map__fd(programs->bpf->maps.io_flights),
		.entries = &programs->bpf->bss->flight_entries,
		.generations = &programs->bpf->bss->flight_generations,
		.changed = &programs->bpf->bss->flights_changed,
		.due_ns = monotonic_ns() + IO_SWEEP_NS,
	};
	return probe_attach(probe, programs->bpf->skeleton);
}

void io_programs_free(struct io_programs *programs)
{
	if (!programs)
		return;
	for (size_t i = 0; i < ELEMENTSOF(late_hooks); i++)
		closep(&programs->links[i].fd);
	io_tables_close(&programs->upkeep.tables);
	io_bpf__destroy(programs->bpf);
	free(programs);
}

/* ---- Upkeep ---- */

static void attach_late_hooks(struct probe *probe, struct io_programs *programs)
{
	bool module_absent = false;

	for (size_t i = 0; i < ELEMENTSOF(late_hooks); i++) {
		const struct late_hook *hook = &late_hooks[i];
		struct late_link *link = &programs->links[i];

		if (!link->settled && !module_absent) {
			struct bpf_program *program =
				bpf_object__find_program_by_name(programs->bpf->obj, hook->program);
			int fd = bpf_raw_tracepoint_open(hook->tracepoint, bpf_program__fd(program));

			module_absent = fd == -ENOENT;
			link->settled = !module_absent;
			link->fd = MAX(fd, -1);
			if (fd >= 0 && hook->target) {
				probe_set_target(probe, hook->target, true,
						 "its journal and metadata are traced");
			} else if (fd < 0 && !module_absent) {
				probe_set_target(
					probe, hook->tracepoint, false,
					"cannot attach: %s; some journal and metadata writes will be unknown",
					strerror(-fd));
				probe_log(probe, LOG_WARNING, "cannot attach to %s: %s", hook->tracepoint,
					  strerror(-fd));
			}
		}
		if (hook->target)
			module_absent = false;
	}
}

static void report_presence(struct probe *probe, struct io_programs *programs, size_t i)
{
	const char *name = (const char *)programs->config.watches[i].label;
	struct io_watch watch;
	bool present = io_device_resolve(IO_SYSFS_DEVICES, name, &watch) == 0;

	if (programs->presence[i] == (present ? PRESENT : ABSENT))
		return;
	programs->presence[i] = present ? PRESENT : ABSENT;
	probe_set_target(probe, name, present, "%s",
			 present ? "a block device"
				 : "no such block device; it will be watched if it appears");
	if (!present)
		probe_log(probe, LOG_WARNING, "there is no block device %s; it will be watched if it appears",
			  name);
}

static bool has_number(const struct io_device_numbers *devices, uint32_t number)
{
	for (size_t i = 0; i < devices->count; i++)
		if (devices->numbers[i] == number)
			return true;
	return false;
}

static void follow_devices(struct probe *probe, struct io_programs *programs)
{
	int table = bpf_map__fd(programs->bpf->maps.io_filesystems);
	struct io_device_numbers *before = &programs->filesystems, now = { 0 };
	const uint8_t yes = 1;

	for (size_t i = 0; i < programs->config.watch_count; i++) {
		report_presence(probe, programs, i);
		io_device_add_family(IO_SYSFS_DEVICES, (const char *)programs->config.watches[i].label, &now);
	}
	for (size_t i = 0; i < before->count; i++)
		if (!has_number(&now, before->numbers[i]))
			bpf_map_delete_elem(table, &before->numbers[i]);
	for (size_t i = 0; i < now.count; i++)
		if (!has_number(before, now.numbers[i]) &&
		    bpf_map_update_elem(table, &now.numbers[i], &yes, BPF_ANY) < 0)
			probe_count_lost(probe, LOSS_MAP_FULL, 1);
	if (now.truncated && !before->truncated) {
		probe_count_lost(probe, LOSS_MAP_FULL, 1);
		probe_log(
			probe, LOG_WARNING,
			"the named devices hold over %d partitions and volumes, and the journals of the rest have no origin; name none to watch them all",
			IO_FILESYSTEMS_MAX);
	}
	*before = now;
}

void io_programs_refresh(struct probe *probe, struct io_programs *programs, uint64_t now_ns)
{
	/* Each named device costs some reading of sysfs. */
	uint64_t interval = MIN(REFRESH_NS * MAX(programs->config.watch_count, 1), REFRESH_NS_MAX);

	if (programs->refreshed_ns && now_ns < programs->refreshed_ns + interval)
		return;
	if (!programs->refreshed_ns && !programs->config.watch_count)
		probe_set_target(probe, "block devices", true, "all are watched");
	programs->refreshed_ns = now_ns;
	if (programs->config.watch_count)
		follow_devices(probe, programs);
	attach_late_hooks(probe, programs);
}

void io_programs_sweep(struct probe *probe, struct io_programs *programs, uint64_t now_ns)
{
	probe_count_lost(probe, LOSS_UNMATCHED, io_sweep_run(&programs->sweep, now_ns));
	io_upkeep_tick(&programs->upkeep, probe, now_ns);
}

void io_programs_make_room(struct probe *probe, struct io_programs *programs)
{
	io_upkeep_make_room(&programs->upkeep, probe);
}

void io_programs_warn(struct probe *probe, struct io_programs *programs)
{
	io_upkeep_warn(&programs->upkeep, probe, monotonic_ns());
}

struct unseen_search {
	struct probe *probe;
	struct io_bpf *bpf;
};

static void check_bio(void *user, uint64_t bio, uint64_t start_ns)
{
	const struct unseen_search *search = user;
	struct io_completion *event = &search->bpf->bss->handed_event;
	const uint64_t arguments[] = { bio, start_ns };
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));

	event->header.time_ns = 0;
	bpf_prog_test_run_opts(bpf_program__fd(search->bpf->progs.io_check_bio), &run);
	if (event->header.time_ns)
		search->probe->set->on_event(search->probe, event, sizeof(*event));
}

void io_programs_find_unseen(struct probe *probe, struct io_programs *programs, uint64_t before_ns)
{
	io_sweep_find_open(&programs->sweep, before_ns, check_bio,
			   &(struct unseen_search){ probe, programs->bpf });
}

void io_programs_forget_note(void *programs, uint64_t id)
{
	bpf_map_delete_elem(bpf_map__fd(((struct io_programs *)programs)->bpf->maps.io_notes), &id);
}
