/*
 * Look-ups in ELF files that may be hostile: a container chooses every byte of its binaries, and can
 * shrink them while we read. So nothing is mapped, and every table has a limit.
 *
 * An elf_file belongs to one thread at a time. These can block on the file system: use them in a file job.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"

#define ELF_HEADERS_MAX 4096	  /* sections, and segments */
#define ELF_TABLE_MAX (64U << 20) /* bytes in one table of symbols, strings or relocations */
#define ELF_DATA_MAX (16U << 20)  /* bytes of initialised data */

struct elf_file;

struct elf_symbol {
	const char *name; /* hostile text; lives as long as the elf_file */
	uint64_t address; /* as linked */
	uint64_t size;
	bool function;
};

/* The initialised data as the loader would leave it at base address 0. */
struct elf_data {
	uint64_t address;
	uint64_t *words; /* the caller frees it */
	size_t count;
};

/* Keeps its own copy of fd. -ENOEXEC: not a program or library, or malformed. */
int elf_file_open(int fd, struct elf_file **ret);
struct elf_file *elf_file_free(struct elf_file *file);
DEFINE_CLEANUP(struct elf_file *, elf_file_free)

/* EM_X86_64 and so on. */
unsigned elf_file_machine(const struct elf_file *file);
/* Whether it is 64-bit code for the CPU that sonde was built for. */
bool elf_file_is_native(const struct elf_file *file);
/* Whether it has this build id, which is padded with zeros as the kernel pads it. */
bool elf_file_has_build_id(const struct elf_file *file, const uint8_t *id, size_t size);

/*
 * Adds the symbols of a separate debug file, found by build id or .gnu_debuglink below root_fd (see
 * process_open_root()), where the file itself is `path`. -ENOENT if there is none that matches.
 */
int elf_file_add_debug_file(struct elf_file *file, int root_fd, const char *path);

/* A defined function or object from .dynsym, .symtab or the debug file, in that order; or -ENOENT. */
int elf_file_symbol(struct elf_file *file, const char *name, struct elf_symbol *ret);
/* The function that holds an address, or -ENOENT. The first call sorts the symbols. */
int elf_file_function_at(struct elf_file *file, uint64_t address, struct elf_symbol *ret);

/*
 * Reads the symbols and closes the file, so that freeing it cannot block. From then on only functions by
 * address, the build id and the two below can be asked for.
 */
int elf_file_let_go(struct elf_file *file);

/* Between addresses of code as linked and offsets in the file. -EFAULT outside the executable segments. */
int elf_file_code_offset(const struct elf_file *file, uint64_t address, uint64_t *ret);
int elf_file_code_address(const struct elf_file *file, uint64_t offset, uint64_t *ret);

/* The function, or cold part of one, that the file's own unwind table has at an address. False if none. */
bool elf_file_unwound_range(const struct elf_file *file, uint64_t address, uint64_t *ret_start,
			    uint64_t *ret_end);

/* Reads exactly `size` bytes at an address as linked, or gives -EFAULT. */
int elf_file_read(const struct elf_file *file, uint64_t address, void *buffer, size_t size);
/* Native files only. -E2BIG past ELF_DATA_MAX. */
int elf_file_data(struct elf_file *file, struct elf_data *ret);
