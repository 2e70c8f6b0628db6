/* Symbols by name and by address. */
#include "probes/host/elf_private.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Walks .dynsym, .symtab and the debug file's .symtab. A file has at most one of each. */
struct cursor {
	const struct elf_file *file;
	unsigned tables_opened;
	const struct elf_file *owner; /* of the current table */
	Elf_Data *table;
	size_t strings;
	int index;
};

static bool open_next_table(struct cursor *c)
{
	while (c->tables_opened < 3) {
		unsigned type = c->tables_opened == 0 ? SHT_DYNSYM : SHT_SYMTAB;
		GElf_Shdr header;

		c->owner = c->tables_opened == 2 ? c->file->debug : c->file;
		c->tables_opened++;

		Elf_Scn *section = c->owner ? elf_file_next_section(c->owner, NULL, type, &header) : NULL;
		c->table = section ? elf_getdata(section, NULL) : NULL;
		if (c->table) {
			c->strings = header.sh_link;
			c->index = 0;
			return true;
		}
	}
	return false;
}

static bool next_symbol(struct cursor *c, struct elf_symbol *ret)
{
	do {
		GElf_Sym s;

		while (c->table && gelf_getsym(c->table, c->index++, &s)) {
			unsigned type = GELF_ST_TYPE(s.st_info);

			if (s.st_shndx == SHN_UNDEF || (type != STT_FUNC && type != STT_OBJECT))
				continue;
			*ret = (struct elf_symbol){
				.name = elf_file_string(c->owner, c->strings, s.st_name),
				.address = s.st_value,
				.size = s.st_size,
				.function = type == STT_FUNC,
			};
			if (ret->name)
				return true;
		}
	} while (open_next_table(c));
	return false;
}

int elf_file_symbol(struct elf_file *file, const char *name, struct elf_symbol *ret)
{
	struct cursor c = { .file = file };
	uint64_t start, end;

	while (next_symbol(&c, ret)) {
		if (strcmp(ret->name, name) != 0)
			continue;
		/*
		 * One container can plant a debug file for a binary that it shares with others. A probe in
		 * the middle of an instruction would corrupt them all, so the binary must agree.
		 */
		if (c.owner != file && ret->function &&
		    !(elf_file_unwound_range(file, ret->address, &start, &end) && start == ret->address))
			break;
		return 0;
	}
	return -ENOENT;
}

static int by_address(const void *left, const void *right)
{
	const struct elf_symbol *a = left, *b = right;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	/* The last of several aliases is shown, so put "write" after "__write". */
	return (b->name[0] == '_') - (a->name[0] == '_');
}

static int sort_functions(struct elf_file *file)
{
	struct elf_symbol symbol;
	size_t count = 0;

	for (struct cursor c = { .file = file }; next_symbol(&c, &symbol);)
		count += symbol.function && symbol.size > 0;

	file->functions = calloc(count + 1, sizeof(*file->functions));
	if (!file->functions)
		return -ENOMEM;

	file->function_count = 0;
	for (struct cursor c = { .file = file }; file->function_count < count && next_symbol(&c, &symbol);)
		if (symbol.function && symbol.size > 0)
			file->functions[file->function_count++] = symbol;
	qsort(file->functions, file->function_count, sizeof(*file->functions), by_address);
	return 0;
}

int elf_file_let_go(struct elf_file *file)
{
	int r = file->functions ? 0 : sort_functions(file);

	elf_file_has_build_id(file, NULL, 0); /* libelf keeps the notes that this reads */
	for (; file; file = file->debug) {
		elf_cntl(file->elf, ELF_C_FDDONE);
		closep(&file->fd);
	}
	return r;
}

int elf_file_function_at(struct elf_file *file, uint64_t address, struct elf_symbol *ret)
{
	if (!file->functions) {
		int r = sort_functions(file);
		if (r < 0)
			return r;
	}

	size_t low = 0, high = file->function_count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (file->functions[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == 0 || address - file->functions[low - 1].address >= file->functions[low - 1].size)
		return -ENOENT;
	*ret = file->functions[low - 1];
	return 0;
}
