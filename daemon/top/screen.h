/* `sonde top` at a terminal: its loop of readings, keys and signals. */
#pragma once

#include "daemon/top/model.h"

/* `model` has its first reading. Returns the exit status, with the terminal as it was. */
int screen_run(struct model *model, const char *socket, uint64_t interval_ns);
