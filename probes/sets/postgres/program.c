#include "probes/sets/postgres/program.h"

#include <errno.h>

#include "probes/host/process.h"

struct program *program_new(struct file_resolver *resolver, pid_t pid, void *user)
{
	struct program *program = malloc(sizeof(*program));

	if (program)
		*program = (struct program){ user, pid, file_resolver_hold(resolver), .reference = -1,
					     .lease = -1 };
	return program;
}

void program_free(struct program *program)
{
	if (!program)
		return;
	file_resolver_release(program->resolver);
	closep(&program->lease);
	closep(&program->reference);
	free(program);
}

/* Both functions are (port, buffer, size, ...), and return what OpenSSL has moved. */
static int find_sites(struct elf_file *file, const char *name, struct program_sites *ret)
{
	struct code_returns *sites = &ret->results.sites;
	struct elf_symbol symbol;
	int r = 0;

	if (elf_file_symbol(file, name, &symbol) < 0)
		return -ENOPKG;
	if (uprobe_locate(file, name, 2, &ret->entry) < 0 ||
	    code_find_results(file, symbol.address, &ret->results) < 0)
		return -ENOEXEC;
	for (size_t i = 0; r == 0 && i < sites->count; i++)
		r = elf_file_code_offset(file, sites->addresses[i], &sites->addresses[i]);
	return r < 0 || !sites->count ? -ENOEXEC : 0;
}

void program_read(void *job)
{
	struct program *program = job;
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	_cleanup_close_ int fd = file_reopen(program->reference = process_find_exe(program->pid));
	int r = fd < 0 ? fd : file_resolver_identify(program->resolver, fd, &program->id);

	if (r == 0)
		program->lease = file_hold_off_writers(fd);
	r = r ?: elf_file_open(fd, &file);
	r = r ?: find_sites(file, "be_tls_write", &program->functions[PROGRAM_WRITE]);
	program->result = r ?: find_sites(file, "be_tls_read", &program->functions[PROGRAM_READ]);
}
