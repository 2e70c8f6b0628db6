#pragma once

#include "config/setting.h"

enum nginx_resolution {
	NGINX_MICROSECOND,
	NGINX_MILLISECOND,
};

enum nginx_backends_setting {
	NGINX_BACKENDS_AUTO,
	NGINX_BACKENDS_YES,
	NGINX_BACKENDS_NO,
};

struct nginx_settings {
	struct string_list binaries;
	int resolution;
	struct buckets buckets;
	bool ebpf_metric_names;
	uint64_t max_in_flight;
	int backends;
	bool auto_routes;
	struct pair_list routes;

	/* The options of `sonde trace`. */
	struct string_list wanted_statuses, wanted_routes, wanted_upstreams;
};

static inline bool nginx_has_routes(const struct nginx_settings *settings)
{
	return settings->auto_routes || settings->routes.count > 0;
}
