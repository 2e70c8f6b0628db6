#include "probes/sockets/openssl.h"

#include <errno.h>
#include <fcntl.h>
#include <utlist.h>

/* Files with a library's name that one process may offer before the search ends. */
#define CANDIDATES_MAX 8
#define ARGUMENTS 4

static const struct {
	const char *name;
	bool optional; /* before OpenSSL 1.1.1, and in its forks */
} functions[OPENSSL_FUNCTIONS] = {
	{ "SSL_write" },
	{ "SSL_read" },
	{ "SSL_write_ex", true },
	{ "SSL_read_ex", true },
};

struct openssl_search *openssl_search_new(void *user, pid_t pid, const char *path)
{
	struct openssl_search *search = calloc(1, sizeof(*search) + strlen(path) + 1);

	if (!search)
		return NULL;
	search->user = user;
	search->pid = pid;
	memcpy(search->path, path, strlen(path) + 1);
	return search;
}

void openssl_search_free(struct openssl_search *search)
{
	for (size_t i = 0; i < search->count; i++)
		close(search->copies[i].reference);
	free(search);
}

/* Takes `found`, a reference or an error. */
static int examine(struct openssl_search *search, int found, const char *path)
{
	_cleanup_close_ int reference = found, fd = file_reopen(found);
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	struct openssl_found copy = { 0 };
	int r = fd < 0 ? fd : elf_file_open(fd, &file);

	for (size_t i = 0; i < OPENSSL_FUNCTIONS && r == 0; i++) {
		r = uprobe_locate(file, functions[i].name, ARGUMENTS, &copy.sites[i]);
		if (r == -ENOENT)
			r = functions[i].optional ? 0 : -ENOPKG;
		/* The return probe must trap at the first instruction, so the other shares that trap. */
		copy.sites[i].offset = copy.sites[i].entry;
	}
	r = r ?: file_stamp_of(reference, &copy.file.stamp);
	if (r < 0 || search->count == OPENSSL_COPIES_MAX)
		return r == -ENOEXEC ? -ENOPKG : r;
	snprintf(copy.file.path, sizeof(copy.file.path), "%.*s", (int)sizeof(copy.file.path) - 1, path);
	copy.reference = TAKE_FD(reference);
	search->copies[search->count++] = copy;
	return 0;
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

static int search_process(struct openssl_search *search)
{
	struct candidates seen;
	int r;

	for (seen.count = 0; seen.count < CANDIDATES_MAX; seen.count++) {
		char *path = seen.paths[seen.count];
		int reference = process_find_code(search->pid, is_new_library, &seen, path);

		if (reference == -ENOENT)
			break;
		r = examine(search, reference, path);
		if (r < 0 && r != -ENOPKG)
			return r;
	}
	if (search->count)
		return 0;
	/* The program may have OpenSSL linked in. */
	r = process_exe_path(search->pid, seen.paths[0]);
	return r ?: examine(search, process_find_exe(search->pid), seen.paths[0]);
}

void openssl_search_run(void *job)
{
	struct openssl_search *search = job;
	int reference;

	if (search->pid >= 0) {
		search->result = search_process(search);
		return;
	}
	reference = open(search->path, O_PATH | O_CLOEXEC);
	search->result = examine(search, reference < 0 ? -errno : reference, search->path);
}

static void remove_copy(struct uprobe_removals *removals, struct openssl_copy *copy)
{
	for (size_t i = 0; i < ELEMENTSOF(copy->links); i++)
		uprobe_remove(removals, TAKE_PTR(copy->links[i]));
}

void openssl_release(struct openssl_probes *list)
{
	_cleanup_(uprobe_finish_removals) struct uprobe_removals removals = { 0 };
	struct openssl_probes *probes;

	LL_FOREACH (list, probes)
		while (probes->count)
			remove_copy(&removals, &probes->copies[--probes->count]);
}

static int attach_copy(struct openssl_copy *copy, const struct tls_programs *programs,
		       const struct openssl_found *found, pid_t pid)
{
	const struct bpf_program *entries[OPENSSL_FUNCTIONS] = { programs->write, programs->read,
								 programs->write_ex, programs->read_ex };
	_cleanup_(uprobe_finish_removals) struct uprobe_removals removals = { 0 };
	int r = 0;

	for (size_t i = 0; i < OPENSSL_FUNCTIONS && r == 0; i++) {
		const struct uprobe_site *site = &found->sites[i];

		if (!site->entry)
			continue;
		/* The return probe goes first, so that no call is left in the table of calls. */
		r = uprobe_attach_to(pid, programs->leave, found->reference, site, true,
				     &copy->links[2 * i + 1]);
		r = r
			    ?: uprobe_attach_to(pid, entries[i], found->reference, site, false,
						&copy->links[2 * i]);
	}
	if (r < 0)
		remove_copy(&removals, copy);
	return r;
}

static bool has_copy(const struct openssl_probes *probes, const struct openssl_file *file)
{
	for (size_t i = 0; i < probes->count; i++)
		if (file_stamp_equal(&probes->copies[i].file.stamp, &file->stamp))
			return true;
	return false;
}

int openssl_attach(struct openssl_probes *probes, const struct tls_programs *programs,
		   const struct openssl_search *search, const struct openssl_probes *shared)
{
	for (size_t i = 0; i < search->count && probes->count < OPENSSL_COPIES_MAX; i++) {
		const struct openssl_found *found = &search->copies[i];
		struct openssl_copy *copy = &probes->copies[probes->count];
		const struct openssl_probes *sharer = shared;
		int r;

		if (has_copy(probes, &found->file))
			continue;
		while (sharer && !has_copy(sharer, &found->file))
			sharer = sharer->next;
		*copy = (struct openssl_copy){ found->file };
		r = sharer ? 0 : attach_copy(copy, programs, found, search->pid);
		if (r < 0)
			return r;
		probes->count++;
	}
	return search->result;
}
