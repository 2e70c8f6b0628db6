/*
 * The request's layout changes with the version and the build options. But nginx's tables of variables,
 * headers and directives hold offsetof() values beside their names, and stripping leaves them in. The
 * fields we need are either in those tables, or a fixed distance from one that is.
 */
#include "probes/sets/nginx/layout.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

/* No offset into a request or a configuration comes near this. */
#define OFFSET_MAX 8192
/* A real binary has a few hundred words that look like the start of a wanted name. */
#define NAME_READS_MAX 100000
#define GETTER_BYTES 128
#define SERVER_SCOPE 8 /* NGX_HTTP_SRV_CONF_OFFSET */

enum {
	WORD = 8,
	STRING = 16 /* ngx_str_t */
};

/* Every table entry starts with an ngx_str_t; these are the positions of other words in it. */
enum {
	VARIABLE_SETTER = 2,
	VARIABLE_GETTER,
	VARIABLE_DATA
};
enum {
	DIRECTIVE_TYPE = 2,
	DIRECTIVE_SETTER,
	DIRECTIVE_SCOPE,
	DIRECTIVE_OFFSET
};
enum {
	HEADER_OFFSET = 2,
	HEADER_WORDS = 3
};
enum {
	ENTRY_WORDS_MAX = 6
};

struct tables {
	struct elf_file *file;
	struct elf_data data;
	unsigned name_reads;
};

static bool has_name(struct tables *t, const uint64_t *entry, const char *name)
{
	size_t length = strlen(name);
	char text[32];

	return entry[0] == length && entry[1] > OFFSET_MAX && t->name_reads++ < NAME_READS_MAX &&
	       elf_file_read(t->file, entry[1], text, length + 1) == 0 && memcmp(text, name, length + 1) == 0;
}

static bool is_code(struct tables *t, uint64_t address)
{
	uint64_t unused;

	return address != 0 && elf_file_code_offset(t->file, address, &unused) == 0;
}

static bool is_offset(uint64_t word)
{
	return word < OFFSET_MAX && word % WORD == 0;
}

/* A name such as limit_rate is in several tables. Only a variable has code, or nothing, after its name. */
static bool is_variable(struct tables *t, const uint64_t *entry)
{
	return is_offset(entry[VARIABLE_DATA]) && is_code(t, entry[VARIABLE_GETTER]) &&
	       (entry[VARIABLE_SETTER] == 0 || is_code(t, entry[VARIABLE_SETTER]));
}

static bool is_server_directive(struct tables *t, const uint64_t *entry)
{
	return entry[DIRECTIVE_TYPE] != 0 && entry[DIRECTIVE_SCOPE] == SERVER_SCOPE &&
	       is_offset(entry[DIRECTIVE_OFFSET]) && is_code(t, entry[DIRECTIVE_SETTER]);
}

/* The first entry of that name and kind that comes after `after`, which may be NULL. */
static const uint64_t *find_entry(struct tables *t, const char *name,
				  bool (*is_of_kind)(struct tables *, const uint64_t *),
				  const uint64_t *after)
{
	for (size_t i = after ? after - t->data.words + 1 : 0; i + ENTRY_WORDS_MAX <= t->data.count; i++) {
		const uint64_t *entry = &t->data.words[i];

		if (has_name(t, entry, name) && is_of_kind(t, entry))
			return entry;
	}
	return NULL;
}

static const uint64_t *find_variable(struct tables *t, const char *name)
{
	return find_entry(t, name, is_variable, NULL);
}

/* This and header_offset() give 0 for "not found"; no field that we ask about comes first. */
static uint32_t variable_offset(struct tables *t, const char *name)
{
	const uint64_t *entry = find_variable(t, name);

	return entry ? entry[VARIABLE_DATA] : 0;
}

static uint32_t header_offset(struct tables *t, const char *name)
{
	struct elf_symbol table;

	if (elf_file_symbol(t->file, "ngx_http_headers_out", &table) < 0 || table.address < t->data.address)
		return 0;
	for (uint64_t i = (table.address - t->data.address) / WORD; i + HEADER_WORDS <= t->data.count;
	     i += HEADER_WORDS) {
		const uint64_t *entry = &t->data.words[i];

		if (entry[0] == 0)
			break;
		if (entry[HEADER_OFFSET] < OFFSET_MAX && has_name(t, entry, name))
			return entry[HEADER_OFFSET];
	}
	return 0;
}

