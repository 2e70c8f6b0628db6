/* The commands of sonde. Each gets the arguments from its own name on, and returns the exit status. */
#pragma once

#include <stdlib.h>

#define EXIT_USAGE 2

struct sink;

/* `sonde run`, with one more sink for its records, or NULL. */
int daemon_run(int argc, char **argv, struct sink *sink);

int command_run(int argc, char **argv);
int command_check(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_trace(int argc, char **argv);
int command_events(int argc, char **argv);
int command_top(int argc, char **argv);
