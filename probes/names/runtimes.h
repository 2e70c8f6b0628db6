/* Reads what containers are called from the files of their runtimes. All of it can block. */
#pragma once

#include "config/setting.h"
#include "probes/names/cgroup_name.h"

#define CONTAINER_NAME_BYTES_MAX 512

/* In the order in which they are asked. The first to give a name wins. */
enum runtime_place {
	PLACE_DOCKER,
	PLACE_CONTAINERD,
	PLACE_STORAGE,
	PLACE_KUBELET,
	PLACE_HOMES,
	PLACES
};

struct runtime_places {
	struct string_list directories[PLACES]; /* patterns, as for glob() */
};

enum {
	NAME_CONTAINER,
	NAME_IMAGE,
	NAME_POD,
	NAME_NAMESPACE,
	NAMES
};

struct runtime_query {
	char id[CONTAINER_ID_DIGITS + 1];
	char pod_uid[37];
	uid_t user; /* whose home may name it; 0 for nobody's */

	char *names[NAMES]; /* NULL where none was found */
	char *problem;	    /* the first file that could not be read, and why; or NULL */
};

void runtimes_read(const struct runtime_places *places, struct runtime_query *queries, size_t count);
void runtime_query_clear(struct runtime_query *query);
