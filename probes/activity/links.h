/* Where the set that follows requests meets those that see statements. link_types.h says what a link is. */
#pragma once

#include "probes/activity/link_types.h"
#include "probes/activity/service.h"

/* A command that has ended, at either end of its connection. */
struct link_work {
	uint64_t token, end_ns, duration_ns;
	bool client;
	/* The rest is only for a statement. */
	const char *label; /* that its digest is counted under */
	const char *digest;
	const char *text; /* with no literal; NULL if unknown */
	size_t text_size;
	uint64_t lock_ns;
	const char *holder; /* of the lock, in words; or NULL */
};

struct link_parent {
	const char *route, *location; /* NULL if there is none */
};

/* One set at most is the linker. */
struct linker {
	void *user;
	/* A source may have come or gone. */
	void (*on_sources)(void *user);
	/* Returns what asked for it, until the next call; or NULL. */
	const struct link_parent *(*on_work)(void *user, const struct link_work *work);
	/* A client's socket, by the number of its inode, leads to a database. If it is `readable`, each of
	 * its statements will be reported. */
	void (*on_database_socket)(void *user, uint32_t socket, bool readable);
	/* Whether requests have used such a socket, and nobody has told what for. */
	bool (*socket_is_unread)(void *user, uint32_t socket);
	uint64_t backends; /* goes up whenever a process turns out to be one */
};

/* For the linker's `start`, and with NULL for its `stop`. */
void links_set_linker(const struct probe *probe, const struct linker *linker);
bool links_have_sources(const struct probe *probe);
/* Shared with the kernel. The linker sets `on`. */
volatile struct link_state *links_state(const struct probe *probe);

/* Has the kernel side forget which processes are backends. */
int links_forget_processes(const struct probe *probe);

/* For a source. NULL unless links are on. */
const struct linker *links_linker(const struct activity_member *member);
