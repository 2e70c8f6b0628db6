#include "probes/host/uprobe.h"

#include <bpf/libbpf.h>
#include <elf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

int uprobe_attach_to(pid_t pid, const struct bpf_program *program, int fd, const struct uprobe_site *site,
		     bool on_return, struct bpf_link **ret)
{
	/* A return probe swaps the word at the stack pointer: the return address only at the entry. */
	uint64_t offset = on_return ? site->entry : site->offset;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	*ret = bpf_program__attach_uprobe(program, on_return, pid, path, offset);
	return *ret ? 0 : -errno;
}

int uprobe_attach(const struct bpf_program *program, int fd, const struct uprobe_site *site,
		  struct bpf_link **ret)
{
	return uprobe_attach_to(-1, program, fd, site, false, ret);
}

static void *destroy_link(void *link)
{
	bpf_link__destroy(link);
	return NULL;
}

void uprobe_finish_removals(struct uprobe_removals *removals)
{
	while (removals->count)
		pthread_join(removals->threads[--removals->count], NULL);
}

void uprobe_remove(struct uprobe_removals *removals, struct bpf_link *link)
{
	if (removals->count == UPROBE_REMOVALS_MAX)
		uprobe_finish_removals(removals);
	if (link && pthread_create(&removals->threads[removals->count], NULL, destroy_link, link) == 0)
		removals->count++;
	else
		bpf_link__destroy(link);
}

const char *uprobe_explain(int error)
{
	switch (abs(error)) {
	case EACCES:
	case EPERM:
		return "uprobes need CAP_SYS_ADMIN on this kernel";
	case ENOENT:
		return "the kernel has no uprobes (CONFIG_UPROBE_EVENTS), or /sys is not mounted";
	case EIO:
		return "its file system does not support uprobes";
	case EMFILE:
		return "no free file descriptors; raise LimitNOFILE";
	default:
		return strerror(abs(error));
	}
}
