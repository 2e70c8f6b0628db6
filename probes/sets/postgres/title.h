/* What a backend's title says of its connection. */
#pragma once

#include <stdbool.h>

#include "probes/sets/postgres/events.h"

/*
 * From "postgres: [CLUSTER: ]USER DATABASE HOST ACTIVITY". False unless that can be read in only one way: it
 * cannot if a name has a space, or bytes that the server has replaced.
 */
bool postgres_read_title(const char title[static POSTGRES_TITLE_SIZE], struct postgres_login_names *ret);
