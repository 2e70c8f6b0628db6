/* `sonde events io --top`: the daemon's answer, and what the command makes of it. */
#pragma once

#include "probes/sets/io/summary.h"

/* For each device, as IO_SUMMARY_ROWS. */
#define IO_ANSWER_ROWS 10000

/* `summary` is NULL if none is kept. */
int io_summary_answer(struct io_summary *summary, char *question, struct buffer *reply);

int io_summary_print(struct summary_request *request, const struct buffer *answer, struct buffer *out);
