/* Which programs are taken for nginx. `extra` is the setting `binaries`: globs on file names or paths. */
#pragma once

#include "config/setting.h"

enum nginx_match {
	NGINX_MATCH_NO,
	NGINX_MATCH_MAYBE, /* nginx-debug or nginx.old, but nginx-agent too: the file itself must tell */
	NGINX_MATCH_YES,
};

enum nginx_match nginx_match_path(const struct string_list *extra, const char *path);

/* Whether some path that ends in this file name could match, or the file could be a loader running one. */
bool nginx_name_is_of_interest(const struct string_list *extra, const char *name);

/* The dynamic loader, which is a process's "exe" when it was started as `ld.so PROGRAM`. */
bool nginx_is_loader(const char *path);

bool nginx_binary_pattern_check(const char *pattern, struct buffer *why);
