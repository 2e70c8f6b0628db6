/* Reads the layout of nginx's request out of a binary, stripped or not. */
#pragma once

#include "base/buffer.h"
#include "probes/host/elf_file.h"
#include "probes/sets/nginx/events.h"

/*
 * Returns NULL with `ret` filled in, or the reason why not with `ret` zeroed: the probes then give
 * latency only.
 */
const char *nginx_layout_derive(struct elf_file *file, struct nginx_layout *ret);

/* Appends a clause that names the fields of a record for which a derived layout has no place, if any. */
void nginx_layout_put_missing(const struct nginx_layout *layout, struct buffer *out);

/* $upstream_cache_status, by nginx's number less one. It ends in NULL. */
extern const char *const nginx_cache_statuses[];

/* Whether this is nginx or a fork of it, as opposed to another program with a name like it. */
bool nginx_layout_is_nginx(struct elf_file *file);
