/* Finding copies of OpenSSL, which is a file job, and the uprobes on them, which are for the set's own jobs.
 */
#pragma once

#include "probes/host/code.h"
#include "probes/host/process.h"
#include "probes/host/uprobe.h"
#include "probes/sockets/tls.h"

/* Copies in one process, as Python packages often bring their own; or versions of one library that are in
 * use. */
#define OPENSSL_COPIES_MAX 3
#define OPENSSL_FUNCTIONS 4
#define OPENSSL_PATH_SIZE 200

struct openssl_file {
	struct file_stamp stamp;
	char path[OPENSSL_PATH_SIZE]; /* for messages */
	pid_t user;		      /* of a library that has been replaced: a process that still has it */
};

/* Zeroed, it has none. */
struct openssl_probes {
	struct openssl_copy {
		struct openssl_file file;
		int lease;
		bool shared; /* a listed library's probes serve, so it has none of its own */
		struct uprobe_link *links[OPENSSL_FUNCTIONS + CODE_RETURNS_MAX];
	} copies[OPENSSL_COPIES_MAX];
	size_t count;
	struct openssl_probes *next;
};

/* Says which copies should have probes now. A listed library that has not changed is not read again. */
struct openssl_search {
	void *user;
	pid_t pid;	      /* whose copies are wanted, or -1 for the library at `path` */
	bool suspects_writer; /* see whether somebody waits to write to one */
	struct openssl_file known[OPENSSL_COPIES_MAX];
	size_t known_count;
	char *path, *scope;

	/*
	 * What was found. -ENOPKG: no OpenSSL. -ENOEXEC: its code cannot be followed. -ETXTBSY: it is being
	 * written. -ESRCH: the process has gone.
	 */
	int result;
	size_t count;
	struct openssl_found {
		struct openssl_file file;
		int reference, lease;		     /* -1 for one that was known */
		uint64_t entries[OPENSSL_FUNCTIONS]; /* offsets in the file; 0 for a function that it lacks */
		uint64_t returns[CODE_RETURNS_MAX];
		size_t return_count;
	} copies[OPENSSL_COPIES_MAX];
};

/* `path` and `scope` may be NULL. Returns NULL when memory has run out. */
struct openssl_search *openssl_search_new(const struct openssl_probes *probes, pid_t pid, const char *path,
					  const char *scope);
void openssl_search_free(struct openssl_search *search);
void openssl_search_run(void *job);

/* Leaves `probes` with just the copies that were found. Those in the list `shared` need no probes of their
 * own. */
int openssl_update(struct openssl_probes *probes, const struct tls_programs *programs,
		   struct openssl_search *search, const struct openssl_probes *shared);

/* Detaches a whole list. */
void openssl_release(struct openssl_probes *list);
