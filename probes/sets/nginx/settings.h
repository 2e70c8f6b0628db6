#pragma once

#include "config/setting.h"

enum nginx_resolution {
	NGINX_MICROSECOND,
	NGINX_MILLISECOND,
};

struct nginx_settings {
	struct string_list binaries;
	int resolution;
	struct buckets buckets;
	bool ebpf_metric_names;
	uint64_t max_in_flight;

	struct string_list statuses; /* --status */
};
