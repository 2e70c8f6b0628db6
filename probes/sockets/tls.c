#include "probes/sockets/tls.h"

#include <errno.h>
#include <sys/syscall.h>
#include <utlist.h>

#include "probes/sockets/openssl.h"

#define NO_ANSWER "its file system does not answer"

/* A process or a listed library. Each look at it is a file job, and then a job that brings the probes in
 * line. */
struct target {
	struct openssl_probes probes; /* first, so that either leads to the other */
	struct tls_watcher *watcher;
	pid_t pid; /* -1 for a library, whose name is its path */
	int pidfd; /* a PID may be used again; this may not */
	enum tls_side side;
	enum tls_urgency urgency;

	bool due;
	bool suspects_writer;
	bool busy;     /* its jobs own `probes` and `result` */
	bool awaited;  /* a library that is not probed yet, and may spare a process probes of its own */
	bool admitted; /* a process that counts towards TLS_PROBED_MAX */
	bool unwanted;
	int result, reported;
	struct target *next;
	char name[];
};

struct tls_watcher {
	struct probe *probe;
	struct tls_programs programs;
	void (*on_failure)(struct probe *probe, pid_t pid);
	struct target *targets;
	struct openssl_probes *libraries; /* those that have probes; for the set's jobs */
	size_t awaited;
	struct {
		size_t count, admitted;
		bool warned_full;
	} sides[TLS_SERVER + 1];
};

static bool is_library(const struct target *target)
{
	return target->pid < 0;
}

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

static void target_free(struct target *target)
{
	closep(&target->pidfd);
	free(target);
}

void tls_watcher_free(struct tls_watcher *watcher)
{
	struct target *target, *next;

	if (!watcher)
		return;
	/* One list, so that they are all detached together. */
	LL_FOREACH (watcher->targets, target)
		target->probes.next = (struct openssl_probes *)target->next;
	openssl_release((struct openssl_probes *)watcher->targets);
	LL_FOREACH_SAFE (watcher->targets, target, next)
		target_free(target);
	free(watcher);
}

/* ---- Reporting ---- */

static const char *explain(const struct target *target)
{
	switch (target->result) {
	case -ENOPKG:
		return is_library(target)
			       ? "it has no SSL_read and SSL_write for this CPU; name OpenSSL's libssl.so"
			       : "it does not use OpenSSL, the only TLS library that can be probed";
	case -ENOEXEC:
		return "the code of SSL_read and SSL_write does not show where they return";
	case -ETXTBSY:
		return "the library is open for writing; it will be probed once it is closed";
	case -EUSERS:
		return "too many processes have probes of their own; list the library in tls_libraries";
	case -EACCES:
		return "reading its files needs CAP_SYS_PTRACE, and uprobes need CAP_SYS_ADMIN";
	case -ENOENT:
		return is_library(target) ? strerror(ENOENT) : uprobe_explain(ENOENT);
	default:
		return uprobe_explain(target->result);
	}
}

static void report_failure(struct target *target, int error, const char *cause)
{
	struct probe *probe = target->watcher->probe;

	probe_set_target(probe, target->name, false, "%s: %s",
			 is_library(target) ? "cannot probe it" : "plain text only", cause);
	if (error != target->reported)
		probe_log(probe, LOG_WARNING, "cannot %s %s: %s",
			  is_library(target) ? "probe" : "decode the TLS of", target->name, cause);
	target->reported = error;
}

/* Not having OpenSSL is a failure only for a process that uses TLS. */
static void report(struct target *target)
{
	struct probe *probe = target->watcher->probe;
	bool in_use = target->urgency == TLS_IN_USE;

	if (is_library(target) && target->result == 0) {
		probe_set_target(probe, target->name, true, "TLS of every process that uses it");
	} else if (!is_library(target) && target->probes.count) {
		probe_set_target(probe, target->name, true, "plain text, and TLS through %s",
				 target->probes.copies[0].file.path);
	} else if (target->result == -ESRCH || target->urgency == TLS_IF_IT_STAYS) {
		probe_remove_target(probe, target->name);
	} else if (!in_use && target->result == -ENOPKG) {
		probe_set_target(probe, target->name, true, "plain text; it has not loaded OpenSSL");
	} else {
		report_failure(target, target->result, explain(target));
		if (!is_library(target) && in_use)
			target->watcher->on_failure(probe, target->pid);
	}
}

