/* Reads the layout of nginx's request out of a binary, stripped or not. */
#pragma once

#include "probes/host/elf_file.h"
#include "probes/sets/nginx/events.h"

/*
 * Returns NULL with `ret` filled in, or the reason why not with `ret` zeroed: the probes then give
 * latency only.
 */
const char *nginx_layout_derive(struct elf_file *file, struct nginx_layout *ret);

/* Whether this is nginx or a fork of it, as opposed to another program with a name like it. */
bool nginx_layout_is_nginx(struct elf_file *file);
