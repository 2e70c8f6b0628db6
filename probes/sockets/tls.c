#include "probes/sockets/tls.h"

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "probes/host/uprobe.h"
#include "probes/sockets/openssl.h"

#define TARGET_NAME_SIZE 48

struct process {
	struct tls_watcher *watcher;
	pid_t pid;
	int pidfd; /* a PID may be used again; this may not */
	char name[TARGET_NAME_SIZE];
	enum tls_urgency urgency;
	bool due;  /* to be probed at the next tick */
	bool busy; /* the helper thread owns `probes` and `result` */
	bool warned;
	bool admitted; /* it counts towards TLS_PROBED_MAX */
	int result;
	struct openssl_probes probes;
	struct process *next;
};

struct library {
	struct openssl_probes probes;
	struct tls_watcher *watcher;
	const char *path;
	int result;
};

struct tls_watcher {
	struct probe *probe;
	struct tls_programs programs;
	void (*on_failure)(struct probe *probe, pid_t pid);
	struct openssl_probes *libraries; /* of struct library; the helper thread's */
	struct process *processes;
	size_t count, admitted;
	bool warned_full;
};

struct tls_watcher *tls_watcher_new(struct probe *probe, const struct tls_programs *programs,
				    void (*on_failure)(struct probe *probe, pid_t pid))
{
	struct tls_watcher *watcher = malloc(sizeof(*watcher));

	if (watcher)
		*watcher = (struct tls_watcher){ .probe = probe,
						 .programs = *programs,
						 .on_failure = on_failure };
	return watcher;
}

static void free_process(struct probe *probe _unused_, void *job)
{
	struct process *process = job;

	openssl_release(&process->probes);
	close(process->pidfd);
	free(process);
}

void tls_watcher_free(struct tls_watcher *watcher)
{
	struct openssl_probes *library, *next_library;
	struct process *process, *next;

	if (!watcher)
		return;
	/* One list, so that they are all detached together. */
	LL_FOREACH (watcher->processes, process)
		process->probes.next = process->next ? &process->next->probes : watcher->libraries;
	openssl_release(watcher->processes ? &watcher->processes->probes : watcher->libraries);
	LL_FOREACH_SAFE (watcher->processes, process, next) {
		process->probes.next = NULL;
		free_process(NULL, process);
	}
	LL_FOREACH_SAFE (watcher->libraries, library, next_library)
		free(library);
	free(watcher);
}

static void probe_library(struct probe *probe _unused_, void *job)
{
	struct library *library = job;

	library->result = openssl_probe_file(&library->probes, &library->watcher->programs, library->path);
	LL_PREPEND(library->watcher->libraries, &library->probes);
}

static void library_probed(struct probe *probe, void *job)
{
	const struct library *library = job;
	const char *cause;

	if (library->result >= 0) {
		probe_set_target(probe, library->path, true, "TLS of every process that uses it");
		return;
	}
	if (library->result == -ENOPKG)
		cause = "it has no SSL_read and SSL_write for this CPU; name OpenSSL's libssl.so";
	else if (access(library->path, R_OK) < 0)
		cause = strerror(errno);
	else
		cause = uprobe_explain(library->result);
	probe_set_target(probe, library->path, false, "cannot probe it: %s", cause);
	probe_log(probe, LOG_WARNING, "cannot probe %s: %s", library->path, cause);
}

int tls_watch_library(struct tls_watcher *watcher, const char *path)
{
	struct library *library = calloc(1, sizeof(*library));
	int r;

	if (!library)
		return -ENOMEM;
	library->watcher = watcher;
	library->path = path;
	r = probe_run_job(watcher->probe, probe_library, library_probed, library);
	if (r < 0)
		free(library);
	return r;
}

static void probe_process(struct probe *probe _unused_, void *job)
{
	struct process *process = job;
	struct tls_watcher *watcher = process->watcher;

	process->result =
		openssl_probe_process(&process->probes, &watcher->programs, process->pid, watcher->libraries);
}

static const char *explain(int error)
{
	switch (error) {
	case -ENOPKG:
		return "it does not use OpenSSL, the only TLS library that can be probed";
	case -EUSERS:
		return "too many processes have probes of their own; list the library in tls_libraries";
	case -EACCES:
		return "reading its files needs CAP_SYS_PTRACE, and uprobes need CAP_SYS_ADMIN";
	default:
		return uprobe_explain(error);
	}
}

