/* Where the probes go in a server's program. Reading that is a file job, so the struct owns all that it
 * touches. */
#pragma once

#include "probes/host/process.h"
#include "probes/host/uprobe.h"
#include "probes/sets/mysql/events.h"

struct server_reading {
	void *user;
	pid_t pid;

	/* What was found. -ENOPKG: it is no server that sonde knows. -ENOEXEC: see `problem`. */
	int result;
	const char *problem;
	int reference, lease;
	struct uprobe_site command, reply;
	struct mysql_server layout;
};

void server_read(void *job);

/* The same for a file that is open. */
int server_read_file(struct elf_file *file, struct server_reading *reading);
