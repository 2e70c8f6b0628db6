/* The helper thread, for whatever would hold up the event loop. Jobs run one at a time, in order. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <systemd/sd-event.h>

/* The caller keeps it alive until `done` is called. */
struct job {
	void (*work)(struct job *job); /* on the helper thread; may be NULL */
	void (*done)(struct job *job); /* on the main thread */
	struct job *prev, *next;
};

struct worker;

/* `on_idle` is called whenever the last job is done. */
int worker_new(struct worker **result, sd_event *loop, void (*on_idle)(void *user), void *user);
void worker_free(struct worker *worker);

void worker_submit(struct worker *worker, struct job *job);

/* Jobs that are not done yet. */
size_t worker_load(const struct worker *worker);

/* Blocks until there are none, without the event loop. */
void worker_finish(struct worker *worker);
