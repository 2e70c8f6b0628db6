/*
 * Layouts that no build at hand has, in a miniature of nginx's binary. The integration tests check real
 * builds against their access logs.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <elf.h>
#include <string.h>
#include <sys/mman.h>

#include "base/macros.h"
#include "probes/sets/nginx/layout.h"

#define BASE 0x400000
#define ADDRESS(field) (BASE + offsetof(struct miniature, field))

/* One segment holds it all. */
struct miniature {
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	Elf64_Shdr sections[3];
	Elf64_Sym symbols[3];
	char strings[512];
	uint32_t getter[32];
	uint64_t headers[3][3];
	uint64_t entries[14][7];
	size_t strings_used, entries_used;
};

static uint64_t add_string(struct miniature *m, const char *text)
{
	size_t at = m->strings_used + 1;

	memcpy(m->strings + at, text, strlen(text) + 1);
	m->strings_used = at + strlen(text);
	return at;
}

static uint64_t *set_name(struct miniature *m, uint64_t *entry, const char *name)
{
	entry[0] = strlen(name);
	entry[1] = ADDRESS(strings) + add_string(m, name);
	return entry;
}

/* Adds a variable, or changes the offset in the last entry of that name. */
static uint64_t *put(struct miniature *m, const char *name, uint64_t offset)
{
	uint64_t *entry = NULL;

	for (size_t i = 0; i < m->entries_used; i++)
		if (strcmp(m->strings + (m->entries[i][1] - ADDRESS(strings)), name) == 0)
			entry = m->entries[i];
	if (!entry)
		entry = set_name(m, m->entries[m->entries_used++], name);
	entry[3] = ADDRESS(getter);
	entry[4] = offset;
	return entry;
}

static uint64_t *add(struct miniature *m, const char *name, const uint64_t words[static 4])
{
	uint64_t *entry = set_name(m, m->entries[m->entries_used++], name);

	memcpy(entry + 2, words, 4 * sizeof(*words));
	return entry;
}

static void add_symbol(struct miniature *m, size_t index, const char *name, uint64_t address)
{
	m->symbols[index] = (Elf64_Sym){ add_string(m, name), STT_OBJECT, 0, SHN_ABS, address, 8 };
}

static int make_stock(void **state)
{
	struct miniature *m = *state = calloc(1, sizeof(*m));
	FILE *self = fopen("/proc/self/exe", "re");

	assert_int_equal(fread(&m->header, sizeof(m->header), 1, self), 1);
	fclose(self);
	m->header.e_phoff = offsetof(struct miniature, segment);
	m->header.e_shoff = offsetof(struct miniature, sections);
	m->header.e_phnum = 1;
	m->header.e_shnum = 3;
	m->header.e_shstrndx = 2;
	m->segment = (Elf64_Phdr){ PT_LOAD, PF_R | PF_W | PF_X, 0, BASE, BASE, sizeof(*m), sizeof(*m), 8 };
	m->sections[1] = (Elf64_Shdr){ .sh_type = SHT_DYNSYM,
				       .sh_offset = offsetof(struct miniature, symbols),
				       .sh_size = sizeof(m->symbols),
				       .sh_link = 2 };
	m->sections[2] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
				       .sh_offset = offsetof(struct miniature, strings),
				       .sh_size = sizeof(m->strings) };
	add_symbol(m, 1, "ngx_http_headers_out", ADDRESS(headers));
	add_symbol(m, 2, "ngx_cached_time", 0x500000);

	set_name(m, m->headers[0], "Server")[2] = 136;
	set_name(m, m->headers[1], "Cache-Control")[2] = 232;
	put(m, "uri", 856);
	put(m, "args", 872);
	put(m, "request_uri", 904);
	put(m, "sent_http_cache_control", 672);
	/* The directive comes before the variable, and the stream module's $status reads something else. */
	add(m, "limit_rate", (uint64_t[]){ 0x1e000002, ADDRESS(getter), 16, 224 });
	add(m, "limit_rate", (uint64_t[]){ ADDRESS(getter), ADDRESS(getter), 1072, 3 });
	add(m, "status", (uint64_t[]){ 0, ADDRESS(strings), 0, 2 });
	add(m, "status", (uint64_t[]){ 0, ADDRESS(getter), 0, 2 });
	add(m, "connection_pool_size", (uint64_t[]){ 0x06000002, ADDRESS(getter), 8, 80 });
	/* A load from offset 1104. */
	m->getter[0] = m->header.e_machine == EM_X86_64 ? 0x878b4890 : 0;
	m->getter[1] = m->header.e_machine == EM_X86_64 ? 1104 : 0xf9422801;
	return 0;
}

