/* What a request's chain adds to metrics and to its record. */
#pragma once

#include "probes/sets/nginx/backends.h"

/* A record has the digests that took longest, and the one that ran most often: in a trace, and when kept. */
#define BACKEND_RECORD_DIGESTS CHAIN_DIGESTS_MAX
#define BACKEND_KEPT_DIGESTS 12

extern const struct field nginx_backend_fields[];

/* "linked", "remote", "refused" or "unknown". */
const char *nginx_link_name(const struct nginx_ended *ended);
const char *nginx_backend_state_name(enum chain_state state);

/* The value points into `room`, which the caller frees. */
struct value nginx_backend_value(struct probe *probe, const struct nginx_ended *ended, void **room);

/* Draws such a value, if it is not null. */
void nginx_backend_draw(struct buffer *out, const struct value *backend);
