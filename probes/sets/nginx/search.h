/*
 * Keeps the probes on exactly those nginx binaries that some process in the scope runs. All of this runs in
 * the set's jobs, and the main thread may use the struct between them. It never waits for a binary's file
 * system: a file that it has not seen before leaves as a reading to be made, and comes back to a later job.
 */
#pragma once

#include "base/table.h"
#include "probes/sets/nginx/binary.h"

#define NGINX_BINARIES_MAX 64 /* with probes */
#define NGINX_FILES_MAX 200   /* with or without, and as many again that are being read */
#define NGINX_VIEWS_MAX 8192  /* of those files, each through one mount */

struct nginx_search {
	struct processes_bpf *bpf;
	struct nginx_shared shared;
	struct file_resolver *resolver;
	struct table views;
	struct nginx_binary *binaries;
	size_t readings; /* that have left and not come back */

	/* From the main thread. */
	struct string_list patterns; /* `binaries`, and where its paths lead */
	bool patterns_changed;
	struct nginx_reading *read;
	size_t stuck_readings;
	bool rescan; /* look at the processes, and not only at `read` */

	/* To the main thread. */
	struct nginx_reading *to_read;
	struct nginx_binary *released; /* detached, and to be freed */
	int error;		       /* the search was cut short, and must be repeated */
	bool too_many;		       /* a binary was left without probes */
	bool crowded;		       /* a file was left unread */
	bool lingering;		       /* a binary that nothing runs is kept until the readings are back */
	uint64_t unfinished;	       /* requests whose worker died */
};

int nginx_search_load(struct nginx_search *search, struct probe *probe);
void nginx_search_unload(struct nginx_search *search, struct probe *probe);

/* Attaches to the binaries that have been read, cleans up after processes that have exited, and lets go. */
void nginx_search_run(struct nginx_search *search, struct probe *probe);
