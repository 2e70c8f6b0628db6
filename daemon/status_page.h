/* The page at /: each set's state, targets, rates and latencies, with no script and no outside assets. */
#pragma once

#include "daemon/keeper.h"

void status_page_write(const struct probes *probes, struct keeper *keeper, bool with_records,
		       struct buffer *out);
