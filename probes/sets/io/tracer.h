/* The io set under `sonde trace`: turns events into records, or into the table of --top. */
#pragma once

#include "probes/sets/io/io_event.h"
#include "probes/sets/io/programs.h"

extern const struct field io_fields[];

struct io_tracer;

/* Helper thread. NULL when memory has run out. */
struct io_tracer *io_tracer_new(struct probe *probe, struct io_programs *programs);
void io_tracer_free(struct io_tracer *tracer);

/* A path or a stack, which later completions name by its id. */
void io_tracer_note(struct io_tracer *tracer, const struct io_header *event, size_t size);
void io_tracer_completion(struct probe *probe, struct io_tracer *tracer, const struct io_completion *event);
void io_tracer_draw(struct io_tracer *tracer, struct buffer *out);
