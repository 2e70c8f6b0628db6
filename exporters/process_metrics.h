/* sonde_build_info and the process_* metrics that Prometheus's own clients export. */
#pragma once

#include "exporters/metrics.h"

/* Its families live until the store is freed. */
struct process_metrics {
	struct series *series[8];
};

int process_metrics_init(struct process_metrics *process, struct metrics *metrics);

/* A value that cannot be read, for want of a descriptor, stays as it was. */
void process_metrics_update(struct process_metrics *process);