/* Not having OpenSSL is a failure only for a process that uses TLS. */
static void report(struct process *process)
{
	struct probe *probe = process->watcher->probe;
	bool in_use = process->urgency == TLS_IN_USE;

	if (process->result == -ESRCH)
		return;
	if (process->probes.count) {
		probe_set_target(probe, process->name, true, "plain text, and TLS through %s",
				 process->probes.copies[0].path);
		return;
	}
	if (process->urgency == TLS_IF_IT_STAYS)
		return;
	if (!in_use && process->result == -ENOPKG) {
		probe_set_target(probe, process->name, true, "plain text; it has not loaded OpenSSL");
		return;
	}
	probe_set_target(probe, process->name, false, "plain text only: %s", explain(process->result));
	if (!process->warned)
		probe_log(probe, LOG_WARNING, "cannot decode the TLS of %s: %s", process->name,
			  explain(process->result));
	process->warned = true;
	if (in_use)
		process->watcher->on_failure(probe, process->pid);
}

/* Clients that may never use TLS leave half of the room to servers, and to clients that do. */
static size_t share_of(size_t room, enum tls_urgency urgency)
{
	return urgency == TLS_IF_IT_STAYS ? room / 2 : room;
}

static void start_probing(struct process *process);

static void process_probed(struct probe *probe _unused_, void *job)
{
	struct process *process = job;

	process->busy = false;
	if (!process->probes.count) {
		process->admitted = false;
		process->watcher->admitted--;
	}
	if (process->due)
		start_probing(process);
	else
		report(process);
}

static void start_probing(struct process *process)
{
	struct tls_watcher *watcher = process->watcher;

	process->due = true;
	if (process->busy)
		return;
	if (!process->admitted && watcher->admitted >= share_of(TLS_PROBED_MAX, process->urgency)) {
		process->result = -EUSERS;
		report(process);
		return;
	}
	if (probe_run_job(watcher->probe, probe_process, process_probed, process) < 0)
		return;
	watcher->admitted += !process->admitted;
	process->admitted = true;
	process->busy = true;
	process->due = false;
}

static bool has_ended(const struct process *process)
{
	struct pollfd pidfd = { .fd = process->pidfd, .events = POLLIN };

	return poll(&pidfd, 1, 0) > 0;
}

static void drop_if_ended(struct tls_watcher *watcher, struct process *process)
{
	if (process->busy || !has_ended(process))
		return;
	probe_remove_target(watcher->probe, process->name);
	LL_DELETE(watcher->processes, process);
	watcher->count--;
	watcher->admitted -= process->admitted;
	if (!process->probes.count || probe_run_job(watcher->probe, free_process, NULL, process) < 0)
		free_process(NULL, process);
}

static struct process *add_process(struct tls_watcher *watcher, pid_t pid, const char *name)
{
	_cleanup_close_ int pidfd = -1;
	struct process *process;

	if (watcher->count >= TLS_PROCESSES_MAX) {
		if (!watcher->warned_full)
			probe_log(
				watcher->probe, LOG_WARNING,
				"more than %d processes to watch; list their library in tls_libraries to decode their TLS",
				TLS_PROCESSES_MAX);
		watcher->warned_full = true;
		return NULL;
	}
	pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
	process = pidfd < 0 ? NULL : calloc(1, sizeof(*process));
	if (!process)
		return NULL;
	process->watcher = watcher;
	process->pid = pid;
	process->pidfd = TAKE_FD(pidfd);
	process->due = true;
	snprintf(process->name, sizeof(process->name), "%.*s (PID %d)", COMM_SIZE, name, pid);
	LL_PREPEND(watcher->processes, process);
	watcher->count++;
	return process;
}

void tls_watch_process(struct tls_watcher *watcher, pid_t pid, const char *name, enum tls_urgency urgency)
{
	struct process *process;

	LL_SEARCH_SCALAR(watcher->processes, process, pid, pid);
	if (!process && (urgency != TLS_IF_IT_STAYS || watcher->count < share_of(TLS_PROCESSES_MAX, urgency)))
		process = add_process(watcher, pid, name);
	if (!process)
		return;
	if (urgency > process->urgency) {
		/* Look again: it may load its library only when it first needs TLS. */
		process->urgency = urgency;
		start_probing(process);
	} else if (urgency == TLS_IN_USE && !process->busy && !process->probes.count) {
		report(process);
	}
}

void tls_watcher_tick(struct tls_watcher *watcher)
{
	struct process *process, *next;

	LL_FOREACH_SAFE (watcher->processes, process, next)
		drop_if_ended(watcher, process);
	LL_FOREACH (watcher->processes, process)
		if (process->due)
			start_probing(process);
}
