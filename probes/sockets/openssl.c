#include "probes/sockets/openssl.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <utlist.h>

#include "probes/host/process.h"
#include "probes/host/uprobe.h"

#define ALL_PROCESSES (-1)
/* Files with a library's name that one process may offer before the search ends. */
#define CANDIDATES_MAX 8
#define ARGUMENTS 4
#define REMOVALS_MAX 32

static void *destroy_link(void *link)
{
	bpf_link__destroy(link);
	return NULL;
}

/* Each removal waits for the kernel's grace periods, so they wait side by side. */
struct removals {
	pthread_t threads[REMOVALS_MAX];
	size_t count;
};

static void finish_removals(struct removals *removals)
{
	while (removals->count)
		pthread_join(removals->threads[--removals->count], NULL);
}

static void remove_copy(struct removals *removals, struct openssl_copy *copy)
{
	for (size_t i = 0; i < ELEMENTSOF(copy->links); i++) {
		struct bpf_link *link = TAKE_PTR(copy->links[i]);

		if (removals->count == REMOVALS_MAX)
			finish_removals(removals);
		if (link &&
		    pthread_create(&removals->threads[removals->count], NULL, destroy_link, link) == 0)
			removals->count++;
		else
			bpf_link__destroy(link);
	}
}

void openssl_release(struct openssl_probes *list)
{
	_cleanup_(finish_removals) struct removals removals = { 0 };
	struct openssl_probes *probes;

	LL_FOREACH (list, probes)
		while (probes->count)
			remove_copy(&removals, &probes->copies[--probes->count]);
}

static int attach_copy(struct openssl_copy *copy, const struct tls_programs *programs, int fd, pid_t pid)
{
	const struct {
		const char *name;
		const struct bpf_program *program;
		bool optional; /* before OpenSSL 1.1.1, and in its forks */
	} functions[OPENSSL_FUNCTIONS] = {
		{ "SSL_write", programs->write, false },
		{ "SSL_read", programs->read, false },
		{ "SSL_write_ex", programs->write_ex, true },
		{ "SSL_read_ex", programs->read_ex, true },
	};
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	_cleanup_(finish_removals) struct removals removals = { 0 };
	int r = elf_file_open(fd, &file);

	for (size_t i = 0; i < OPENSSL_FUNCTIONS && r >= 0; i++) {
		struct uprobe_site site = { 0 };

		r = uprobe_locate(file, functions[i].name, ARGUMENTS, &site);
		if (r == -ENOENT) {
			r = functions[i].optional ? 0 : -ENOPKG;
			continue;
		}
		/* The return probe must trap at the first instruction, so the other shares that trap. */
		site.offset = site.entry;
		/* The return probe goes first, so that no call is left in the table of calls. */
		if (r >= 0)
			r = uprobe_attach_to(pid, programs->leave, fd, &site, true, &copy->links[2 * i + 1]);
		if (r >= 0)
			r = uprobe_attach_to(pid, functions[i].program, fd, &site, false,
					     &copy->links[2 * i]);
	}
	if (r < 0)
		remove_copy(&removals, copy);
	return r == -ENOEXEC ? -ENOPKG : r;
}

static bool has_copy(const struct openssl_probes *probes, const struct stat *file)
{
	for (size_t i = 0; i < probes->count; i++)
		if (probes->copies[i].device == file->st_dev && probes->copies[i].inode == file->st_ino)
			return true;
	return false;
}

static int add_copy(struct openssl_probes *probes, const struct tls_programs *programs, int fd,
		    const char *path, pid_t pid, const struct openssl_probes *shared)
{
	struct openssl_copy *copy = &probes->copies[probes->count];
	struct stat file;
	int r;

	if (fstat(fd, &file) < 0)
		return -errno;
	if (probes->count == OPENSSL_COPIES_MAX || has_copy(probes, &file))
		return 0;
	while (shared && !has_copy(shared, &file))
		shared = shared->next;
	*copy = (struct openssl_copy){ .device = file.st_dev, .inode = file.st_ino };
	snprintf(copy->path, sizeof(copy->path), "%.*s", (int)sizeof(copy->path) - 1, path);
	r = shared ? 0 : attach_copy(copy, programs, fd, pid);
	if (r >= 0)
		probes->count++;
	return r;
}

int openssl_probe_file(struct openssl_probes *probes, const struct tls_programs *programs, const char *path)
{
	_cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	return fd < 0 ? -errno : add_copy(probes, programs, fd, path, ALL_PROCESSES, NULL);
}

struct candidates {
	char paths[CANDIDATES_MAX][PATH_MAX];
	size_t count;
};

/* libssl.so.3, or libssl-1a2b3c.so.3 in a Python wheel; but libssl3.so is NSS. */
static bool is_new_library(const char *path, const void *context)
{
	const struct candidates *seen = context;
	const char *name = strrchr(path, '/') + 1;

	if (strncmp(name, "libssl.", strlen("libssl.")) != 0 &&
	    strncmp(name, "libssl-", strlen("libssl-")) != 0)
		return false;
	for (size_t i = 0; i < seen->count; i++)
		if (strcmp(seen->paths[i], path) == 0)
			return false;
	return true;
}

/* For a program that has OpenSSL linked in. */
static int add_program(struct openssl_probes *probes, const struct tls_programs *programs, pid_t pid,
		       const struct openssl_probes *shared)
{
	_cleanup_close_ int fd = process_open_exe(pid);
	char path[PATH_MAX];
	int r = fd < 0 ? fd : process_exe_path(pid, path);

	return r < 0 ? r : add_copy(probes, programs, fd, path, pid, shared);
}

int openssl_probe_process(struct openssl_probes *probes, const struct tls_programs *programs, pid_t pid,
			  const struct openssl_probes *shared)
{
	struct candidates seen;

	for (seen.count = 0; seen.count < CANDIDATES_MAX; seen.count++) {
		char *path = seen.paths[seen.count];
		_cleanup_close_ int fd = process_open_code(pid, is_new_library, &seen, path);
		int r;

		if (fd == -ENOENT)
			break;
		r = fd < 0 ? fd : add_copy(probes, programs, fd, path, pid, shared);
		if (r < 0 && r != -ENOPKG)
			return r;
	}
	return probes->count ? 0 : add_program(probes, programs, pid, shared);
}
