#include "probes/sets/nginx/tables.h"

#include <string.h>

#include "base/macros.h"

/* A real binary has a few thousand words that look like the start of a wanted name. */
#define NAME_READS_MAX 100000
#define NAMESAKES_MAX 4
#define SERVER_SCOPE 8 /* NGX_HTTP_SRV_CONF_OFFSET */
#define WORD 8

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
	RESPONSE_HEADER_WORDS = 3,
	REQUEST_HEADER_WORDS = 4
};
enum {
	ENTRY_WORDS_MAX = 6
};

static bool has_name(struct nginx_tables *t, const uint64_t *entry, const char *name)
{
	size_t length = strlen(name);
	char text[32];

	return entry[0] == length && entry[1] > NGINX_OFFSET_MAX && t->name_reads++ < NAME_READS_MAX &&
	       elf_file_read(t->file, entry[1], text, length + 1) == 0 && memcmp(text, name, length + 1) == 0;
}

static bool is_code(struct nginx_tables *t, uint64_t address)
{
	uint64_t unused;

	return address != 0 && elf_file_code_offset(t->file, address, &unused) == 0;
}

static bool is_offset(uint64_t word)
{
	return word < NGINX_OFFSET_MAX && word % WORD == 0;
}

/* A name such as limit_rate is in several tables. Only a variable has code, or nothing, after its name. */
static bool is_variable(struct nginx_tables *t, const uint64_t *entry)
{
	return entry[VARIABLE_DATA] < NGINX_OFFSET_MAX && is_code(t, entry[VARIABLE_GETTER]) &&
	       (entry[VARIABLE_SETTER] == 0 || is_code(t, entry[VARIABLE_SETTER]));
}

static bool is_server_directive(struct nginx_tables *t, const uint64_t *entry)
{
	return entry[DIRECTIVE_TYPE] != 0 && entry[DIRECTIVE_SCOPE] == SERVER_SCOPE &&
	       is_offset(entry[DIRECTIVE_OFFSET]) && is_code(t, entry[DIRECTIVE_SETTER]);
}

/* The first entry of that name and kind that comes after `after`, which may be NULL. */
static const uint64_t *find_entry(struct nginx_tables *t, const char *name,
				  bool (*is_of_kind)(struct nginx_tables *, const uint64_t *),
				  const uint64_t *after)
{
	for (size_t i = after ? after - t->data.words + 1 : 0; i + ENTRY_WORDS_MAX <= t->data.count; i++) {
		const uint64_t *entry = &t->data.words[i];

		if (has_name(t, entry, name) && is_of_kind(t, entry))
			return entry;
	}
	return NULL;
}

static const uint64_t *find_variable(struct nginx_tables *t, const char *name)
{
	return find_entry(t, name, is_variable, NULL);
}

bool nginx_has_variable(struct nginx_tables *t, const char *name)
{
	return find_variable(t, name) != NULL;
}

uint32_t nginx_variable_offset(struct nginx_tables *t, const char *name)
{
	const uint64_t *entry = find_variable(t, name);

	return entry && is_offset(entry[VARIABLE_DATA]) ? entry[VARIABLE_DATA] : 0;
}

uint32_t nginx_server_directive_offset(struct nginx_tables *t, const char *name)
{
	const uint64_t *entry = find_entry(t, name, is_server_directive, NULL);

	return entry ? entry[DIRECTIVE_OFFSET] : 0;
}

/* The index of its first word; the count of words if it is not among them. */
static size_t find_symbol(struct nginx_tables *t, const char *name)
{
	struct elf_symbol symbol;

	if (elf_file_symbol(t->file, name, &symbol) < 0 || symbol.address < t->data.address)
		return t->data.count;
	return MIN((symbol.address - t->data.address) / WORD, t->data.count);
}

static uint32_t header_offset(struct nginx_tables *t, const char *table, size_t words, const char *name)
{
	for (size_t i = find_symbol(t, table); i + words <= t->data.count && t->data.words[i]; i += words) {
		const uint64_t *entry = &t->data.words[i];

		if (entry[HEADER_OFFSET] < NGINX_OFFSET_MAX && has_name(t, entry, name))
			return entry[HEADER_OFFSET];
	}
	return 0;
}

uint32_t nginx_request_header_offset(struct nginx_tables *t, const char *name)
{
	return header_offset(t, "ngx_http_headers_in", REQUEST_HEADER_WORDS, name);
}

uint32_t nginx_response_header_offset(struct nginx_tables *t, const char *name)
{
	return header_offset(t, "ngx_http_headers_out", RESPONSE_HEADER_WORDS, name);
}

bool nginx_has_strings(struct nginx_tables *t, const char *symbol, const char *const *strings)
{
	for (size_t i = find_symbol(t, symbol); *strings; strings++, i += 2)
		if (i + 2 > t->data.count || !has_name(t, &t->data.words[i], *strings))
			return false;
	return true;
}

/* A stripped binary does not say where a function ends. It is no later than the next that a table names. */
static struct nginx_getter read_getter(struct nginx_tables *t, const uint64_t *variable)
{
	struct nginx_getter getter = { .machine = elf_file_machine(t->file), .size = sizeof(getter.code) };
	uint64_t start = variable[VARIABLE_GETTER];

	for (size_t i = 0; i < t->data.count; i++)
		if (t->data.words[i] > start)
			getter.size = MIN(getter.size, t->data.words[i] - start);
	if (elf_file_read(t->file, start, getter.code, getter.size) < 0)
		getter.size = 0;
	return getter;
}

struct nginx_getter nginx_variable_getter(struct nginx_tables *t, const char *name)
{
	const uint64_t *variable = find_variable(t, name);

	return variable ? read_getter(t, variable) : (struct nginx_getter){ 0 };
}

/* The stream module, if it is built in, has many of the same names. */
bool nginx_variable_loads(struct nginx_tables *t, const char *name, uint32_t offset)
{
	const uint64_t *variable = NULL;

	for (int i = 0; i < NAMESAKES_MAX && (variable = find_entry(t, name, is_variable, variable)); i++) {
		struct nginx_getter getter = read_getter(t, variable);

		if (nginx_getter_loads(&getter, offset))
			return true;
	}
	return false;
}
