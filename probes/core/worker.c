#include "probes/core/worker.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/macros.h"

struct worker {
	void (*on_idle)(void *user);
	void *user;
	size_t load;
	int event_fd;
	sd_event_source *source;
	pthread_t thread;
	bool started;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t wake;
	struct job *waiting, *finished;
	bool quitting;
};

static void *run(void *user)
{
	struct worker *worker = user;

	pthread_mutex_lock(&worker->lock);
	while (!worker->quitting) {
		struct job *job = worker->waiting;

		if (!job) {
			pthread_cond_wait(&worker->wake, &worker->lock);
			continue;
		}
		DL_DELETE(worker->waiting, job);
		pthread_mutex_unlock(&worker->lock);
		if (job->work)
			job->work(job);
		pthread_mutex_lock(&worker->lock);
		DL_APPEND(worker->finished, job);
		eventfd_write(worker->event_fd, 1);
	}
	pthread_mutex_unlock(&worker->lock);
	return NULL;
}

static int on_finished(sd_event_source *source _unused_, int fd, uint32_t events _unused_, void *user)
{
	struct worker *worker = user;
	struct job *finished, *job, *next;
	eventfd_t count;

	eventfd_read(fd, &count);
	pthread_mutex_lock(&worker->lock);
	finished = TAKE_PTR(worker->finished);
	pthread_mutex_unlock(&worker->lock);
	DL_FOREACH_SAFE (finished, job, next) {
		job->done(job);
		if (--worker->load == 0)
			worker->on_idle(worker->user);
	}
	return 0;
}

/* Signals are for the event loop, so the thread starts with all of them blocked. */
static int start_thread(struct worker *worker)
{
	sigset_t all, old;
	int r;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &old);
	r = -pthread_create(&worker->thread, NULL, run, worker);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	worker->started = r == 0;
	return r;
}

int worker_new(struct worker **result, sd_event *loop, void (*on_idle)(void *user), void *user)
{
	struct worker *worker = malloc(sizeof(*worker));
	int r;

	if (!worker)
		return -ENOMEM;
	*worker = (struct worker){
		.on_idle = on_idle,
		.user = user,
		.event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
	};
	r = worker->event_fd < 0
		    ? -errno
		    : sd_event_add_io(loop, &worker->source, worker->event_fd, EPOLLIN, on_finished, worker);
	if (r >= 0)
		r = start_thread(worker);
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
	pthread_mutex_lock(&worker->lock);
	worker->quitting = true;
	pthread_cond_signal(&worker->wake);
	pthread_mutex_unlock(&worker->lock);
	if (worker->started)
		pthread_join(worker->thread, NULL);
	sd_event_source_disable_unref(worker->source);
	closep(&worker->event_fd);
	free(worker);
}

void worker_submit(struct worker *worker, struct job *job)
{
	worker->load++;
	pthread_mutex_lock(&worker->lock);
	DL_APPEND(worker->waiting, job);
	pthread_cond_signal(&worker->wake);
	pthread_mutex_unlock(&worker->lock);
}

size_t worker_load(const struct worker *worker)
{
	return worker->load;
}

void worker_finish(struct worker *worker)
{
	while (worker->load) {
		poll(&(struct pollfd){ .fd = worker->event_fd, .events = POLLIN }, 1, -1);
		on_finished(worker->source, worker->event_fd, EPOLLIN, worker);
	}
}
