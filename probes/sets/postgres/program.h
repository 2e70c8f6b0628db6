/* Where the probes go in a server's program. Reading that is a file job, so the struct owns all that it
 * touches. */
#pragma once

#include <sys/types.h>

#include "probes/host/code.h"
#include "probes/host/file_id.h"
#include "probes/host/uprobe.h"

enum program_function {
	PROGRAM_WRITE,
	PROGRAM_READ,
	PROGRAM_FUNCTIONS,
};

struct program {
	void *user;
	pid_t pid;
	struct file_resolver *resolver;

	/* What was found. -ENOPKG: it has no TLS. -ENOEXEC: its code cannot be followed. */
	int result;
	int reference, lease;
	struct file_id id;
	struct program_sites {
		struct uprobe_site entry;
		struct code_results results; /* with offsets in the file in place of addresses */
	} functions[PROGRAM_FUNCTIONS];
};

/* NULL when memory has run out. */
struct program *program_new(struct file_resolver *resolver, pid_t pid, void *user);
void program_free(struct program *program);
void program_read(void *job);
