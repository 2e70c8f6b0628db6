/* The command line of `sonde events`. */
#pragma once

#include "daemon/trace_arguments.h"

/* Starts zeroed. */
struct events_arguments {
	struct trace_arguments common;
	uint64_t since_ns, until_ns; /* since 1970; 0 for no such bound */
	const char *id;		     /* well formed, or NULL */
	bool follow, running, top;

	const char *since, *until; /* as they were typed */
};

/* Returns CARRY_ON, or the exit status after printing the help or logging the fault. */
int events_arguments_parse(struct events_arguments *arguments, int argc, char **argv);
