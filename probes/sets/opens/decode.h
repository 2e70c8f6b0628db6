/* Reads an opens event: its paths and its flags. */
#pragma once

#include "base/buffer.h"
#include "probes/sets/opens/event.h"

/* The name as it was given, terminated; NULL if it was not read. */
const char *opens_name(const struct opens_event *event, size_t size);

/* Makes `path` the absolute path, by text alone. Returns false if that is not known. */
bool opens_full_path(const struct opens_event *event, size_t size, struct buffer *path);

/* For an event with OPENS_REAL_PATH: makes `path` that path, or empty if that fails. */
void opens_real_path(const struct opens_event *event, size_t size, struct buffer *path);

/* Appends "O_WRONLY|O_CREAT". */
void opens_put_flags(struct buffer *out, uint64_t flags);

/* A shell pattern in which * also matches "/". */
bool opens_watch_matches(const char *pattern, const char *path);
