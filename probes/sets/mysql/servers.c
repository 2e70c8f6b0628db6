#include "probes/sets/mysql/servers.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "probes/sets/mysql/mysql.skel.h"
#include "probes/sets/mysql/server_layout.h"
#include "probes/sockets/capture.h"

/* A client can make one check fail, but not keep all the others from passing. */
#define CONTRADICTIONS_MAX 3
/* Probes go once a server has had no connection that needs them for this long. */
#define IDLE_NS (60 * NS_PER_S)

#define FALLBACK_NOTE                                                                                        \
	"its TLS is read in OpenSSL, which costs more, and its compressed connections are not read"

struct server {
	struct mysql_servers *owner;
	pid_t pid; /* 0 if the place is free */
	int pidfd;
	char comm[COMM_SIZE], name[64]; /* of its target */
	enum {
		READING,
		KNOWN,	/* the kernel has its layout */
		PASSED, /* to the probes on OpenSSL */
	} state;
	struct server_reading *reading;
	bool in_use;   /* it has had a connection that needs probes */
	bool unwanted; /* its place is to be freed */
	bool wanted;   /* the probes are */
	uint64_t needed_ns;
	uint32_t arrivals;

	bool busy; /* a job owns the rest */
	bool placing;
	struct uprobe_link *command, *reply;
	int result;
};

struct mysql_servers {
	struct probe *probe;
	struct mysql_bpf *bpf;
	struct tls_watcher *fallback;
	bool allows_probes;
	struct server places[MYSQL_SERVERS_MAX];
};

struct mysql_servers *mysql_servers_new(struct probe *probe, struct mysql_bpf *bpf,
					struct tls_watcher *fallback, bool allows_probes)
{
	struct mysql_servers *servers = calloc(1, sizeof(*servers));

	if (servers)
		*servers = (struct mysql_servers){ probe, bpf, fallback, allows_probes };
	return servers;
}

static uint32_t place_of(const struct server *server)
{
	return server - server->owner->places;
}

static volatile struct mysql_server *shared_with_kernel(const struct server *server)
{
	return &server->owner->bpf->bss->mysql_servers[place_of(server)];
}

static void reading_free(struct server_reading *reading)
{
	if (!reading)
		return;
	closep(&reading->lease);
	closep(&reading->reference);
	free(reading);
}

static void begin_removal(struct server *server, struct uprobe_removals *removals)
{
	shared_with_kernel(server)->probed = false;
	uprobe_remove(removals, TAKE_PTR(server->command));
	uprobe_remove(removals, TAKE_PTR(server->reply));
}

static void server_clear(struct server *server)
{
	reading_free(server->reading);
	close(server->pidfd);
	*server = (struct server){ 0 };
}

void mysql_servers_free(struct mysql_servers *servers)
{
	struct uprobe_removals removals = { 0 };

	for (size_t i = 0; servers && i < MYSQL_SERVERS_MAX; i++)
		if (servers->places[i].pid)
			begin_removal(&servers->places[i], &removals);
	uprobe_finish_removals(&removals);
	for (size_t i = 0; servers && i < MYSQL_SERVERS_MAX; i++)
		if (servers->places[i].pid)
			server_clear(&servers->places[i]);
	free(servers);
}

/* ---- Placing and removing ---- */

static int place_probes(struct server *server)
{
	const struct server_reading *reading = server->reading;
	const struct mysql_bpf *bpf = server->owner->bpf;
	volatile struct mysql_server *shared = shared_with_kernel(server);
	int r;

	/* Replies first, so that no command is seen to start unless its end will be seen too. */
	r = uprobe_attach_to(server->pid, bpf->progs.mysql_reply, reading->reference, &reading->reply,
			     &server->reply);
	r = r
		    ?: uprobe_attach_to(server->pid, bpf->progs.mysql_command, reading->reference,
					&reading->command, &server->command);
	shared->probed = r == 0;
	if (r < 0 || shared->inside)
		return r;
	shared->inside = true;
	return capture_look_again(server->owner->probe);
}