static int free_miniature(void **state)
{
	free(*state);
	return 0;
}

static const char *derive(const struct miniature *m, struct nginx_layout *layout)
{
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	_cleanup_close_ int fd = memfd_create("nginx", MFD_CLOEXEC);

	assert_int_equal(write(fd, m, sizeof(*m)), sizeof(*m));
	assert_int_equal(elf_file_open(fd, &file), 0);
	return nginx_layout_derive(file, layout);
}

static void assert_refused(const struct miniature *m, const char *reason)
{
	struct nginx_layout layout, none = { 0 };
	const char *problem = derive(m, &layout);

	assert_non_null(problem);
	assert_non_null(strstr(problem, reason));
	assert_memory_equal(&layout, &none, sizeof(none));
}

static void derives_a_stock_layout(void **state)
{
	const struct nginx_layout expected = {
		.clock = 0x500000,
		.start = 808,
		.method = 824,
		.request_line = 840,
		.client_uri = 904,
		.status = 552,
		.error_status = 1104,
		.server_name = 64,
		.size = 1112,
	};
	struct nginx_layout layout;

	assert_null(derive(*state, &layout));
	assert_memory_equal(&layout, &expected, sizeof(layout));
}

static void allows_for_the_fields_that_tengine_adds(void **state)
{
	struct nginx_layout layout;

	put(*state, "raw_uri", 840);
	put(*state, "request_time_usec", 0);
	put(*state, "connection_pool_size", 8)[5] = 96;
	assert_null(derive(*state, &layout));
	assert_int_equal(layout.request_line, 824);
	assert_int_equal(layout.method, 808);
	assert_int_equal(layout.start, 784);
	assert_int_equal(layout.server_name, 64);
}

static void drops_an_error_status_that_the_code_does_not_confirm(void **state)
{
	struct nginx_layout layout;

	put(*state, "limit_rate", 1080);
	assert_null(derive(*state, &layout));
	assert_int_equal(layout.error_status, 0);
}

static void refuses_offsets_that_disagree(void **state)
{
	put(*state, "sent_http_cache_control", 896);
	assert_refused(*state, "response headers are not laid out");
	put(*state, "request_uri", 912);
	assert_refused(*state, "$request_uri are not laid out");
}

static void names_what_is_missing(void **state)
{
	struct miniature *m = *state;

	m->symbols[1].st_value = UINT64_MAX;
	assert_refused(m, "ngx_http_headers_out");
	put(m, "uri", 856)[3] = 0; /* with no getter it is some other table's entry */
	assert_refused(m, "no $uri");
	m->symbols[2].st_shndx = SHN_UNDEF;
	assert_refused(m, "ngx_cached_time");
}

#define FROM_STOCK(test) cmocka_unit_test_setup_teardown(test, make_stock, free_miniature)

int main(void)
{
	const struct CMUnitTest tests[] = {
		FROM_STOCK(derives_a_stock_layout),
		FROM_STOCK(allows_for_the_fields_that_tengine_adds),
		FROM_STOCK(drops_an_error_status_that_the_code_does_not_confirm),
		FROM_STOCK(refuses_offsets_that_disagree),
		FROM_STOCK(names_what_is_missing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
