#include "exporters/process_metrics.h"

#include <errno.h>
#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/clock.h"

enum {
	BUILD_INFO,
	CPU,
	OPEN_FDS,
	MAX_FDS,
	VIRTUAL_MEMORY,
	RESIDENT_MEMORY,
	START_TIME,
	SPECS
};

static const struct metric_spec specs[SPECS] = {
	[BUILD_INFO] = { "sonde_build_info",
			 METRIC_GAUGE,
			 "Always 1; the label is sonde's version.",
			 { LABEL("version") },
			 .pinned = true },
	[CPU] = { "process_cpu_seconds_total", METRIC_COUNTER, "User and system CPU time.", .pinned = true,
		  .unit_ns = NS_PER_S },
	[OPEN_FDS] = { "process_open_fds", METRIC_GAUGE, "Open file descriptors.", .pinned = true },
	[MAX_FDS] = { "process_max_fds", METRIC_GAUGE, "The limit on open file descriptors.",
		      .pinned = true },
	[VIRTUAL_MEMORY] = { "process_virtual_memory_bytes", METRIC_GAUGE, "Virtual memory.",
			     .pinned = true },
	[RESIDENT_MEMORY] = { "process_resident_memory_bytes", METRIC_GAUGE,
			      "Resident memory, rings included.", .pinned = true },
	[START_TIME] = { "process_start_time_seconds", METRIC_GAUGE, "When the process started, since 1970.",
			 .pinned = true, .unit_ns = NS_PER_S },
};

int process_metrics_init(struct process_metrics *process, struct metrics *metrics)
{
	_Static_assert(SPECS <= ELEMENTSOF(process->series), "one series for each family");

	for (size_t i = 0; i < SPECS; i++) {
		struct metric *metric = metric_new(metrics, &specs[i]);

		if (!metric)
			return -ENOMEM;
		process->series[i] = metric_series(metric, (const char *[]){ SONDE_VERSION });
	}
	series_set(process->series[BUILD_INFO], 1);
	series_set(process->series[START_TIME], clock_ns(CLOCK_REALTIME) / NS_PER_MS * NS_PER_MS);
	return 0;
}

static void update_descriptors(struct process_metrics *process)
{
	_cleanup_closedir_ DIR *directory = opendir("/proc/self/fd");
	struct rlimit limit;
	uint64_t count = 0;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		series_set(process->series[MAX_FDS], limit.rlim_cur);
	if (!directory)
		return;
	for (const struct dirent *entry; (entry = readdir(directory));)
		count += entry->d_name[0] != '.';
	series_set(process->series[OPEN_FDS], count - 1);
}

void process_metrics_update(struct process_metrics *process)
{
	_cleanup_buffer_ struct buffer pages = { 0 };
	uint64_t page_size = sysconf(_SC_PAGESIZE);
	char *rest;

	series_set(process->series[CPU], clock_ns(CLOCK_PROCESS_CPUTIME_ID));
	update_descriptors(process);
	if (buffer_read_file(&pages, "/proc/self/statm", 4096) < 0)
		return;
	series_set(process->series[VIRTUAL_MEMORY], strtoull(buffer_string(&pages), &rest, 10) * page_size);
	series_set(process->series[RESIDENT_MEMORY], strtoull(rest, NULL, 10) * page_size);
}
