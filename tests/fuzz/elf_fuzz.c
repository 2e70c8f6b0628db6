/* Everything that sonde reads from a binary that a container chose. The seed is a miniature of nginx. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "probes/host/code.h"
#include "probes/host/uprobe.h"
#include "probes/sets/mysql/server_layout.h"
#include "probes/sets/nginx/layout.h"

static void read_code_at(struct elf_file *file, uint64_t address)
{
	struct code_returns returns = { 0 };
	struct code_path path;
	uint64_t start, end;

	code_find_returns(file, address, &returns);
	for (size_t i = 0; i < returns.count; i++)
		if (!elf_file_unwound_range(file, returns.addresses[i], &start, &end))
			abort();
	for (enum code_value which = CODE_RETURNED; which <= CODE_READ_AFTER_CALL; which++)
		if (code_find_path(file, address, which, 1, &path) == 0 && path.loads != 1)
			abort();
}

static void read_all_of(struct elf_file *file, const uint8_t *data, size_t size)
{
	_cleanup_close_ int no_debug_files = open("/proc/self/fdinfo", O_PATH | O_CLOEXEC);
	struct nginx_layout layout;
	struct uprobe_site site;
	struct elf_symbol symbol;

	elf_file_add_debug_file(file, no_debug_files, "/sbin/nginx");
	nginx_layout_is_nginx(file);
	server_read_file(file, &(struct server_reading){ 0 });

	/* The BPF program takes every field from a copy of `size` bytes. */
	if (!nginx_layout_derive(file, &layout) &&
	    (layout.size > NGINX_REQUEST_WORDS * 8 || layout.status >= layout.start ||
	     layout.start >= layout.size || layout.client_uri + 32 > layout.size ||
	     layout.error_status >= layout.size))
		abort();

	if (uprobe_locate(file, "ngx_http_free_request", 2, &site) == 0) {
		if (site.offset - site.entry >= 64)
			abort();
		read_code_at(file, site.address - (site.offset - site.entry));
		/* The function holds the address, and its name is in the file up to and with its end. */
		if (elf_file_function_at(file, site.address, &symbol) == 0 &&
		    (site.address - symbol.address >= symbol.size ||
		     !memmem(data, size, symbol.name, strlen(symbol.name) + 1)))
			abort();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	_cleanup_close_ int fd = memfd_create("binary", MFD_CLOEXEC);

	if (write(fd, data, size) != (ssize_t)size)
		abort();
	if (elf_file_open(fd, &file) == 0)
		read_all_of(file, data, size);
	return 0;
}
