/* The nginx set's metrics. */
#pragma once

#include "probes/sets/nginx/backend_report.h"

extern const struct metric_spec nginx_metrics[];
extern const struct top_view nginx_views[];

/* Zeroed at first. */
struct nginx_counts {
	struct series *ebpf_requests, *ebpf_latency; /* NULL unless asked for */
};

/* At the start, when `old` is NULL, and after a reload. */
int nginx_counts_configure(struct nginx_counts *counts, struct probe *probe,
			   const struct nginx_settings *old);

/* The histograms that took a request's duration. Either may be NULL. */
struct nginx_timed {
	struct series *by_location, *by_route;
};

/* `route` is NULL if there are no routes. */
struct nginx_timed nginx_count(struct nginx_counts *counts, struct probe *probe,
			       const struct nginx_request *event, const struct nginx_decoded *d,
			       const char *route);

/* For a request that has a chain. */
void nginx_count_backend(struct probe *probe, const struct nginx_ended *ended);
