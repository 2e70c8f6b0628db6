#include "probes/sets/list.h"

#include "probes/activity/service.h"
#include "probes/core/set_settings.h"
#include "probes/names/cgroups.h"
#include "probes/sockets/capture.h"

/* The tests build a sonde with a longer list. */
#ifndef SETS_LIST
#define SETS_LIST "probes/sets.list"
#endif

#define PROBE_SET(name) extern const struct probe_set name##_set;
#include SETS_LIST
#undef PROBE_SET

const struct probe_set *const probe_sets[] = {
#define PROBE_SET(name) &name##_set,
#include SETS_LIST
#undef PROBE_SET
};

const size_t probe_set_count = ELEMENTSOF(probe_sets);

const struct probe_service *const probe_services[] = { &names_service, &activity_service, &capture_service,
						       NULL };

_Static_assert(ELEMENTSOF(probe_sets) <= SETS_MAX, "raise SETS_MAX");
_Static_assert(ELEMENTSOF(probe_services) <= SERVICES_MAX + 1, "raise SERVICES_MAX");
