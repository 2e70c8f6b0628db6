#include "probes/sockets/tls.h"

#include <errno.h>
#include <poll.h>
#include <sys/syscall.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "probes/host/uprobe.h"
#include "probes/sockets/openssl.h"

#define TARGET_NAME_SIZE 48
#define NO_ANSWER "its file system does not answer"

struct process {
	struct tls_watcher *watcher;
	pid_t pid;
	int pidfd; /* a PID may be used again; this may not */
	char name[TARGET_NAME_SIZE];
	enum tls_urgency urgency;
	bool due;  /* to be probed at the next tick */
	bool busy; /* its jobs own `probes` and `result` */
	bool warned;
	bool admitted; /* it counts towards TLS_PROBED_MAX */
	int result;
	struct openssl_probes probes;
	struct process *next;
};

struct library {
	struct openssl_probes probes;
	struct tls_watcher *watcher;
	bool awaited;
	int result;
	char path[];
};

struct tls_watcher {
	struct probe *probe;
	struct tls_programs programs;
	void (*on_failure)(struct probe *probe, pid_t pid);
	struct openssl_probes *libraries; /* of struct library; their copies are for the set's jobs */
	size_t awaited; /* libraries that are not probed yet, and may spare a process probes of its own */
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

static void start_probing(struct process *process);

static void probe_due_processes(struct tls_watcher *watcher)
{
	struct process *process;

	LL_FOREACH (watcher->processes, process)
		if (process->due)
			start_probing(process);
}

static void stop_waiting_for(struct library *library)
{
	if (library->awaited && --library->watcher->awaited == 0)
		probe_due_processes(library->watcher);
	library->awaited = false;
}

static void report_library(struct probe *probe, struct library *library, const char *cause)
{
	if (cause) {
		probe_set_target(probe, library->path, false, "cannot probe it: %s", cause);
		probe_log(probe, LOG_WARNING, "cannot probe %s: %s", library->path, cause);
	} else {
		probe_set_target(probe, library->path, true, "TLS of every process that uses it");
	}
	stop_waiting_for(library);
}

static void probe_library(struct probe *probe _unused_, void *job)
{
	const struct openssl_search *search = job;
	struct library *library = search->user;

	library->result = openssl_attach(&library->probes, &library->watcher->programs, search, NULL);
}

static void library_probed(struct probe *probe, void *job)
{
	struct openssl_search *search = job;
	struct library *library = search->user;
	const char *cause = library->result < 0 ? uprobe_explain(library->result) : NULL;

	if (search->result == -ENOPKG)
		cause = "it has no SSL_read and SSL_write for this CPU; name OpenSSL's libssl.so";
	else if (search->result < 0)
		cause = strerror(-search->result);
	report_library(probe, library, cause);
	openssl_search_free(search);
}

static void library_read(struct probe *probe, void *job)
{
	struct openssl_search *search = job;
	int r = probe ? probe_run_job(probe, probe_library, library_probed, search) : 0;

	if (r < 0)
		report_library(probe, search->user, strerror(-r));
	if (r < 0 || !probe)
		openssl_search_free(search);
}

static void library_stuck(struct probe *probe, void *job)
{
	report_library(probe, ((struct openssl_search *)job)->user, NO_ANSWER);
}

int tls_watch_library(struct tls_watcher *watcher, const char *path)
{
	static const struct file_job job = { openssl_search_run, library_read, library_stuck };
	struct library *library = calloc(1, sizeof(*library) + strlen(path) + 1);
	struct openssl_search *search = library ? openssl_search_new(library, -1, path) : NULL;
	int r = search ? probe_run_file_job(watcher->probe, 0, &job, search) : -ENOMEM;

	if (r < 0) {
		free(search);
		free(library);
		return r;
	}
	*library = (struct library){ .watcher = watcher, .awaited = true };
	memcpy(library->path, path, strlen(path) + 1);
	LL_PREPEND(watcher->libraries, &library->probes);
	watcher->awaited++;
	return 0;
}

static void probe_process(struct probe *probe _unused_, void *job)
{
	const struct openssl_search *search = job;
	struct process *process = search->user;
	struct tls_watcher *watcher = process->watcher;

	process->result = openssl_attach(&process->probes, &watcher->programs, search, watcher->libraries);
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
				 process->probes.copies[0].file.path);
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

static void process_probed(struct probe *probe _unused_, void *job)
{
	struct process *process = ((struct openssl_search *)job)->user;

	openssl_search_free(job);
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

static void process_read(struct probe *probe, void *job)
{
	if (!probe)
		openssl_search_free(job);
	else if (probe_run_job(probe, probe_process, process_probed, job) < 0)
		process_probed(probe, job);
}

static void process_stuck(struct probe *probe, void *job)
{
	const struct process *process = ((struct openssl_search *)job)->user;

	probe_set_target(probe, process->name, false, "plain text only: " NO_ANSWER);
	probe_log(probe, LOG_WARNING, "cannot decode the TLS of %s: " NO_ANSWER, process->name);
}

static void start_probing(struct process *process)
{
	static const struct file_job job = { openssl_search_run, process_read, process_stuck };
	struct tls_watcher *watcher = process->watcher;
	struct openssl_search *search;

	process->due = true;
	if (process->busy || watcher->awaited)
		return;
	if (!process->admitted && watcher->admitted >= share_of(TLS_PROBED_MAX, process->urgency)) {
		process->result = -EUSERS;
		report(process);
		return;
	}
	search = openssl_search_new(process, process->pid, "");
	if (!search || probe_run_file_job(watcher->probe, process_device(process->pid), &job, search) < 0) {
		free(search);
		return;
	}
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
	probe_due_processes(watcher);
}
