/*
 * The helper threads, for whatever would hold up the event loop. A job belongs to a group, of which only so
 * many run at once, so that slow work queues behind its own kind and nothing else. Everything here is called
 * on the main thread.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <systemd/sd-event.h>

#define WORKER_IDLE_THREADS_MAX 2
/* Threads that may be in jobs that can hang, in all and for one group. */
#define WORKER_FILE_THREADS_MAX 24
#define WORKER_FILE_THREADS_EACH 4
/* A job that can hang is taken to be stuck once its thread has not run for this long. */
#define WORKER_PATIENCE_MS 600

/* The caller keeps it alive until `done` is called. */
struct job {
	void (*work)(struct job *job); /* on a helper thread; may be NULL */
	void (*done)(struct job *job); /* on the main thread */
	/* A group's jobs run in order, each once the last one's `done` is called; those that can hang, a few
	 * at a time. */
	uint64_t group;
	bool can_hang;

	/* Set by the worker: it hangs, or it waits for threads that all hang. */
	bool stuck;
	struct helper *helper;
	struct job *prev, *next;
};

struct worker;

/* `on_change` is called after jobs are done, or have become stuck. */
int worker_new(struct worker **result, sd_event *loop, void (*on_change)(void *user), void *user);
/* Only jobs that can hang may be left. They keep their threads until the process ends. */
void worker_free(struct worker *worker);

void worker_submit(struct worker *worker, struct job *job);

/* Has `on_change` called at the next turn of the event loop. */
void worker_announce(struct worker *worker);

/* Takes back a job that has not begun. Returns false if it has. */
bool worker_withdraw(struct worker *worker, struct job *job);

/* Blocks, without the event loop, until some job is done or some time has passed. */
void worker_wait(struct worker *worker);

/* Blocks until this job's work is over or it is stuck, and calls no `done` but its own. */
bool worker_wait_for(struct worker *worker, struct job *job);

/* Has later jobs run on new threads, which inherit the main thread's capabilities. */
void worker_renew_threads(struct worker *worker);
