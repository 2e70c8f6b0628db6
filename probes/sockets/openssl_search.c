#include <errno.h>
#include <fcntl.h>

#include "probes/sockets/openssl.h"

/* Files with a library's name that one process may offer before the search ends. */
#define CANDIDATES_MAX 8

static const struct function {
	const char *name;
	bool optional;	       /* before OpenSSL 1.1.1, and in its forks */
	const char *successor; /* that it may jump to through the dynamic linker */
} functions[OPENSSL_FUNCTIONS] = {
	{ "SSL_write" },
	{ "SSL_read" },
	{ "SSL_write_ex", true, "SSL_write_ex2" },
	{ "SSL_read_ex", true },
};

struct openssl_search *openssl_search_new(const struct openssl_probes *probes, pid_t pid, const char *path,
					  const char *scope)
{
	struct openssl_search *search = malloc(sizeof(*search));

	if (!search)
		return NULL;
	*search = (struct openssl_search){
		.pid = pid,
		.known_count = probes->count,
		.path = strdup(path ?: ""),
		.scope = strdup(scope ?: ""),
	};
	for (size_t i = 0; i < probes->count; i++)
		search->known[i] = probes->copies[i].file;
	if (search->path && search->scope)
		return search;
	openssl_search_free(search);
	return NULL;
}

void openssl_search_free(struct openssl_search *search)
{
	for (size_t i = 0; i < search->count; i++) {
		closep(&search->copies[i].reference);
		closep(&search->copies[i].lease);
	}
	free(search->path);
	free(search->scope);
	free(search);
}

static int find_returns(struct elf_file *file, const struct function *function, uint64_t address,
			struct code_returns *returns)
{
	struct elf_symbol successor;
	int r = code_find_returns(file, address, returns);

	if (r == 0 && returns->incomplete && function->successor &&
	    elf_file_symbol(file, function->successor, &successor) == 0) {
		returns->incomplete = false;
		r = code_find_returns(file, successor.address, returns);
	}
	return r < 0 || returns->incomplete ? -ENOEXEC : 0;
}

static int read_library(int fd, struct openssl_found *copy)
{
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	struct code_returns returns = { 0 };
	int r = elf_file_open(fd, &file);

	if (r < 0 || !elf_file_is_native(file))
		return r < 0 && r != -ENOEXEC ? r : -ENOPKG;
	for (size_t i = 0; i < OPENSSL_FUNCTIONS; i++) {
		struct elf_symbol symbol;

		if (elf_file_symbol(file, functions[i].name, &symbol) < 0 || !symbol.function) {
			if (!functions[i].optional)
				return -ENOPKG;
		} else if (elf_file_code_offset(file, symbol.address, &copy->entries[i]) < 0 ||
			   find_returns(file, &functions[i], symbol.address, &returns) < 0) {
			return -ENOEXEC;
		}
	}
	for (copy->return_count = 0; copy->return_count < returns.count; copy->return_count++)
		if (elf_file_code_offset(file, returns.addresses[copy->return_count],
					 &copy->returns[copy->return_count]) < 0)
			return -ENOEXEC;
	return 0;
}

static void add(struct openssl_search *search, const struct openssl_file *file)
{
	search->copies[search->count++] = (struct openssl_found){ *file, -1, -1 };
}

static const struct openssl_file *find_known(const struct openssl_search *search,
					     const struct file_stamp *stamp)
{
	for (size_t i = 0; i < search->known_count; i++)
		if (file_stamp_equal(&search->known[i].stamp, stamp))
			return &search->known[i];
	return NULL;
}

/* Takes `found`, a reference or an error. */
static int examine(struct openssl_search *search, int found, const char *path)
{
	_cleanup_close_ int reference = found, fd = file_reopen(found),
			    lease = fd < 0 ? -1 : file_hold_off_writers(fd);
	struct openssl_found copy = { 0 };
	int r = fd < 0 ? fd : lease == -ETXTBSY ? lease : file_stamp_of(reference, &copy.file.stamp);

	if (r < 0 || search->count == OPENSSL_COPIES_MAX)
		return r;
	snprintf(copy.file.path, sizeof(copy.file.path), "%.*s", (int)sizeof(copy.file.path) - 1, path);
	r = read_library(fd, &copy);
	if (r < 0)
		return r;
	copy.reference = TAKE_FD(reference);
	copy.lease = TAKE_FD(lease);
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
	int worst = -ENOPKG, r;

	for (seen.count = 0; seen.count < CANDIDATES_MAX; seen.count++) {
		char *path = seen.paths[seen.count];
		int reference = process_find_code(search->pid, is_new_library, &seen, path);

		if (reference == -ENOENT)
			break;
		r = examine(search, reference, path);
		if (r < 0 && r != -ENOPKG)
			worst = r;
	}
	if (search->count || worst != -ENOPKG)
		return worst == -ENOPKG ? 0 : worst;
	/* The program may have OpenSSL linked in. */
	r = process_exe_path(search->pid, seen.paths[0]);
	return r ?: examine(search, process_find_exe(search->pid), seen.paths[0]);
}

static int look_for_user(pid_t pid, void *context)
{
	struct openssl_file *file = context;

	if (!process_maps_inode(pid, file->stamp.inode))
		return 0;
	file->user = pid;
	return -EEXIST;
}

/* A library that was replaced by renaming lives on in the processes that had loaded it. */
static void keep_old_versions(struct openssl_search *search, const struct file_stamp *current)
{
	for (size_t i = 0; i < search->known_count && search->count < OPENSSL_COPIES_MAX; i++) {
		struct openssl_file old = search->known[i];

		if (old.stamp.device == current->device && old.stamp.inode == current->inode)
			continue;
		if ((old.user && process_maps_inode(old.user, old.stamp.inode)) ||
		    process_scan(search->scope, look_for_user, &old) == -EEXIST)
			add(search, &old);
	}
}

static int search_library(struct openssl_search *search)
{
	struct file_stamp stamp = { 0 };
	int r = file_stamp_at(search->path, &stamp);
	const struct openssl_file *known = find_known(search, &stamp);

	if (known && !search->suspects_writer) {
		add(search, known);
	} else if (r == 0) {
		int reference = open(search->path, O_PATH | O_CLOEXEC);

		r = examine(search, reference < 0 ? -errno : reference, search->path);
	}
	keep_old_versions(search, &stamp);
	return r;
}

void openssl_search_run(void *job)
{
	struct openssl_search *search = job;

	search->result = search->pid < 0 ? search_library(search) : search_process(search);
}
