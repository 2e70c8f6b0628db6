/* What sonde must know of this kernel's scheduler. */
#pragma once

#include <stdint.h>

/* How far the run time that the kernel keeps for a running thread can be behind. */
uint32_t scheduler_lag_ns(void);
