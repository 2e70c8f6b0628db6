/* The [io] section, and the set's options of `sonde trace`. */
#pragma once

#include "config/setting.h"

/* The defaults. A table that is set smaller does not grow. */
#define IO_TRACKED_ORIGINS 8192
#define IO_TRACKED_FILES 16384
#define IO_TRACKED_RANGES 8192
#define IO_TABLE_MAX (1 << 24)

struct io_settings {
	struct string_list devices;
	struct buckets buckets;
	uint64_t tracked_origins;
	uint64_t tracked_files;
	uint64_t tracked_ranges;
	uint64_t tracked_bios;
	uint64_t table_memory;

	struct string_list traced_devices; /* in place of `devices` */
	char *sectors;
	bool stack;
	bool top;
	bool peer;
};

extern const struct setting io_settings_table[];
extern const struct setting io_trace_options[];

/* Reads "FROM-TO", both included, or a single sector. */
bool io_parse_sectors(const char *text, uint64_t *first, uint64_t *last);
