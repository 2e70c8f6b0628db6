/*
 * Puts the programs of tls.bpf.h on the OpenSSL that a process has loaded, for that process alone, or on a
 * library for all who use it. It takes them off when the process ends, and moves them when the file is
 * replaced. Each process and library is one of the set's targets. It knows no protocol.
 */
#pragma once

#include <sys/types.h>

#include "probes/probe_set.h"

/* For servers, and as many again for clients: processes that are remembered, and those that may have probes.
 */
#define TLS_PROCESSES_MAX 96
#define TLS_PROBED_MAX 32

struct tls_programs {
	const struct bpf_program *read, *write, *read_ex, *write_ex;
	const struct bpf_program *leave;
};

enum tls_side {
	TLS_CLIENT,
	TLS_SERVER,
};

enum tls_urgency {
	TLS_IF_IT_STAYS, /* at the next tick, which spares short-lived clients; a target only if it has
			    OpenSSL */
	TLS_NOW,
	TLS_IN_USE, /* now, and it is a failure if it has no OpenSSL */
};

struct tls_watcher;

/* Any thread. `on_failure` is told of processes that use TLS and cannot be probed. */
struct tls_watcher *tls_watcher_new(struct probe *probe, const struct tls_programs *programs,
				    void (*on_failure)(struct probe *probe, pid_t pid));
/* Helper thread, once the set's jobs are done. */
void tls_watcher_free(struct tls_watcher *watcher);

/* Probes just these libraries from now on, in every process that uses them. */
int tls_watch_libraries(struct tls_watcher *watcher, const struct string_list *paths);

/* Cheap to repeat. */
void tls_watch_process(struct tls_watcher *watcher, pid_t pid, const char *name, enum tls_side side,
		       enum tls_urgency urgency);
void tls_forget_processes(struct tls_watcher *watcher);

/* For the set's hooks of the same names. */
void tls_watcher_tick(struct tls_watcher *watcher);
void tls_watcher_on_writer(struct tls_watcher *watcher);
