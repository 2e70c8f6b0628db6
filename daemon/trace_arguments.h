/* The command line of `sonde trace`. */
#pragma once

#include "daemon/settings.h"
#include "daemon/tracer.h"

/* Starts zeroed. */
struct trace_arguments {
	struct trace_options options;
	struct settings settings; /* with only the chosen sets enabled */
	uint64_t duration_ns;	  /* 0 for no end */
	regex_t pattern, caseless_pattern;
};

/* Returns CARRY_ON, or the exit status after printing the help or logging the fault. */
int trace_arguments_parse(struct trace_arguments *arguments, int argc, char **argv);
void trace_arguments_clear(struct trace_arguments *arguments);
