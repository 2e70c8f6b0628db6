/* One nginx binary and the probes on it. Everything but nginx_binary_refresh() runs on the helper thread. */
#pragma once

#include <sys/stat.h>

#include "probes/host/process.h"
#include "probes/probe_set.h"

/* In the order of attaching: no request is seen to start unless its end will be seen too. */
enum nginx_hook {
	NGINX_HOOK_END,
	NGINX_HOOK_SPECIAL,
	NGINX_HOOK_START,
	NGINX_HOOKS,
};

enum nginx_binary_state {
	NGINX_BINARY_FAILED,
	NGINX_BINARY_ATTACHED,
	NGINX_BINARY_FOREIGN, /* not nginx after all; remembered so as not to be read again */
};

struct nginx_binary {
	struct nginx_binary *next;
	struct file_id id;
	int fd;
	struct stat stat; /* when it was read */
	pid_t witness;	  /* a process that ran it at the last search, or 0 */
	char name[256];	  /* for people: its path and first PID */

	enum nginx_binary_state state;
	struct requests_bpf *bpf;
	struct bpf_link *links[NGINX_HOOKS];
	struct buffer detail; /* how it is watched, or why it is not */
	bool degraded;
	bool transient; /* the failure may pass */

	bool published, warned_of_ends, warned_of_layout;
};

/* What nginx_binary_attach() needs to know besides the binary. */
struct nginx_attach {
	struct probe *probe;
	const struct processes_bpf *shared;
	const char *path; /* as the witness sees it */
	bool certain;	  /* its name says that it is nginx */
};

/* Takes `fd`, also when it returns NULL for want of memory. */
struct nginx_binary *nginx_binary_new(int fd, struct file_id id, pid_t pid, const char *path);
/* Leaves the outcome in `state` and `detail`. */
void nginx_binary_attach(struct nginx_binary *binary, const struct nginx_attach *how);
void nginx_binary_detach(struct nginx_binary *binary, struct probe *probe);
void nginx_binary_free(struct nginx_binary *binary);

/* Whether the file was written to since it was read. */
bool nginx_binary_changed(const struct nginx_binary *binary);

/* Main thread, every tick: keeps its clock and its entry among the set's targets current, and logs news. */
void nginx_binary_refresh(struct nginx_binary *binary, struct probe *probe);