/* ---- Looking ---- */

static void look(struct target *target);

static void look_at_due_targets(struct tls_watcher *watcher)
{
	struct target *target, *next;

	LL_FOREACH_SAFE (watcher->targets, target, next)
		if (target->due)
			look(target);
}

static void stop_waiting_for(struct target *target)
{
	if (!target->awaited)
		return;
	target->awaited = false;
	if (--target->watcher->awaited == 0)
		look_at_due_targets(target->watcher);
}

static void unlist(struct target *target)
{
	struct openssl_probes **link = &target->watcher->libraries;

	while (*link && *link != &target->probes)
		link = &(*link)->next;
	if (*link)
		*link = TAKE_PTR(target->probes.next);
}

static void update(struct probe *probe _unused_, void *job)
{
	struct openssl_search *search = job;
	struct target *target = search->user;
	struct tls_watcher *watcher = target->watcher;

	unlist(target);
	target->result = openssl_update(&target->probes, &watcher->programs, search,
					is_library(target) ? NULL : watcher->libraries);
	if (is_library(target))
		LL_PREPEND(watcher->libraries, &target->probes);
}

static void updated(struct probe *probe _unused_, void *job)
{
	struct target *target = ((struct openssl_search *)job)->user;
	struct tls_watcher *watcher = target->watcher;
	bool again = target->due;

	openssl_search_free(job);
	target->busy = false;
	if (target->admitted && !target->probes.count) {
		target->admitted = false;
		watcher->sides[target->side].admitted--;
	}
	if (!again)
		report(target);
	target->due = false;
	stop_waiting_for(target);
	if (again)
		look(target);
}

static void searched(struct probe *probe, void *job)
{
	if (!probe)
		openssl_search_free(job);
	else if (probe_run_job(probe, update, updated, job) < 0)
		updated(probe, job);
}

static void search_stuck(struct probe *probe _unused_, void *job)
{
	struct target *target = ((struct openssl_search *)job)->user;

	report_failure(target, -ETIMEDOUT, NO_ANSWER);
	stop_waiting_for(target);
}

static void release(struct probe *probe _unused_, void *job)
{
	struct target *target = job;

	unlist(target);
	openssl_release(&target->probes);
}

/* Processes may have relied on a library's probes. */
static void released(struct probe *probe _unused_, void *job)
{
	struct target *target = job, *other;

	LL_FOREACH (target->watcher->targets, other)
		other->due |= is_library(target) && !is_library(other);
	target_free(target);
}

static void drop(struct target *target)
{
	struct tls_watcher *watcher = target->watcher;

	if (probe_run_job(watcher->probe, release, released, target) < 0)
		return;
	probe_remove_target(watcher->probe, target->name);
	LL_DELETE(watcher->targets, target);
	watcher->sides[target->side].count -= !is_library(target);
	watcher->sides[target->side].admitted -= target->admitted;
}

/* Clients that may never use TLS leave half of the room to those that do. */
static size_t share_of(size_t room, enum tls_urgency urgency)
{
	return urgency == TLS_IF_IT_STAYS ? room / 2 : room;
}

static void look(struct target *target)
{
	static const struct file_job job = { openssl_search_run, searched, search_stuck };
	struct tls_watcher *watcher = target->watcher;
	bool needs_room = !is_library(target) && !target->admitted;
	struct openssl_search *search;

	target->due = true;
	if (target->busy || (!is_library(target) && watcher->awaited))
		return;
	if (target->unwanted) {
		drop(target);
		return;
	}
	if (needs_room &&
	    watcher->sides[target->side].admitted >= share_of(TLS_PROBED_MAX, target->urgency)) {
		target->result = -EUSERS;
		report(target);
		return;
	}
	search = openssl_search_new(&target->probes, target->pid, target->name, watcher->probe->scope);
	if (!search)
		return;
	search->user = target;
	search->suspects_writer = target->suspects_writer;
	if (probe_run_file_job(watcher->probe, is_library(target) ? 0 : process_device(target->pid), &job,
			       search) < 0) {
		openssl_search_free(search);
		return;
	}
	watcher->sides[target->side].admitted += needs_room;
	target->admitted |= needs_room;
	target->busy = true;
	target->due = target->suspects_writer = false;
}