static void work(struct probe *probe _unused_, void *job)
{
	struct uprobe_removals removals = { 0 };
	struct server *server = job;

	server->result = server->placing ? place_probes(server) : 0;
	if (server->placing && server->result == 0)
		return;
	begin_removal(server, &removals);
	uprobe_finish_removals(&removals);
}

static void hide_from_kernel(const struct server *server)
{
	uint32_t pid = server->pid;

	shared_with_kernel(server)->inside = false;
	bpf_map_delete_elem(bpf_map__fd(server->owner->bpf->maps.mysql_places), &pid);
}

static void show_to_kernel(const struct server *server)
{
	volatile struct mysql_server *shared = shared_with_kernel(server);
	struct mysql_server fresh = server->reading->layout;
	uint32_t pid = server->pid, place = place_of(server);

	/* The last connections of the place's previous server may still be about to leave. */
	fresh.open = shared->open;
	*shared = fresh;
	bpf_map_update_elem(bpf_map__fd(server->owner->bpf->maps.mysql_places), &pid, &place, BPF_ANY);
}

static void pass_on(const struct server *server)
{
	if (server->owner->allows_probes)
		tls_watch_process(server->owner->fallback, server->pid, server->comm, TLS_SERVER,
				  server->in_use ? TLS_IN_USE : TLS_NOW);
}

/* `problem` is NULL if there is nothing to say. */
static void fall_back(struct server *server, const char *problem)
{
	struct probe *probe = server->owner->probe;

	hide_from_kernel(server);
	server->state = PASSED;
	server->wanted = false;
	probe_remove_target(probe, server->name);
	/* The probes on OpenSSL take the plain name. */
	snprintf(server->name, sizeof(server->name), "inside %.*s (PID %d)", COMM_SIZE, server->comm,
		 server->pid);
	if (problem && server->owner->allows_probes) {
		probe_set_target(probe, server->name, false, "%s; " FALLBACK_NOTE, problem);
		probe_log(probe, LOG_WARNING, "cannot read commands %s: %s; " FALLBACK_NOTE, server->name,
			  problem);
	}
	pass_on(server);
}

static void done(struct probe *probe, void *job);

/* Takes the next step towards what is wanted. */
static void advance(struct server *server)
{
	struct probe *probe = server->owner->probe;
	bool placed = server->command;

	if (server->busy)
		return;
	server->placing = server->wanted && !server->unwanted && server->owner->allows_probes;
	if (!server->owner->allows_probes)
		shared_with_kernel(server)->inside = false;
	if (server->placing != placed) {
		server->busy = probe_run_job(probe, work, done, server) == 0;
	} else if (server->unwanted) {
		hide_from_kernel(server);
		probe_remove_target(probe, server->name);
		server_clear(server);
	} else if (server->state == PASSED) {
		reading_free(TAKE_PTR(server->reading));
	} else if (!server->owner->allows_probes) {
		probe_remove_target(probe, server->name);
	} else {
		probe_set_target(
			probe, server->name, true, "plain text; TLS and compression from inside %s, %s",
			server->reading->layout.flavour == FLAVOUR_MYSQL ? "MySQL" : "MariaDB",
			placed ? "which has probes" : "whose probes are off until a connection needs them");
	}
}

static void done(struct probe *probe _unused_, void *job)
{
	struct server *server = job;

	server->busy = false;
	if (server->result < 0 && process_lives(server->pidfd))
		fall_back(server, uprobe_explain(server->result));
	else if (server->result < 0)
		server->unwanted = true;
	advance(server);
}

/* ---- Finding ---- */

static void read_done(struct probe *probe, void *job)
{
	struct server_reading *reading = job;
	struct server *server = reading->user;

	if (!probe) {
		reading_free(reading);
		return;
	}
	server->busy = false;
	server->reading = reading;
	server->unwanted |= reading->result == -ESRCH;
	if (reading->result == 0) {
		show_to_kernel(server);
		server->state = KNOWN;
		server->wanted = true;
		server->needed_ns = monotonic_ns();
	} else if (!server->unwanted) {
		/* A proxy is no cause for a warning, and the probes on OpenSSL will report a file that cannot
		 * be read. */
		fall_back(server, reading->result == -ENOPKG && !mysql_is_server_name(server->comm)
					  ? NULL
					  : reading->problem);
	}
	advance(server);
}

