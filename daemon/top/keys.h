/* What the keys of `sonde top` do. */
#pragma once

#include "daemon/top/model.h"

/* Acts on one key that has been typed. Returns 1 after that, 0 if there is none, and -ECANCELED to quit. */
int keys_take(struct model *model);