/* Whether the code behind a variable loads the word at this offset from some pointer. */
static bool getter_reads(struct tables *t, const uint64_t *variable, uint32_t offset)
{
	bool x86 = elf_file_machine(t->file) == EM_X86_64;
	uint8_t code[GETTER_BYTES];

	if (elf_file_read(t->file, variable[VARIABLE_GETTER], code, sizeof(code)) < 0)
		return false;
	for (size_t i = 0; i + sizeof(uint32_t) <= sizeof(code); i += x86 ? 1 : 4) {
		uint32_t word;

		/* A 32-bit displacement on x86-64; LDR Xt, [Xn, #offset] on arm64. */
		memcpy(&word, code + i, sizeof(word));
		if (x86 ? word == offset : (word & ~0x3ffU) == (0xf9400000U | offset / WORD << 10))
			return true;
	}
	return false;
}

/* The stream module, if it is built in, has a $status too. */
static bool status_getter_reads(struct tables *t, uint32_t offset)
{
	const uint64_t *variable = NULL;

	while ((variable = find_entry(t, "status", is_variable, variable)))
		if (getter_reads(t, variable, offset))
			return true;
	return false;
}

/* start_sec, start_msec, method, http_version, request_line, uri, args, exten, unparsed_uri, method_name */
static const char *derive_request_line(struct tables *t, struct nginx_layout *layout)
{
	uint32_t uri = variable_offset(t, "uri");

	layout->client_uri = variable_offset(t, "request_uri");
	if (uri == 0 || layout->client_uri == 0)
		return "its table of variables has no $uri or $request_uri";
	if (uri < 256 || uri + 5 * STRING > NGINX_REQUEST_WORDS * WORD ||
	    layout->client_uri != uri + 3 * STRING || variable_offset(t, "args") != uri + STRING)
		return "$uri, $args and $request_uri are not laid out as in nginx";

	/* Tengine adds raw_uri before uri and start_usec after start_msec, each with a variable to match. */
	layout->request_line = uri - STRING;
	if (variable_offset(t, "raw_uri") == layout->request_line)
		layout->request_line -= STRING;
	layout->method = layout->request_line - 2 * WORD;
	layout->start = layout->method - (find_variable(t, "request_time_usec") ? 3 : 2) * WORD;
	layout->size = layout->client_uri + 2 * STRING;
	return NULL;
}

/* headers_out: ..., status, status_line, server, ..., cache_control */
static const char *derive_status(struct tables *t, struct nginx_layout *layout)
{
	uint32_t in_request = variable_offset(t, "sent_http_cache_control");
	uint32_t in_headers = header_offset(t, "Cache-Control"), server = header_offset(t, "Server");

	if (in_request == 0)
		return "its table of variables has no $sent_http_cache_control";
	if (in_headers == 0 || server == 0)
		return "its table of response headers, ngx_http_headers_out, is missing";
	if (server < STRING + WORD || server >= in_headers || in_headers >= in_request ||
	    in_request >= layout->start)
		return "its response headers are not laid out as in nginx";
	layout->status = in_request - in_headers + server - STRING - WORD;

	/* limit_rate, limit_rate_after, header_size, request_length, err_status */
	uint32_t guess = variable_offset(t, "limit_rate") + 4 * WORD;
	if (guess >= layout->size && guess < NGINX_REQUEST_WORDS * WORD && status_getter_reads(t, guess)) {
		layout->error_status = guess;
		layout->size = guess + WORD;
	}
	return NULL;
}

/* A server's name is just before connection_pool_size, unless a fork has put more between them. */
static const char *derive_server_name(struct tables *t, struct nginx_layout *layout)
{
	enum {
		BEFORE_1_15 = 48,
		SINCE_1_15 = 64
	};
	const uint64_t *next = find_entry(t, "connection_pool_size", is_server_directive, NULL);

	if (!next || next[DIRECTIVE_OFFSET] < BEFORE_1_15 + STRING)
		return "its server configuration is not laid out as in nginx";
	layout->server_name = next[DIRECTIVE_OFFSET] < SINCE_1_15 + STRING ? BEFORE_1_15 : SINCE_1_15;
	return NULL;
}

const char *nginx_layout_derive(struct elf_file *file, struct nginx_layout *ret)
{
	struct tables t = { .file = file };
	struct nginx_layout layout = { 0 };
	struct elf_symbol clock;
	const char *problem;

	*ret = layout;
	if (elf_file_symbol(file, "ngx_cached_time", &clock) < 0)
		return "the symbol ngx_cached_time is missing";
	if (elf_file_data(file, &t.data) < 0)
		return "its data segment is malformed or too large";
	layout.clock = clock.address;

	problem = derive_request_line(&t, &layout);
	if (!problem)
		problem = derive_status(&t, &layout);
	if (!problem)
		problem = derive_server_name(&t, &layout);
	if (!problem)
		*ret = layout;
	free(t.data.words);
	return problem;
}

bool nginx_layout_is_nginx(struct elf_file *file)
{
	struct tables t = { .file = file };

	if (elf_file_data(file, &t.data) < 0)
		return false;

	bool found = find_variable(&t, "nginx_version") != NULL;
	free(t.data.words);
	return found;
}
