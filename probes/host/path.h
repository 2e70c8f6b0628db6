/* Puts paths together from what probes/bpf/path.bpf.h sends. */
#pragma once

#include "base/buffer.h"

/* Appends "/a/b/c" for "c\0b\0a\0", and "/" for no names. If the walk was not `whole`, it starts ".../". */
void path_put_names(struct buffer *out, const char *names, size_t size, bool whole);

/*
 * Resolves `name` against the absolute path that is the whole of `path`, by text alone: "." and doubled
 * slashes go, and ".." removes a name. A leading slash in `name` means nothing here.
 */
void path_extend(struct buffer *path, const char *name, size_t size);
