/* Reading a binary to see where its probes would go. This is a file job, so it owns all that it touches. */
#pragma once

#include "base/table.h"
#include "probes/host/file_id.h"
#include "probes/host/process.h"
#include "probes/host/uprobe.h"
#include "probes/sets/nginx/events.h"

#define NGINX_BINARY_NAME_SIZE 256

/* In the order of attaching: no request is seen to start unless its end will be seen too. */
enum nginx_hook {
	NGINX_HOOK_END,
	NGINX_HOOK_SPECIAL,
	NGINX_HOOK_START,
	NGINX_HOOKS,
};

extern const char *const nginx_hook_functions[NGINX_HOOKS];

/* Where a binary's probes go, and what they read. */
struct nginx_findings {
	struct uprobe_site sites[NGINX_HOOKS];
	bool found[NGINX_HOOKS];
	struct nginx_layout layout;
	const char *layout_problem;
};

struct nginx_reading {
	struct nginx_reading *next;
	struct file_resolver *resolver;
	int reference;
	struct file_stamp stamp;
	struct table_key view;		   /* the file and the mount that it is read through */
	pid_t pid;			   /* that runs it */
	char path[PATH_MAX];		   /* as that process sees it */
	char name[NGINX_BINARY_NAME_SIZE]; /* for people: the path and the PID */
	bool certain;			   /* its name says that it is nginx */

	/* The main thread's. */
	struct nginx_discovery *owner;
	bool stuck;

	/* What was found. */
	int open_error; /* if so, nothing else was */
	struct file_id id;
	int lease; /* see file_hold_off_writers() */
	int read_error;
	bool foreign; /* not nginx after all */
	bool usable;  /* a program for this CPU */
	struct nginx_findings findings;
};

/* Takes `reference`, also when it returns NULL for want of memory. */
struct nginx_reading *nginx_reading_new(struct file_resolver *resolver, int reference,
					const struct file_stamp *stamp, pid_t pid, const char *path,
					bool certain);
void nginx_reading_free(struct nginx_reading *reading);

void nginx_read(void *job);
