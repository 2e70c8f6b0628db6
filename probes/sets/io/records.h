/* Turns the io set's events into records, or into the table of --top. */
#pragma once

#include "probes/activity/activities.h"
#include "probes/sets/io/io_event.h"
#include "probes/sets/io/programs.h"

extern const struct field io_fields[];

struct io_records;

/* Helper thread. NULL when memory has run out. */
struct io_records *io_records_new(struct probe *probe, struct io_programs *programs);
void io_records_free(struct io_records *records);

/* A path or a stack, which later completions name by its id. */
void io_records_note(struct io_records *records, const struct io_header *event, size_t size);
/* Of its file, or NULL. Valid until the next note. */
const char *io_records_path(const struct probe *probe, struct io_records *records,
			    const struct io_completion *event);
/* `activities` may be NULL. */
void io_records_completion(struct probe *probe, struct io_records *records, struct activities *activities,
			   const struct io_completion *event, size_t size, struct series *timed);

/* For `sonde events`; a trace filters in the kernel. */
bool io_records_match(const void *settings, const struct record *record);
void io_records_draw(struct io_records *records, struct buffer *out);
