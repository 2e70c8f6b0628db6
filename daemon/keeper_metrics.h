/* What the keeper adds to a scrape: its own figures, and the exemplars. */
#pragma once

#include "daemon/keeper.h"

int keeper_metrics_start(struct keeper *keeper);
void keeper_metrics_stop(struct keeper *keeper);

/* Before a scrape. */
void keeper_export(struct keeper *keeper);
