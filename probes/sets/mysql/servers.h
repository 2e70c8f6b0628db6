/*
 * The probes inside servers, which read TLS and compressed connections: see inside.bpf.h. Every command of a
 * server that has them traps, so they stay only while they are of use. A process that cannot have them is
 * left to the probes on its OpenSSL. Each is one of the set's targets.
 */
#pragma once

#include "probes/sets/mysql/events.h"
#include "probes/sockets/tls.h"

struct mysql_bpf;
struct mysql_servers;

/* Any thread. */
struct mysql_servers *mysql_servers_new(struct probe *probe, struct mysql_bpf *bpf,
					struct tls_watcher *fallback, bool allows_probes);
/* Helper thread, once the set's jobs are done. */
void mysql_servers_free(struct mysql_servers *servers);

/* A process is a server; with `in_use`, it has a connection that needs the probes. Cheap to repeat. */
void mysql_servers_watch(struct mysql_servers *servers, pid_t pid, const char *name, bool in_use);
/* Without probes a server is no target, but its layout still tells who its connections are. */
void mysql_servers_allow_probes(struct mysql_servers *servers, bool allowed);

/* For the set's `tick` and `on_writer`. */
void mysql_servers_tick(struct mysql_servers *servers);
