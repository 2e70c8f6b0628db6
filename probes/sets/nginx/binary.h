/* One nginx binary and the probes on it. Everything but nginx_binary_refresh() runs on a helper thread. */
#pragma once

#include "probes/host/kernel_types.h"
#include "probes/probe_set.h"
#include "probes/sets/nginx/reading.h"

enum nginx_binary_state {
	NGINX_BINARY_FAILED,
	NGINX_BINARY_ATTACHED,
	NGINX_BINARY_FOREIGN, /* not nginx after all; remembered so as not to be read again */
};

struct nginx_probes {
	struct requests_bpf *bpf;
	struct uprobe_link *links[NGINX_HOOKS];
};

struct nginx_binary {
	struct nginx_binary *next;
	struct file_id id;
	int reference, lease;
	struct file_stamp stamp; /* when it was read */
	struct table_key view;	 /* that those, and its probes, go through */
	bool view_in_use;	 /* by some process, at the last search */
	pid_t runner;		 /* a process that ran it then, through that view if possible; or 0 */
	char name[NGINX_BINARY_NAME_SIZE];

	enum nginx_binary_state state;
	struct nginx_findings findings;
	bool used[NGINX_HOOKS];
	struct nginx_probes probes;
	struct buffer detail; /* how it is watched, or why it is not */
	bool degraded;
	bool transient; /* the failure may pass */

	bool published, warned_of_ends, warned_of_layout, warned_of_upstreams, warned_of_move;
};

/* What the programs of every binary are loaded with. */
struct nginx_shared {
	const struct bpf_object *maps;
	struct kernel_types *types;
};

/* From the set's `load`. It has called probe_fail() if it fails. */
int nginx_shared_init(struct nginx_shared *shared, struct probe *probe, const struct bpf_object *maps);

/* Takes the reading's descriptors and attaches, leaving the outcome in `state` and `detail`. NULL: no memory.
 */
struct nginx_binary *nginx_binary_new(struct probe *probe, const struct nginx_shared *shared,
				      struct nginx_reading *reading);
/*
 * Lets go of its view, and takes the descriptors of a reading of the same file through another. Each request
 * is counted once meanwhile. If it fails, the binary stays where it was.
 */
int nginx_binary_move(struct nginx_binary *binary, struct probe *probe, const struct nginx_shared *shared,
		      struct nginx_reading *reading);
/* For detaching many at once: finish the removals, and then call the next. */
void nginx_binary_begin_detaching(struct nginx_binary *binary, struct uprobe_removals *removals);
void nginx_binary_detach(struct nginx_binary *binary, struct probe *probe);
void nginx_binary_free(struct nginx_binary *binary);

/* Whether the file was written to since it was read. */
bool nginx_binary_changed(const struct nginx_binary *binary);

/* Main thread, every tick: keeps its clock and its entry among the set's targets current, and logs news. */
void nginx_binary_refresh(struct nginx_binary *binary, struct probe *probe);
