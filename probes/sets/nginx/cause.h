/* The one word that says why a request took as long as it did. */
#pragma once

#include "probes/sets/nginx/backends.h"

/* A request that runs one statement this often is kept, however fast it was. */
#define NGINX_REPEATS 30

bool nginx_repeats_a_statement(const struct nginx_ended *ended);

/* Where most of its time went, or "repeats". NULL if it tried no upstream, or was too short to tell. */
const char *nginx_cause(const struct nginx_ended *ended);
