/* The service that keeps activities. They are followed only while they have a source and an observer. */
#pragma once

#include "probes/activity/activities.h"
#include "probes/core/service.h"

extern const struct probe_service activity_service;

enum activity_part {
	ACTIVITY_SOURCE,
	ACTIVITY_OBSERVER,
};

/* What a set keeps while it takes part. Zeroed, it does not. */
struct activity_member {
	struct activity_keeper *keeper;
	enum activity_part part;
};

/* For the set's `start` and `stop`. */
void activities_enter(struct activity_member *member, const struct probe *probe, enum activity_part part);
void activities_leave(struct activity_member *member);

/* NULL unless they are being followed, as activity_epoch() tells the kernel. */
struct activities *activities_of(const struct activity_member *member);
