/* Removes the requests of dead workers from the kernel's table, where nothing else would. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The processes that have exited since the last call. Free it with free(). */
struct nginx_exits;
struct nginx_exits *nginx_exits_take(int exits_map);
bool nginx_exits_include(const struct nginx_exits *exits, pid_t pid);

/* Returns how many requests it removed. */
uint64_t nginx_in_flight_sweep(int in_flight_map, const struct nginx_exits *exits);
