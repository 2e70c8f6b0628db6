/* Knowing a protocol's servers by the names of their processes. Each list has CAPTURE_SERVER_NAMES_MAX
 * places. */
#pragma once

#include "probes/probe_set.h"
#include "probes/sockets/capture_event.h"

/* From a capture_protocol's `server_names`. */
void server_names_compile(const char *const *patterns, struct server_name *names);

/* `comm` is zero after its end. */
bool server_names_include(const struct server_name *names, const char comm[static COMM_SIZE]);

/* Starts a job of the set's that calls found() for each such process in the scope, but not its forks. */
int servers_look_for(struct probe *probe, const struct server_name *names,
		     void (*found)(struct probe *probe, pid_t pid, const char *name));
