/* Records for the local socket: see struct kept_page. daemon/kept_list.h reads them. */
#pragma once

#include "daemon/keeper.h"

void keeper_put_page(struct keeper *keeper, const struct kept_query *query, struct buffer *out);
void keeper_put_one(struct keeper *keeper, uint64_t id, struct buffer *out);
void keeper_put_running(struct keeper *keeper, struct probes *probes, struct buffer *out);
