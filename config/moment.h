/* A point in time, as people type it. */
#pragma once

#include <stdint.h>

#define MOMENT_EXAMPLES "03:00, \"2h ago\", -15m, yesterday, \"2025-03-01 03:00\" or 2025-03-01T03:00:00Z"

/*
 * Times are nanoseconds since 1970, and the zone is the local one unless the text has its own. A bare time of
 * day is the first after `after_ns`, or if that is 0, the last up to `now_ns`. Fails with -EINVAL.
 */
int moment_parse(const char *text, uint64_t now_ns, uint64_t after_ns, uint64_t *ns);
