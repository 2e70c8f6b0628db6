#include "probes/sockets/servers.h"

#include <errno.h>

#include "probes/host/process.h"

#define SERVERS_MAX 192

struct search {
	struct server_name names[CAPTURE_SERVER_NAMES_MAX];
	void (*found)(struct probe *probe, pid_t pid, const char *name);
	pid_t only;
	size_t count;
	struct {
		pid_t pid;
		char name[COMM_SIZE];
	} servers[SERVERS_MAX];
};

void server_names_compile(const char *const *patterns, struct server_name *names)
{
	memset(names, 0, CAPTURE_SERVER_NAMES_MAX * sizeof(*names));
	for (size_t i = 0; i < CAPTURE_SERVER_NAMES_MAX && patterns[i]; i++) {
		size_t length = MIN(strcspn(patterns[i], "*"), COMM_SIZE - 1);

		memcpy(names[i].name, patterns[i], length);
		memset(names[i].mask, 0xff, length + !patterns[i][length]);
	}
}

bool server_names_include(const struct server_name *names, const char comm[static COMM_SIZE])
{
	__u64 words[COMM_SIZE / 8];

	memcpy(words, comm, COMM_SIZE);
	for (size_t i = 0; i < CAPTURE_SERVER_NAMES_MAX; i++)
		if (server_name_matches(&names[i], words))
			return true;
	return false;
}

static int visit(pid_t pid, void *context)
{
	struct search *search = context;
	char *name = search->servers[search->count].name;

	if ((!search->only || pid == search->only) && process_name(pid, name) == 0 &&
	    server_names_include(search->names, name) && (search->only || process_forked_from(pid) == pid))
		search->servers[search->count++].pid = pid;
	return search->count < SERVERS_MAX ? 0 : -EUSERS;
}

static void search_work(struct probe *probe, void *job)
{
	int r = process_scan(probe->scope, visit, job);

	if (r < 0)
		probe_log(probe, LOG_WARNING, "cannot finish looking for running servers: %s",
			  r == -EUSERS ? "there are too many" : strerror(-r));
}

static void search_done(struct probe *probe, void *job)
{
	_cleanup_free_ struct search *search = job;

	for (size_t i = 0; i < search->count; i++)
		search->found(probe, search->servers[i].pid, search->servers[i].name);
}

int servers_look_for(struct probe *probe, const struct server_name *names,
		     void (*found)(struct probe *probe, pid_t pid, const char *name))
{
	struct search *search = calloc(1, sizeof(*search));
	int r;

	if (!search)
		return -ENOMEM;
	memcpy(search->names, names, sizeof(search->names));
	search->found = found;
	search->only = (pid_t)probe->filter.pid;
	r = probe_run_job(probe, search_work, search_done, search);
	if (r < 0)
		free(search);
	return r;
}
