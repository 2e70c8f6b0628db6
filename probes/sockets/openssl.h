/* The uprobes on copies of OpenSSL. All of this can block: call it on the helper thread. */
#pragma once

#include <sys/stat.h>

#include "probes/sockets/tls.h"

/* Copies in one process: Python packages often bring their own. */
#define OPENSSL_COPIES_MAX 3
#define OPENSSL_FUNCTIONS 4
#define OPENSSL_PATH_SIZE 200

/* Zeroed, it has none. */
struct openssl_probes {
	struct openssl_copy {
		dev_t device;
		ino_t inode;
		char path[OPENSSL_PATH_SIZE]; /* for messages */
		struct bpf_link *links[2 * OPENSSL_FUNCTIONS];
	} copies[OPENSSL_COPIES_MAX];
	size_t count;
	struct openssl_probes *next;
};

/* For all processes. -ENOPKG: the file is not OpenSSL. */
int openssl_probe_file(struct openssl_probes *probes, const struct tls_programs *programs, const char *path);

/*
 * Adds the copies that the process has loaded and `probes` lacks; those in the list `shared` need no probes
 * of their own. -ENOPKG: it has none. -ESRCH: it has gone.
 */
int openssl_probe_process(struct openssl_probes *probes, const struct tls_programs *programs, pid_t pid,
			  const struct openssl_probes *shared);

/* Detaches a whole list. */
void openssl_release(struct openssl_probes *list);
