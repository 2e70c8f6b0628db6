#include "probes/host/uprobe.h"

#include <elf.h>
#include <errno.h>
#include <stdlib.h>

/* A longer function keeps its probe at the entry. */
#define FUNCTION_BYTES_MAX (64U << 10)

static int find_emulated(struct elf_file *file, const struct elf_symbol *function, unsigned arguments)
{
	/* What arm64 emulates never comes before the arguments are used. */
	if (elf_file_machine(file) != EM_X86_64 || function->size == 0 || function->size > FUNCTION_BYTES_MAX)
		return -ENOENT;

	_cleanup_free_ uint8_t *code = malloc(function->size);
	if (!code || elf_file_read(file, function->address, code, function->size) < 0)
		return -ENOENT;
	return uprobe_place_x86(code, function->size, arguments);
}

int uprobe_locate(struct elf_file *file, const char *function, unsigned arguments, struct uprobe_site *ret)
{
	struct elf_symbol symbol;
	uint64_t entry;

	if (!elf_file_is_native(file))
		return -ENOEXEC;
	if (elf_file_symbol(file, function, &symbol) < 0 || !symbol.function)
		return -ENOENT;
	if (elf_file_code_offset(file, symbol.address, &entry) < 0)
		return -ENOEXEC;

	int found = find_emulated(file, &symbol, arguments);
	unsigned skip = found < 0 ? 0 : found;

	*ret = (struct uprobe_site){
		.entry = entry,
		.offset = entry + skip,
		.address = symbol.address + skip,
		.emulated = found >= 0,
	};
	return 0;
}
