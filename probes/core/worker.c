/* The main thread hands each job to a thread, so only a job's `finished` mark is shared. */
#include "probes/core/worker.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/macros.h"

#define WATCH_MS 100

struct helper {
	pthread_t thread;
	sem_t wake;
	int event_fd;
	struct job *job; /* NULL tells it to end */
	bool finished;
	bool outdated;
	uint64_t cpu_ns, progressed_ns;
	struct helper *next;
};

struct worker {
	void (*on_change)(void *user);
	void *user;
	int event_fd;
	sd_event_source *source, *watch;
	struct job *waiting, *running, *finished;
	struct helper *idle;
};

static void *run(void *user)
{
	struct helper *helper = user;

	for (;;) {
		while (sem_wait(&helper->wake) < 0)
			;
		if (!helper->job)
			return NULL;
		helper->job->work(helper->job);
		__atomic_store_n(&helper->finished, true, __ATOMIC_RELEASE);
		eventfd_write(helper->event_fd, 1);
	}
}

/* Signals are for the event loop, so a thread starts with all of them blocked. */
static struct helper *helper_new(int event_fd)
{
	_cleanup_free_ struct helper *helper = calloc(1, sizeof(*helper));
	sigset_t all, old;
	int r;

	if (!helper)
		return NULL;
	helper->event_fd = event_fd;
	sem_init(&helper->wake, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &old);
	r = pthread_create(&helper->thread, NULL, run, helper);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return r == 0 ? TAKE_PTR(helper) : NULL;
}

static void helper_free(struct helper *helper)
{
	helper->job = NULL;
	sem_post(&helper->wake);
	pthread_join(helper->thread, NULL);
	free(helper);
}

static void watch_soon(struct worker *worker)
{
	if (sd_event_source_get_enabled(worker->watch, NULL) > 0)
		return;
	sd_event_source_set_time(worker->watch, (monotonic_ns() + WATCH_MS * NS_PER_MS) / NS_PER_US);
	sd_event_source_set_enabled(worker->watch, SD_EVENT_ONESHOT);
}

/* Whether the running jobs leave it no room; with `for_good`, whether the stuck ones alone do. */
static bool is_blocked(const struct worker *worker, const struct job *job, bool for_good)
{
	size_t of_group = 0, hanging = 0;
	const struct job *other;

	DL_FOREACH (worker->running, other) {
		if (other->can_hang != job->can_hang || (for_good && !other->stuck))
			continue;
		of_group += other->group == job->group;
		hanging += other->can_hang;
	}
	DL_FOREACH (worker->finished, other)
		of_group += !for_good && !job->can_hang && !other->can_hang && other->group == job->group;
	return of_group >= (job->can_hang ? WORKER_FILE_THREADS_EACH : 1) ||
	       hanging >= WORKER_FILE_THREADS_MAX;
}

void worker_announce(struct worker *worker)
{
	eventfd_write(worker->event_fd, 1);
}

/* Returns false if there is no thread to be had for now. */
static bool begin(struct worker *worker, struct job *job)
{
	struct helper *helper = job->work ? worker->idle ?: helper_new(worker->event_fd) : NULL;

	/* Where the limit on tasks allows no thread at all, work that is sure to end is done here. */
	if (job->work && !helper && job->can_hang)
		return false;
	DL_DELETE(worker->waiting, job);
	job->stuck = false;
	if (!helper) {
		if (job->work)
			job->work(job);
		DL_APPEND(worker->finished, job);
		worker_announce(worker);
		return true;
	}
	worker->idle = TAKE_PTR(helper->next);
	helper->job = job;
	helper->finished = false;
	helper->progressed_ns = monotonic_ns();
	job->helper = helper;
	DL_APPEND(worker->running, job);
	sem_post(&helper->wake);
	if (job->can_hang)
		watch_soon(worker);
	return true;
}

static void dispatch(struct worker *worker)
{
	struct job *job, *next;

	DL_FOREACH_SAFE (worker->waiting, job, next) {
		if (is_blocked(worker, job, false)) {
			job->stuck = is_blocked(worker, job, true);
		} else if (!begin(worker, job)) {
			job->stuck = true;
			watch_soon(worker);
		}
	}
}

static bool has_finished(const struct job *job)
{
	return job->helper && __atomic_load_n(&job->helper->finished, __ATOMIC_ACQUIRE);
}

