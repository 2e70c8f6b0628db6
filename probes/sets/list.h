/* The probe sets that this build has, and the services that they may use. */
#pragma once

#include "probes/core/service.h"

extern const struct probe_set *const probe_sets[];
extern const size_t probe_set_count;

/* Ends in NULL. */
extern const struct probe_service *const probe_services[];