/* ---- What to look at ---- */

/* Takes `pidfd`. */
static struct target *add_target(struct tls_watcher *watcher, pid_t pid, int pidfd, const char *name)
{
	struct target *target = calloc(1, sizeof(*target) + strlen(name) + 1);

	if (!target) {
		closep(&pidfd);
		return NULL;
	}
	*target = (struct target){ .watcher = watcher, .pid = pid, .pidfd = pidfd, .due = true };
	memcpy(target->name, name, strlen(name) + 1);
	LL_PREPEND(watcher->targets, target);
	return target;
}

static struct target *find_library(struct tls_watcher *watcher, const char *path)
{
	struct target *target;

	LL_FOREACH (watcher->targets, target)
		if (is_library(target) && strcmp(target->name, path) == 0)
			break;
	return target;
}

int tls_watch_libraries(struct tls_watcher *watcher, const struct string_list *paths)
{
	struct target *target;

	LL_FOREACH (watcher->targets, target)
		target->unwanted |= is_library(target);
	for (size_t i = 0; i < paths->count; i++) {
		target = find_library(watcher, paths->items[i]);
		if (!target) {
			target = add_target(watcher, -1, -1, paths->items[i]);
			if (!target)
				return -ENOMEM;
			target->urgency = TLS_IN_USE;
			target->awaited = true;
			watcher->awaited++;
		}
		target->unwanted = false;
	}
	LL_FOREACH (watcher->targets, target)
		target->due |= target->unwanted;
	look_at_due_targets(watcher);
	return 0;
}

static struct target *add_process(struct tls_watcher *watcher, pid_t pid, const char *name,
				  enum tls_side side, enum tls_urgency urgency)
{
	struct target *target;
	char title[48];
	int pidfd;

	if (watcher->sides[side].count >= share_of(TLS_PROCESSES_MAX, urgency)) {
		if (urgency == TLS_IF_IT_STAYS || watcher->sides[side].warned_full)
			return NULL;
		probe_log(watcher->probe, LOG_WARNING,
			  "more than %d %s to watch; list their library in tls_libraries to decode their TLS",
			  TLS_PROCESSES_MAX, side == TLS_SERVER ? "servers" : "clients");
		watcher->sides[side].warned_full = true;
		return NULL;
	}
	snprintf(title, sizeof(title), "%.*s (PID %d)", COMM_SIZE, name, pid);
	pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
	target = pidfd < 0 ? NULL : add_target(watcher, pid, pidfd, title);
	if (target) {
		target->side = side;
		watcher->sides[side].count++;
	}
	return target;
}

void tls_watch_process(struct tls_watcher *watcher, pid_t pid, const char *name, enum tls_side side,
		       enum tls_urgency urgency)
{
	struct target *target;

	LL_SEARCH_SCALAR(watcher->targets, target, pid, pid);
	if (!target)
		target = add_process(watcher, pid, name, side, urgency);
	if (!target)
		return;
	target->unwanted = false;
	if (urgency > target->urgency) {
		/* Look again: it may load its library only when it first needs TLS. */
		target->urgency = urgency;
		look(target);
	} else if (urgency == TLS_IN_USE && !target->busy && !target->probes.count) {
		report(target);
	}
}

void tls_forget_processes(struct tls_watcher *watcher)
{
	struct target *target;

	LL_FOREACH (watcher->targets, target)
		if (!is_library(target))
			target->due = target->unwanted = true;
	look_at_due_targets(watcher);
}

void tls_watcher_tick(struct tls_watcher *watcher)
{
	struct target *target;

	LL_FOREACH (watcher->targets, target) {
		if (target->busy)
			continue;
		target->unwanted |= !is_library(target) && !process_lives(target->pidfd);
		target->due |= target->unwanted || is_library(target) || target->result == -ETXTBSY;
	}
	look_at_due_targets(watcher);
}

void tls_watcher_on_writer(struct tls_watcher *watcher)
{
	struct target *target;

	LL_FOREACH (watcher->targets, target)
		if (is_library(target) || target->admitted)
			target->due = target->suspects_writer = true;
	look_at_due_targets(watcher);
}
