#pragma once

#include <stddef.h>

#define PARALLEL_THREADS_MAX 4

/*
 * Calls work() once for each index below `count`, and returns when all are done. They are shared among up to
 * PARALLEL_THREADS_MAX threads, this one included, so it also works where no thread can be made.
 */
void parallel_for(size_t count, void (*work)(void *user, size_t index), void *user);
