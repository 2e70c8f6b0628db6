/* The nginx set's records, and the options that choose among them. */
#pragma once

#include "probes/sets/nginx/counts.h"

extern const struct field nginx_fields[];
extern const struct setting nginx_trace_options[];

int nginx_check_options(const void *settings, struct buffer *cause);
bool nginx_matches(const void *settings, const struct record *record);
/* Draws the tries, and the backend. */
void nginx_explain(const struct record *record, struct buffer *out);

void nginx_offer(struct probe *probe, const struct nginx_ended *ended);
