/*
 * The tables of variables, headers and directives in an nginx binary. They hold offsetof() values beside
 * their names, and stripping leaves them in.
 */
#pragma once

#include "probes/host/elf_file.h"
#include "probes/sets/nginx/getter.h"

/* No offset into a request or a configuration comes near this. */
#define NGINX_OFFSET_MAX 8192

struct nginx_tables {
	struct elf_file *file;
	struct elf_data data; /* from elf_file_data() */
	unsigned name_reads;
};

bool nginx_has_variable(struct nginx_tables *t, const char *name);

/* These give 0 for "not found"; no field that we ask about comes first. */
uint32_t nginx_variable_offset(struct nginx_tables *t, const char *name);
uint32_t nginx_request_header_offset(struct nginx_tables *t, const char *name);
uint32_t nginx_response_header_offset(struct nginx_tables *t, const char *name);
uint32_t nginx_server_directive_offset(struct nginx_tables *t, const char *name);

/* The code behind the first variable of that name; none if there is no such variable. */
struct nginx_getter nginx_variable_getter(struct nginx_tables *t, const char *name);
/* Whether the code behind any variable of that name loads the word at this offset from some pointer. */
bool nginx_variable_loads(struct nginx_tables *t, const char *name, uint32_t offset);

/* Whether the symbol is an array of ngx_str_t that starts with these, which end in NULL. */
bool nginx_has_strings(struct nginx_tables *t, const char *symbol, const char *const *strings);
