/* Preloaded, it puts a program's clocks forward by as many seconds as the file $LATER has bytes. */
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	const char *path = getenv("LATER");
	int r = (int)syscall(SYS_clock_gettime, clock, time);
	struct stat status;

	if (r == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) && path &&
	    stat(path, &status) == 0)
		time->tv_sec += status.st_size;
	return r;
}
