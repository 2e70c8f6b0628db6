/*
 * The probes inside servers, which read TLS connections: see inside.bpf.h. A server has a process for each
 * connection, so they are on its program's file, once however many servers run it. Only TLS connections reach
 * them, so they stay for as long as such a server does. Each server is one of the set's targets.
 */
#pragma once

#include "probes/probe_set.h"

#define POSTGRES_SERVERS_MAX 64

struct postgres_bpf;
struct postgres_servers;

/* Any thread. */
int postgres_servers_new(struct probe *probe, struct postgres_bpf *bpf, struct postgres_servers **ret);
/* Helper thread, once the set's jobs are done. */
void postgres_servers_free(struct postgres_servers *servers);

/* `pid` is a server, or one of its backends. */
void postgres_servers_watch(struct postgres_servers *servers, pid_t pid, const char *name);

/* Lets go of the servers that have ended, or with `all` of every one. */
void postgres_servers_review(struct postgres_servers *servers, bool all);