static void release_helper(struct worker *worker, struct job *job)
{
	struct helper *helper = TAKE_PTR(job->helper), *each;
	size_t idle;

	DL_DELETE(worker->running, job);
	LL_COUNT(worker->idle, each, idle);
	if (helper->outdated || idle >= WORKER_IDLE_THREADS_MAX)
		helper_free(helper);
	else
		LL_PREPEND(worker->idle, helper);
}

static int on_finished(sd_event_source *source _unused_, int fd, uint32_t events _unused_, void *user)
{
	struct worker *worker = user;
	struct job *job, *next;
	eventfd_t count;

	eventfd_read(fd, &count);
	DL_FOREACH_SAFE (worker->running, job, next) {
		if (!has_finished(job))
			continue;
		release_helper(worker, job);
		DL_APPEND(worker->finished, job);
	}
	while ((job = worker->finished)) {
		DL_DELETE(worker->finished, job);
		job->done(job);
	}
	dispatch(worker);
	worker->on_change(worker->user);
	return 0;
}

/* A thread that is merely slow goes on using the CPU. */
static void find_stuck_jobs(struct worker *worker)
{
	uint64_t now_ns = monotonic_ns();
	struct job *job;

	DL_FOREACH (worker->running, job) {
		struct helper *helper = job->helper;
		uint64_t cpu_ns;
		clockid_t clock;

		if (!job->can_hang || job->stuck || pthread_getcpuclockid(helper->thread, &clock) != 0)
			continue;
		cpu_ns = clock_ns(clock);
		if (cpu_ns != helper->cpu_ns)
			helper->progressed_ns = now_ns;
		helper->cpu_ns = cpu_ns;
		job->stuck = now_ns - helper->progressed_ns >= WORKER_PATIENCE_MS * NS_PER_MS;
		if (!job->stuck)
			watch_soon(worker);
	}
	dispatch(worker);
}

static int on_watch(sd_event_source *source _unused_, uint64_t usec _unused_, void *user)
{
	struct worker *worker = user;

	find_stuck_jobs(worker);
	worker->on_change(worker->user);
	return 0;
}

int worker_new(struct worker **result, sd_event *loop, void (*on_change)(void *user), void *user)
{
	struct worker *worker = malloc(sizeof(*worker));
	int r;

	if (!worker)
		return -ENOMEM;
	*worker = (struct worker){
		.on_change = on_change,
		.user = user,
		.event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
	};
	r = worker->event_fd < 0
		    ? -errno
		    : sd_event_add_io(loop, &worker->source, worker->event_fd, EPOLLIN, on_finished, worker);
	if (r >= 0)
		r = sd_event_add_time(loop, &worker->watch, CLOCK_MONOTONIC, 0, 1000, on_watch, worker);
	if (r < 0) {
		worker_free(worker);
		return r;
	}
	*result = worker;
	return 0;
}

void worker_free(struct worker *worker)
{
	if (!worker)
		return;
	worker_renew_threads(worker);
	sd_event_source_disable_unref(worker->source);
	sd_event_source_disable_unref(worker->watch);
	/* A thread that is left may yet write to it. */
	if (!worker->running)
		closep(&worker->event_fd);
	free(worker);
}

void worker_submit(struct worker *worker, struct job *job)
{
	job->helper = NULL;
	DL_APPEND(worker->waiting, job);
	dispatch(worker);
}

bool worker_withdraw(struct worker *worker, struct job *job)
{
	const struct job *each;

	DL_FOREACH (worker->waiting, each) {
		if (each == job) {
			DL_DELETE(worker->waiting, job);
			return true;
		}
	}
	return false;
}

static void await_event(const struct worker *worker)
{
	poll(&(struct pollfd){ .fd = worker->event_fd, .events = POLLIN }, 1, WATCH_MS);
}

void worker_wait(struct worker *worker)
{
	await_event(worker);
	on_finished(worker->source, worker->event_fd, EPOLLIN, worker);
}

bool worker_wait_for(struct worker *worker, struct job *job)
{
	bool finished;
	eventfd_t count;

	while (!(finished = has_finished(job)) && job->helper && !job->stuck) {
		await_event(worker);
		eventfd_read(worker->event_fd, &count);
		find_stuck_jobs(worker);
	}
	/* For the others that have finished meanwhile. */
	worker_announce(worker);
	if (finished) {
		release_helper(worker, job);
		job->done(job);
	}
	return finished;
}

void worker_renew_threads(struct worker *worker)
{
	struct helper *helper, *next;
	struct job *job;

	LL_FOREACH_SAFE (worker->idle, helper, next)
		helper_free(helper);
	worker->idle = NULL;
	DL_FOREACH (worker->running, job)
		job->helper->outdated = true;
}
