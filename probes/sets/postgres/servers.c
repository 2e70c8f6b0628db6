#include "probes/sets/postgres/servers.h"

#include <errno.h>
#include <sys/syscall.h>
#include <utlist.h>

#include "probes/host/process.h"
#include "probes/sets/postgres/events.h"
#include "probes/sets/postgres/postgres.skel.h"
#include "probes/sets/postgres/program.h"

/* A file that has probes. Only the set's jobs touch these, one at a time. */
struct probed {
	struct program *program;
	size_t servers;
	size_t link_count;
	struct uprobe_link *links[PROGRAM_FUNCTIONS * (1 + CODE_RETURNS_MAX)];
	struct probed *next;
};

struct server {
	struct postgres_servers *owner;
	pid_t pid;
	int pidfd;
	char name[48]; /* of its target */
	bool unwanted;
	bool busy; /* a job owns the rest */
	struct program *program;
	struct probed *probed;
	int result;
	struct server *next;
};

struct postgres_servers {
	struct probe *probe;
	struct postgres_bpf *bpf;
	struct file_resolver *resolver;
	struct server *servers;
	struct probed *files;
	size_t count;
	uint16_t site_users[POSTGRES_SITES];
};

int postgres_servers_new(struct probe *probe, struct postgres_bpf *bpf, struct postgres_servers **ret)
{
	*ret = calloc(1, sizeof(**ret));
	if (!*ret)
		return -ENOMEM;
	(*ret)->probe = probe;
	(*ret)->bpf = bpf;
	return file_resolver_new(&(*ret)->resolver);
}

/* ---- In jobs ---- */

/* Counts the program's sites in, or out. Returns false if one's place has another register already. */
static bool count_sites(struct postgres_servers *servers, const struct program *program, int change)
{
	bool fits = true;

	for (size_t i = 0; i < PROGRAM_FUNCTIONS; i++) {
		const struct code_results *results = &program->functions[i].results;

		for (size_t k = 0; k < results->sites.count; k++) {
			size_t site = results->sites.addresses[k] % POSTGRES_SITES;
			__u8 *saved_at = &servers->bpf->bss->postgres_result_at[site];

			if (!servers->site_users[site])
				*saved_at = results->saved_at;
			fits &= *saved_at == results->saved_at;
			servers->site_users[site] += change;
		}
	}
	return fits;
}

/* Writes before reads, so that no request is seen unless its reply will be. */
static int attach(const struct postgres_bpf *bpf, struct probed *probed)
{
	const struct program *program = probed->program;
	int r = 0;

	for (size_t i = 0; r == 0 && i < PROGRAM_FUNCTIONS; i++) {
		const struct program_sites *function = &program->functions[i];

		for (size_t k = 0; r == 0 && k < function->results.sites.count; k++)
			r = uprobe_attach(
				bpf->progs.postgres_result, program->reference,
				&(struct uprobe_site){ .offset = function->results.sites.addresses[k] },
				&probed->links[probed->link_count++]);
		r = r
			    ?: uprobe_attach(i == PROGRAM_READ ? bpf->progs.postgres_read
							       : bpf->progs.postgres_write,
					     program->reference, &function->entry,
					     &probed->links[probed->link_count++]);
	}
	return r;
}

static void leave(struct probe *probe _unused_, void *job)
{
	struct server *server = job;
	struct probed *probed = TAKE_PTR(server->probed);
	struct uprobe_removals removals = { 0 };

	if (!probed || --probed->servers)
		return;
	while (probed->link_count)
		uprobe_remove(&removals, probed->links[--probed->link_count]);
	uprobe_finish_removals(&removals);
	count_sites(server->owner, probed->program, -1);
	LL_DELETE(server->owner->files, probed);
	program_free(probed->program);
	free(probed);
}

static void join(struct probe *probe, void *job)
{
	struct server *server = job;
	struct postgres_servers *servers = server->owner;
	struct probed *probed;

	LL_SEARCH_SCALAR(servers->files, probed, program->id.inode, server->program->id.inode);
	if (!probed) {
		probed = calloc(1, sizeof(*probed));
		server->result = probed ? 0 : -ENOMEM;
		if (!probed)
			return;
		probed->program = TAKE_PTR(server->program);
		LL_PREPEND(servers->files, probed);
		server->result =
			count_sites(servers, probed->program, 1) ? attach(servers->bpf, probed) : -EADDRINUSE;
	}
	probed->servers++;
	server->probed = probed;
	if (server->result < 0)
		leave(probe, server);
}

