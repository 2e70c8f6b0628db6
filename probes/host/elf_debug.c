/* Finding a separate debug file, in the places where gdb looks. */
#include "probes/host/elf_private.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/macros.h"
#include "probes/host/file.h"

#define DEBUG_DIR "/usr/lib/debug"
#define BUILD_ID_MAX 64
#define SMALL_SECTION_MAX 4096
#define CHECKSUM_BYTES_MAX (256U << 20)

/* What ties a debug file to its binary. */
struct link {
	char build_id[2 * BUILD_ID_MAX + 1]; /* in hex; empty if there is none */
	const char *name;
	uint32_t checksum;
};

static void read_build_id(const struct elf_file *file, struct link *link)
{
	GElf_Shdr header;

	for (Elf_Scn *s = NULL; (s = elf_file_next_section(file, s, SHT_NOTE, &header));) {
		Elf_Data *data = header.sh_size <= SMALL_SECTION_MAX ? elf_getdata(s, NULL) : NULL;
		size_t next = 0, name, id;
		GElf_Nhdr note;

		while (data && data->d_buf && (next = gelf_getnote(data, next, &note, &name, &id)) > 0) {
			const uint8_t *bytes = data->d_buf;

			if (note.n_type != NT_GNU_BUILD_ID || note.n_namesz != sizeof("GNU") ||
			    memcmp(bytes + name, "GNU", sizeof("GNU")) != 0 || note.n_descsz < 2 ||
			    note.n_descsz > BUILD_ID_MAX)
				continue;
			for (size_t i = 0; i < note.n_descsz; i++)
				snprintf(link->build_id + 2 * i, 3, "%02x", bytes[id + i]);
			return;
		}
	}
}

bool elf_file_has_build_id(const struct elf_file *file, const uint8_t *id, size_t size)
{
	struct link link = { 0 };
	char digits[3];

	read_build_id(file, &link);
	for (size_t i = 0; i < size && i < BUILD_ID_MAX; i++) {
		snprintf(digits, sizeof(digits), "%02x", id[i]);
		if (memcmp(digits, link.build_id[2 * i] ? link.build_id + 2 * i : "00", 2) != 0)
			return false;
	}
	return link.build_id[0];
}

/* .gnu_debuglink holds a file name, padding to four bytes, and the CRC-32 of that file. */
static void read_debuglink(const struct elf_file *file, struct link *link)
{
	GElf_Shdr header;

	for (Elf_Scn *s = NULL; (s = elf_file_next_section(file, s, SHT_PROGBITS, &header));) {
		const char *name = elf_file_string(file, file->header.e_shstrndx, header.sh_name);

		if (!name || strcmp(name, ".gnu_debuglink") != 0 || header.sh_size > SMALL_SECTION_MAX)
			continue;

		Elf_Data *data = elf_getdata(s, NULL);
		if (!data || !data->d_buf || data->d_size < 8)
			return;

		const char *bytes = data->d_buf;
		size_t end = data->d_size - sizeof(link->checksum);
		if (memchr(bytes, '\0', end) && !strchr(bytes, '/')) {
			link->name = bytes;
			memcpy(&link->checksum, bytes + end, sizeof(link->checksum));
		}
		return;
	}
}

static bool has_checksum(int fd, uint32_t expected)
{
	uLong sum = crc32(0, NULL, 0);
	Bytef block[16384];
	ssize_t n;

	for (off_t at = 0; (n = pread(fd, block, sizeof(block), at)) > 0; at += n) {
		if (at > CHECKSUM_BYTES_MAX)
			return false;
		sum = crc32(sum, block, n);
	}
	return n == 0 && sum == expected;
}

static bool try_path(struct elf_file *file, const struct link *link, int root_fd, const char *path)
{
	_cleanup_close_ int fd = file_open_in_root(root_fd, path);
	_cleanup_(elf_file_freep) struct elf_file *debug = NULL;
	struct link theirs = { 0 };
	GElf_Shdr header;

	if (fd < 0 || elf_file_open(fd, &debug) < 0 ||
	    !elf_file_next_section(debug, NULL, SHT_SYMTAB, &header))
		return false;

	read_build_id(debug, &theirs);
	if (link->build_id[0] ? strcmp(link->build_id, theirs.build_id) != 0
			      : !has_checksum(fd, link->checksum))
		return false;

	file->debug = TAKE_PTR(debug);
	free(TAKE_PTR(file->functions));
	return true;
}

int elf_file_add_debug_file(struct elf_file *file, int root_fd, const char *path)
{
	static const struct {
		const char *before, *after;
	} places[] = { { "", "" }, { "", "/.debug" }, { DEBUG_DIR, "" } };
	struct link link = { 0 };
	char candidate[PATH_MAX];

	if (file->debug)
		return 0;
	read_build_id(file, &link);
	read_debuglink(file, &link);

	if (link.build_id[0]) {
		snprintf(candidate, sizeof(candidate), DEBUG_DIR "/.build-id/%.2s/%s.debug", link.build_id,
			 link.build_id + 2);
		if (try_path(file, &link, root_fd, candidate))
			return 0;
	}

	const char *slash = strrchr(path, '/');
	for (size_t i = 0; link.name && slash && i < ELEMENTSOF(places); i++) {
		int n = snprintf(candidate, sizeof(candidate), "%s%.*s%s/%s", places[i].before,
				 (int)(slash - path), path, places[i].after, link.name);

		if (n < (int)sizeof(candidate) && try_path(file, &link, root_fd, candidate))
			return 0;
	}
	return -ENOENT;
}