static void read_stuck(struct probe *probe, void *job)
{
	const struct server *server = ((struct server_reading *)job)->user;

	probe_set_target(probe, server->name, false, "plain text only: its file system does not answer");
	probe_log(probe, LOG_WARNING, "cannot read %s: its file system does not answer", server->name);
}

/* Processes with other names, such as a proxy's many, leave half of the room to those with a server's. */
static struct server *find_place(struct mysql_servers *servers, pid_t pid, const char *comm)
{
	size_t first = mysql_is_server_name(comm) ? 0 : MYSQL_SERVERS_MAX / 2;
	struct server *unused = NULL;

	for (size_t i = MYSQL_SERVERS_MAX; i-- > 0;) {
		if (servers->places[i].pid == pid)
			return &servers->places[i];
		if (!servers->places[i].pid && i >= first)
			unused = &servers->places[i];
	}
	return unused;
}

static void start_reading(struct mysql_servers *servers, struct server *server, pid_t pid, const char *comm)
{
	static const struct file_job job = { server_read, read_done, read_stuck };
	_cleanup_close_ int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
	_cleanup_free_ struct server_reading *reading = malloc(sizeof(*reading));

	if (pidfd < 0 || !reading)
		return;
	*reading = (struct server_reading){ server, pid, .reference = -1, .lease = -1 };
	if (probe_run_file_job(servers->probe, process_device(pid), &job, reading) < 0)
		return;
	reading = NULL;
	*server = (struct server){ servers, pid, TAKE_FD(pidfd), .busy = true };
	memcpy(server->comm, comm, COMM_SIZE);
	snprintf(server->name, sizeof(server->name), "%.*s (PID %d)", COMM_SIZE, comm, pid);
}

void mysql_servers_watch(struct mysql_servers *servers, pid_t pid, const char *name, bool in_use)
{
	struct server *server = find_place(servers, pid, name);

	if (!server && servers->allows_probes)
		tls_watch_process(servers->fallback, pid, name, TLS_SERVER, in_use ? TLS_IN_USE : TLS_NOW);
	if (!server)
		return;
	if (!server->pid)
		start_reading(servers, server, pid, name);
	if (!server->pid)
		return;
	server->in_use |= in_use;
	server->unwanted = false;
	if (server->state == PASSED) {
		pass_on(server);
	} else if (server->state == KNOWN && in_use && !server->wanted) {
		server->wanted = true;
		server->needed_ns = monotonic_ns();
		advance(server);
	}
}

void mysql_servers_allow_probes(struct mysql_servers *servers, bool allowed)
{
	if (allowed == servers->allows_probes)
		return;
	servers->allows_probes = allowed;
	for (struct server *server = servers->places; server < servers->places + MYSQL_SERVERS_MAX;
	     server++) {
		if (!server->pid)
			continue;
		server->unwanted |= server->state == PASSED; /* to be found again */
		server->wanted = server->state == KNOWN;
		server->needed_ns = monotonic_ns();
		advance(server);
	}
}

static void review(struct server *server, uint64_t now_ns)
{
	volatile struct mysql_server *shared = shared_with_kernel(server);

	if (!shared->confirmed && shared->contradicted >= CONTRADICTIONS_MAX) {
		fall_back(server, "its sessions are not laid out as its code says");
		return;
	}
	if (shared->open || shared->arrivals != server->arrivals)
		server->needed_ns = now_ns;
	server->arrivals = shared->arrivals;
	server->wanted = now_ns - server->needed_ns < IDLE_NS;
}

void mysql_servers_tick(struct mysql_servers *servers)
{
	for (struct server *server = servers->places; server < servers->places + MYSQL_SERVERS_MAX;
	     server++) {
		if (!server->pid || server->busy)
			continue;
		server->unwanted |= !process_lives(server->pidfd);
		if (server->state == KNOWN && !server->unwanted)
			review(server, monotonic_ns());
		advance(server);
	}
}