static void server_free(struct probe *probe _unused_, void *job)
{
	struct server *server = job;

	program_free(server->program);
	close(server->pidfd);
	free(server);
}

void postgres_servers_free(struct postgres_servers *servers)
{
	if (!servers)
		return;
	for (struct server *server = servers->servers, *next; server; server = next) {
		next = server->next;
		leave(NULL, server);
		server_free(NULL, server);
	}
	if (servers->resolver)
		file_resolver_release(servers->resolver);
	free(servers);
}

/* ---- On the main thread ---- */

static void report_failure(const struct server *server, const char *cause)
{
	struct probe *probe = server->owner->probe;

	probe_set_target(probe, server->name, false, "plain text only: %s", cause);
	probe_log(probe, LOG_WARNING, "cannot decode the TLS of %s: %s", server->name, cause);
}

static void joined(struct probe *probe, void *job)
{
	struct server *server = job;

	server->busy = false;
	program_free(TAKE_PTR(server->program));
	if (server->result == -ESRCH || !process_lives(server->pidfd))
		server->unwanted = true;
	else if (server->result == 0)
		probe_set_target(probe, server->name, true, "plain text, and TLS from inside PostgreSQL");
	else if (server->result == -ENOPKG)
		probe_set_target(probe, server->name, true, "plain text; it was built without TLS");
	else if (server->result == -ENOEXEC || server->result == -EADDRINUSE)
		report_failure(server,
			       "sonde cannot follow its be_tls_read(); list its libssl in tls_libraries");
	else if (server->result == -EACCES)
		report_failure(server,
			       "reading its program needs CAP_SYS_PTRACE, and uprobes need CAP_SYS_ADMIN");
	else
		report_failure(server, uprobe_explain(server->result));
}

static void read_done(struct probe *probe, void *job)
{
	struct program *program = job;
	struct server *server = program->user;

	if (!probe) {
		program_free(program);
		return;
	}
	server->program = program;
	server->result = program->result;
	if (server->result < 0 || probe_run_job(probe, join, joined, server) < 0) {
		server->result = server->result ?: -ESRCH;
		joined(probe, server);
	}
}

static void read_stuck(struct probe *probe _unused_, void *job)
{
	report_failure(((struct program *)job)->user, "its file system does not answer");
}

void postgres_servers_watch(struct postgres_servers *servers, pid_t pid, const char *name)
{
	static const struct file_job job = { program_read, read_done, read_stuck };
	struct program *program;
	struct server *server;

	pid = process_forked_from(pid);
	LL_SEARCH_SCALAR(servers->servers, server, pid, pid);
	if (server) {
		server->unwanted = false;
		return;
	}
	if (servers->count == POSTGRES_SERVERS_MAX) {
		probe_log(
			servers->probe, LOG_WARNING,
			"more than %d servers to watch; list their libssl in tls_libraries to decode their TLS",
			POSTGRES_SERVERS_MAX);
		return;
	}
	server = malloc(sizeof(*server));
	if (!server)
		return;
	*server = (struct server){ servers, pid, (int)syscall(SYS_pidfd_open, pid, 0), .busy = true };
	snprintf(server->name, sizeof(server->name), "%.*s (PID %d)", COMM_SIZE, name, pid);
	program = server->pidfd < 0 ? NULL : program_new(servers->resolver, pid, server);
	if (!program || probe_run_file_job(servers->probe, process_device(pid), &job, program) < 0) {
		server->program = program;
		server_free(NULL, server);
		return;
	}
	LL_PREPEND(servers->servers, server);
	servers->count++;
}

void postgres_servers_review(struct postgres_servers *servers, bool all)
{
	for (struct server *server = servers->servers, *next; server; server = next) {
		next = server->next;
		server->unwanted |= all || !process_lives(server->pidfd);
		if (!server->unwanted || server->busy ||
		    probe_run_job(servers->probe, leave, server_free, server) < 0)
			continue;
		probe_remove_target(servers->probe, server->name);
		LL_DELETE(servers->servers, server);
		servers->count--;
	}
}
