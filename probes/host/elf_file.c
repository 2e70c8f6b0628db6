/* Opening an ELF file, and reading its code and data by address. */
#include "probes/host/elf_private.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#define NATIVE_MACHINE EM_X86_64
#define NATIVE_RELATIVE R_X86_64_RELATIVE
#elif defined(__aarch64__)
#define NATIVE_MACHINE EM_AARCH64
#define NATIVE_RELATIVE R_AARCH64_RELATIVE
#else
#error "sonde runs on x86-64 and arm64"
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "sonde runs on little-endian machines"
#endif

/* libelf allocates for every section as it opens a file, and a sparse file can claim billions. */
static bool header_is_modest(int fd)
{
	union {
		Elf32_Ehdr narrow;
		Elf64_Ehdr wide;
	} h;

	if (pread(fd, &h, sizeof(h), 0) != sizeof(h) || memcmp(h.wide.e_ident, ELFMAG, SELFMAG) != 0 ||
	    h.wide.e_ident[EI_DATA] != ELFDATA2LSB)
		return false;

	bool wide = h.wide.e_ident[EI_CLASS] == ELFCLASS64;
	unsigned sections = wide ? h.wide.e_shnum : h.narrow.e_shnum;
	unsigned segments = wide ? h.wide.e_phnum : h.narrow.e_phnum;
	bool has_sections = wide ? h.wide.e_shoff : h.narrow.e_shoff;

	/* A count of 0 with a table means that the real count is elsewhere, and at least 65,280. */
	return sections <= ELF_HEADERS_MAX && segments <= ELF_HEADERS_MAX && (sections > 0 || !has_sections);
}

int elf_file_open(int fd, struct elf_file **ret)
{
	if (!header_is_modest(fd) || elf_version(EV_CURRENT) == EV_NONE)
		return -ENOEXEC;

	_cleanup_(elf_file_freep) struct elf_file *file = calloc(1, sizeof(*file));
	if (!file)
		return -ENOMEM;
	file->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
	if (file->fd < 0)
		return -errno;

	file->elf = elf_begin(file->fd, ELF_C_READ, NULL);
	if (!file->elf || !gelf_getehdr(file->elf, &file->header) ||
	    (file->header.e_type != ET_EXEC && file->header.e_type != ET_DYN))
		return -ENOEXEC;

	file->segment_count = file->header.e_phnum;
	file->segments = calloc(file->segment_count + 1, sizeof(*file->segments));
	if (!file->segments)
		return -ENOMEM;
	for (size_t i = 0; i < file->segment_count; i++)
		if (!gelf_getphdr(file->elf, (int)i, &file->segments[i]))
			return -ENOEXEC;

	*ret = TAKE_PTR(file);
	return 0;
}

struct elf_file *elf_file_free(struct elf_file *file)
{
	while (file) {
		struct elf_file *debug = file->debug;

		elf_end(file->elf);
		if (file->fd >= 0)
			close(file->fd);
		free(file->functions);
		free(file->segments);
		free(file);
		file = debug;
	}
	return NULL;
}

unsigned elf_file_machine(const struct elf_file *file)
{
	return file->header.e_machine;
}

bool elf_file_is_native(const struct elf_file *file)
{
	return file->header.e_machine == NATIVE_MACHINE && file->header.e_ident[EI_CLASS] == ELFCLASS64;
}

/* A compressed section could inflate to any size, and no linker compresses the ones we read. */
static bool section_is(Elf_Scn *section, unsigned type, GElf_Shdr *header)
{
	return gelf_getshdr(section, header) && header->sh_type == type && header->sh_size <= ELF_TABLE_MAX &&
	       !(header->sh_flags & SHF_COMPRESSED);
}

Elf_Scn *elf_file_next_section(const struct elf_file *file, Elf_Scn *section, unsigned type, GElf_Shdr *ret)
{
	while ((section = elf_nextscn(file->elf, section)))
		if (section_is(section, type, ret))
			break;
	return section;
}

/* elf_strptr() searches back from the table's end for a NUL on every call, which a file can make slow. */
const char *elf_file_string(const struct elf_file *file, size_t table, size_t offset)
{
	Elf_Scn *section = elf_getscn(file->elf, table);
	GElf_Shdr header;

	if (!section || !section_is(section, SHT_STRTAB, &header))
		return NULL;

	Elf_Data *data = elf_getdata(section, NULL);
	if (!data || !data->d_buf || offset >= data->d_size)
		return NULL;

	const char *text = data->d_buf;
	return text[data->d_size - 1] == '\0' ? text + offset : NULL;
}

static bool holds(uint64_t start, uint64_t length, uint64_t position, uint64_t size)
{
	return position >= start && size <= length && position - start <= length - size;
}

static bool is_loaded(const GElf_Phdr *segment, unsigned flags)
{
	return segment->p_type == PT_LOAD && (segment->p_flags & flags) == flags;
}

static int find_offset(const struct elf_file *file, uint64_t address, uint64_t size, unsigned flags,
		       uint64_t *ret)
{
	for (size_t i = 0; i < file->segment_count; i++) {
		const GElf_Phdr *s = &file->segments[i];

		if (is_loaded(s, flags) && holds(s->p_vaddr, s->p_filesz, address, size)) {
			*ret = address - s->p_vaddr + s->p_offset;
			return *ret <= INT64_MAX ? 0 : -EFAULT;
		}
	}
	return -EFAULT;
}

