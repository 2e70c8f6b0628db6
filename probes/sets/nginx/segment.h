/* One segment of a path, without what varies from request to request: item-17.json is item-{number}.json. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define NGINX_SEGMENT_MAX 64
#define NGINX_ANY_SEGMENT "*"

/*
 * Writes the pattern, terminated. Returns whether it is one of a few that any path may have: empty, a
 * placeholder alone, or NGINX_ANY_SEGMENT, which also stands for a long segment and for an e-mail address.
 */
bool nginx_segment_pattern(const char *segment, size_t size, char pattern[static NGINX_SEGMENT_MAX + 1]);
