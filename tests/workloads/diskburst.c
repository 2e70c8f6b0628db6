/*
 * Times 4 KiB operations for tests/bench: for each line on stdin it runs a burst, and prints the mean
 * nanoseconds of all but the slowest tenth, which are mostly other processes' turns on the CPU.
 *
 *   diskburst read FILE COUNT    O_DIRECT reads, one at a time
 *   diskburst write FILE COUNT   buffered writes, each to a new page
 */
#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

#define BLOCK 4096

static int ascending(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

static double burst(int fd, bool writing, uint64_t *times, size_t count)
{
	_Alignas(BLOCK) char block[BLOCK] = { 1 };
	size_t kept = count - count / 10;
	uint64_t before, sum = 0;

	if (writing && ftruncate(fd, 0) < 0)
		err(1, "ftruncate");
	before = monotonic_ns();
	for (size_t i = 0; i < count; i++) {
		uint64_t after;

		if ((writing ? pwrite(fd, block, BLOCK, i * BLOCK) : pread(fd, block, BLOCK, i * BLOCK)) !=
		    BLOCK)
			err(1, "block %zu", i);
		after = monotonic_ns();
		times[i] = after - before;
		before = after;
	}
	qsort(times, count, sizeof(*times), ascending);
	for (size_t i = 0; i < kept; i++)
		sum += times[i];
	return (double)sum / kept;
}

int main(int argc, char **argv)
{
	size_t count = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;
	uint64_t *times;
	char line[16];
	bool writing;
	int fd;

	if (count == 0)
		errx(2, "usage: diskburst read|write FILE COUNT");
	writing = strcmp(argv[1], "write") == 0;
	times = calloc(count, sizeof(*times));
	fd = open(argv[2], writing ? O_WRONLY | O_CREAT : O_RDONLY | O_DIRECT, 0600);
	if (fd < 0 || !times)
		err(1, "%s", argv[2]);
	while (fgets(line, sizeof(line), stdin)) {
		printf("%.1f\n", burst(fd, writing, times, count));
		fflush(stdout);
	}
	free(times);
	return 0;
}
