/*
 * The service that captures the bytes of sockets, plain and decrypted, and gives each socket to the protocol
 * that speaks on it. A set lists it among its `services`, makes its programs with protocol.bpf.h, and
 * registers them here.
 */
#pragma once

#include "probes/core/service.h"
#include "probes/sockets/capture_event.h"
#include "probes/sockets/tls.h"

extern const struct probe_service capture_service;

struct capture_programs {
	struct bpf_program *ask, *call, *entry, *tls_ask, *tls_call;
};

/* Those that CAPTURE_PROTOCOL(name) has made in a skeleton. */
#define CAPTURE_PROGRAMS(skeleton, name)                                                                     \
	((struct capture_programs){ (skeleton)->progs.name##_ask, (skeleton)->progs.name##_call,             \
				    (skeleton)->progs.name##_entry, (skeleton)->progs.name##_tls_ask,        \
				    (skeleton)->progs.name##_tls_call })

struct capture_protocol {
	struct capture_programs programs;

	/* The rest is optional. */
	/* To have NAME_write_begins() called. Every syscall on the machine then pays for two hooks. */
	bool wants_write_starts;
	/* The names of its servers' processes, in which a last "*" stands for any rest. Ends at a NULL. */
	const char *server_names[CAPTURE_SERVER_NAMES_MAX];
	/* Such a process is running, or is starting. It may be told more than once. */
	void (*on_server)(struct probe *probe, pid_t pid, const char *name);
};

/* For the set's `load`, before probe_load(). It has called probe_fail() if it fails. */
int capture_prepare(struct probe *probe, struct capture_programs programs);
/* For the set's `start`; `protocol` is copied. It has called probe_fail() if it fails. */
int capture_register(struct probe *probe, const struct capture_protocol *protocol);
/* For the set's `stop`. */
void capture_unregister(struct probe *probe);

/* Has `on_server` told again of those that are running. */
int capture_look_for_servers(struct probe *probe);

/* Any thread. Has every socket that no protocol follows classified anew. */
int capture_look_again(const struct probe *probe);

/* Any thread. What tls_watcher_new() needs. */
struct tls_programs capture_tls_programs(const struct probe *probe);
