/*
 * Keeps the probes on exactly those nginx binaries that some process in the scope runs. All of this runs on
 * the helper thread; the main thread may look at the struct between searches.
 */
#pragma once

#include "probes/sets/nginx/binary.h"

#define NGINX_BINARIES_MAX 64 /* with probes */
#define NGINX_FILES_MAX 200   /* with or without */

struct nginx_search {
	struct string_list patterns; /* `binaries`, and where its paths lead; constant after load */
	struct processes_bpf *bpf;
	struct file_resolver *resolver;
	struct nginx_binary *binaries;
	struct nginx_binary *released; /* detached; the main thread frees them */

	/* Of the last search. */
	int error; /* it was cut short, and must be repeated */
	bool too_many;
	uint64_t unfinished; /* requests whose worker died */
};

int nginx_search_load(struct nginx_search *search, struct probe *probe);
void nginx_search_unload(struct nginx_search *search, struct probe *probe);

/* Cleans up after processes that have exited, attaches to new binaries and releases unused ones. */
void nginx_search_run(struct nginx_search *search, struct probe *probe);
