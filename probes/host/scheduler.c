#include "probes/host/scheduler.h"

#include <ctype.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/clock.h"

/* It is brought up to date at each tick, which may come late. A CPU without ticks is visited each second. */
uint32_t scheduler_lag_ns(void)
{
	_cleanup_fclose_ FILE *tickless = fopen("/sys/devices/system/cpu/nohz_full", "re");
	struct timespec tick;

	if (tickless && isdigit(fgetc(tickless)))
		return 2 * NS_PER_S;
	clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
	return 2 * tick.tv_nsec;
}