int elf_file_code_offset(const struct elf_file *file, uint64_t address, uint64_t *ret)
{
	return find_offset(file, address, 1, PF_X, ret);
}

int elf_file_code_address(const struct elf_file *file, uint64_t offset, uint64_t *ret)
{
	for (size_t i = 0; i < file->segment_count; i++) {
		const GElf_Phdr *s = &file->segments[i];

		if (is_loaded(s, PF_X) && holds(s->p_offset, s->p_filesz, offset, 1)) {
			*ret = offset - s->p_offset + s->p_vaddr;
			return 0;
		}
	}
	return -EFAULT;
}

int elf_file_read(const struct elf_file *file, uint64_t address, void *buffer, size_t size)
{
	uint64_t offset;

	if (find_offset(file, address, size, 0, &offset) < 0 ||
	    pread(file->fd, buffer, size, (off_t)offset) != (ssize_t)size)
		return -EFAULT;
	return 0;
}

bool elf_file_unwound_range(const struct elf_file *file, uint64_t address, uint64_t *ret_start,
			    uint64_t *ret_end)
{
	/* Version 1, then the encodings that every linker writes: all fields 32 bits, entries relative. */
	static const uint8_t usual[4] = { 1, 0x1b, 0x03, 0x3b };
	struct {
		uint8_t format[4];
		int32_t frames;
		uint32_t count;
	} table;
	struct {
		int32_t start, description;
	} entry;
	struct {
		uint32_t length, common;
		int32_t start;
		uint32_t size;
	} frame;
	uint64_t base = 0, description = 0;

	for (size_t i = 0; i < file->segment_count; i++)
		if (file->segments[i].p_type == PT_GNU_EH_FRAME)
			base = file->segments[i].p_vaddr;
	if (elf_file_read(file, base, &table, sizeof(table)) < 0 ||
	    memcmp(table.format, usual, sizeof(usual)) != 0)
		return false;

	for (uint64_t low = 0, high = table.count; low < high;) {
		uint64_t middle = (low + high) / 2;

		if (elf_file_read(file, base + sizeof(table) + middle * sizeof(entry), &entry,
				  sizeof(entry)) < 0)
			return false;
		if (base + entry.start > address) {
			high = middle;
			continue;
		}
		low = middle + 1;
		*ret_start = base + entry.start;
		description = base + entry.description;
	}
	/* With the usual encoding, the description's own word for the start agrees with the table's. */
	if (!description || elf_file_read(file, description, &frame, sizeof(frame)) < 0 ||
	    description + offsetof(__typeof__(frame), start) + frame.start != *ret_start)
		return false;
	*ret_end = *ret_start + frame.size;
	return address < *ret_end;
}

/* Packed relocations (RELR) and fixed-address programs have their pointers in place already. */
static void relocate(struct elf_file *file, struct elf_data *data)
{
	uint64_t budget = ELF_TABLE_MAX;
	GElf_Shdr header;

	for (Elf_Scn *s = NULL; (s = elf_file_next_section(file, s, SHT_RELA, &header));) {
		if (!(header.sh_flags & SHF_ALLOC) || header.sh_size > budget)
			continue;
		budget -= header.sh_size;

		Elf_Data *table = elf_getdata(s, NULL);
		GElf_Rela r;

		for (int i = 0; table && gelf_getrela(table, i, &r); i++)
			if (GELF_R_TYPE(r.r_info) == NATIVE_RELATIVE && r.r_offset % 8 == 0 &&
			    holds(data->address, data->count * 8, r.r_offset, 8))
				data->words[(r.r_offset - data->address) / 8] = r.r_addend;
	}
}

int elf_file_data(struct elf_file *file, struct elf_data *ret)
{
	uint64_t low = UINT64_MAX, high = 0, total = 0;

	if (!elf_file_is_native(file))
		return -ENOEXEC;

	for (size_t i = 0; i < file->segment_count; i++) {
		const GElf_Phdr *s = &file->segments[i];

		if (!is_loaded(s, PF_W) || s->p_filesz == 0)
			continue;
		if (s->p_filesz > ELF_DATA_MAX || s->p_vaddr > INT64_MAX)
			return -E2BIG;
		total += s->p_filesz;
		if (s->p_vaddr < low)
			low = s->p_vaddr & ~UINT64_C(7);
		if (s->p_vaddr + s->p_filesz > high)
			high = s->p_vaddr + s->p_filesz;
	}
	if (total == 0)
		return -ENOENT;
	if (total > ELF_DATA_MAX || high - low > ELF_DATA_MAX)
		return -E2BIG;

	size_t count = (high - low + 7) / 8;
	_cleanup_free_ uint64_t *words = calloc(count + 1, sizeof(*words));
	if (!words)
		return -ENOMEM;

	for (size_t i = 0; i < file->segment_count; i++) {
		const GElf_Phdr *s = &file->segments[i];

		if (is_loaded(s, PF_W) && s->p_filesz > 0 &&
		    elf_file_read(file, s->p_vaddr, (char *)words + (s->p_vaddr - low), s->p_filesz) < 0)
			return -ENOEXEC;
	}

	*ret = (struct elf_data){ .address = low, .words = TAKE_PTR(words), .count = count };
	relocate(file, ret);
	return 0;
}
