/* Finding copies of OpenSSL, which is a file job, and the uprobes on them, which are for the set's own jobs.
 */
#pragma once

#include "probes/host/process.h"
#include "probes/host/uprobe.h"
#include "probes/sockets/tls.h"

/* Copies in one process: Python packages often bring their own. */
#define OPENSSL_COPIES_MAX 3
#define OPENSSL_FUNCTIONS 4
#define OPENSSL_PATH_SIZE 200

struct openssl_file {
	struct file_stamp stamp;
	char path[OPENSSL_PATH_SIZE]; /* for messages */
};

struct openssl_search {
	void *user;
	pid_t pid; /* whose copies are wanted, or -1 for the one library at `path` */
	/* What was found. -ENOPKG: no OpenSSL. -ESRCH: the process has gone. */
	int result;
	size_t count;
	struct openssl_found {
		struct openssl_file file;
		int reference;
		struct uprobe_site sites[OPENSSL_FUNCTIONS]; /* zero for a function that it lacks */
	} copies[OPENSSL_COPIES_MAX];
	char path[];
};

/* NULL when memory has run out. */
struct openssl_search *openssl_search_new(void *user, pid_t pid, const char *path);
void openssl_search_free(struct openssl_search *search);
void openssl_search_run(void *job);

/* Zeroed, it has none. */
struct openssl_probes {
	struct openssl_copy {
		struct openssl_file file;
		struct uprobe_link *links[2 * OPENSSL_FUNCTIONS];
	} copies[OPENSSL_COPIES_MAX];
	size_t count;
	struct openssl_probes *next;
};

/* Adds the copies that were found and `probes` lacks; those in the list `shared` need no probes of their own.
 */
int openssl_attach(struct openssl_probes *probes, const struct tls_programs *programs,
		   const struct openssl_search *search, const struct openssl_probes *shared);

/* Detaches a whole list. */
void openssl_release(struct openssl_probes *list);
