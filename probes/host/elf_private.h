/* What the files behind elf_file.h share. */
#pragma once

#include <gelf.h>

#include "probes/host/elf_file.h"

struct elf_file {
	int fd;
	Elf *elf;
	GElf_Ehdr header;
	GElf_Phdr *segments;
	size_t segment_count;

	struct elf_file *debug;
	struct elf_symbol *functions; /* by address; NULL until first needed */
	size_t function_count;
};

/* The next section of a type after `section` (NULL to begin), skipping those we would not read. */
Elf_Scn *elf_file_next_section(const struct elf_file *file, Elf_Scn *section, unsigned type, GElf_Shdr *ret);
/* A string from a string table, or NULL. */
const char *elf_file_string(const struct elf_file *file, size_t table, size_t offset);
