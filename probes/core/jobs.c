/* A set's work on the helper threads. */
#include <errno.h>
#include <stdlib.h>
#include <utlist.h>

#include "probes/core/instance.h"

#define JOBS_MAX 1024

struct set_job {
	struct job job;	     /* first, so that either leads to the other */
	struct probe *probe; /* NULL once the set has let go of a file job */
	void (*work)(struct probe *probe, void *job);
	const struct file_job *how;
	bool told_stuck;
	void (*done)(struct probe *probe, void *job);
	void *argument;
	struct set_job *prev, *next;
};

static void run(struct job *job)
{
	struct set_job *set_job = (struct set_job *)job;

	if (job->can_hang)
		set_job->how->work(set_job->argument);
	else
		set_job->work(set_job->probe, set_job->argument);
}

static void let_go(struct set_job *job)
{
	struct instance *instance = instance_of(job->probe);

	DL_DELETE(instance->jobs, job);
	instance->job_count--;
	job->probe = NULL;
}

static void finish(struct job *job)
{
	struct set_job *set_job = (struct set_job *)job;
	struct probe *probe = set_job->probe;

	if (probe)
		let_go(set_job);
	if (set_job->done)
		set_job->done(probe, set_job->argument);
	free(set_job);
}

static int submit(struct set_job model, struct set_job **ret)
{
	struct instance *instance = instance_of(model.probe);
	struct set_job *job;

	if (instance->stopping || instance->error < 0)
		return -ESHUTDOWN;
	if (instance->job_count >= JOBS_MAX)
		return -ENOBUFS;
	job = *ret = malloc(sizeof(*job));
	if (!job)
		return -ENOMEM;
	*job = model;
	job->job.work = model.work || model.how ? run : NULL;
	job->job.done = finish;
	DL_APPEND(instance->jobs, job);
	instance->job_count++;
	worker_submit(instance->owner->worker, &job->job);
	return 0;
}

int probe_run_job(struct probe *probe, void (*work)(struct probe *probe, void *job),
		  void (*done)(struct probe *probe, void *job), void *job)
{
	struct set_job model = { { .group = (uintptr_t)probe },
				 probe,
				 .work = work,
				 .done = done,
				 .argument = job },
		       *made;

	return submit(model, &made);
}

static int submit_file_job(struct probe *probe, dev_t device, const struct file_job *how, void *job,
			   struct set_job **ret)
{
	struct set_job model = {
		{ .group = device, .can_hang = true }, probe, .how = how, .done = how->done, .argument = job
	};

	return submit(model, ret);
}

int probe_run_file_job(struct probe *probe, dev_t device, const struct file_job *how, void *job)
{
	struct set_job *made;

	return submit_file_job(probe, device, how, job, &made);
}

static void abandon(struct worker *worker, struct set_job *job)
{
	let_go(job);
	if (worker_withdraw(worker, &job->job))
		finish(&job->job);
}

int probe_await_file_job(struct probe *probe, dev_t device, const struct file_job *how, void *job)
{
	struct worker *worker = instance_of(probe)->owner->worker;
	struct set_job *made;
	int r = submit_file_job(probe, device, how, job, &made);

	if (r < 0 || worker_wait_for(worker, &made->job))
		return r;
	if (!worker_withdraw(worker, &made->job)) {
		let_go(made);
		return -EINPROGRESS;
	}
	made->done = NULL;
	finish(&made->job);
	return -EBUSY;
}

void jobs_abandon_file_jobs(struct instance *instance)
{
	struct set_job *job, *next;

	DL_FOREACH_SAFE (instance->jobs, job, next)
		if (job->job.can_hang)
			abandon(instance->owner->worker, job);
}

void jobs_tell_of_stuck_ones(struct instance *instance)
{
	struct set_job *job;

	DL_FOREACH (instance->jobs, job) {
		if (!job->job.stuck || job->told_stuck || !job->how->on_stuck)
			continue;
		job->told_stuck = true;
		job->how->on_stuck(job->probe, job->argument);
	}
}

bool jobs_are_quiet(const struct instance *instance)
{
	const struct set_job *job;

	DL_FOREACH (instance->jobs, job)
		if (!job->job.stuck)
			return false;
	return true;
}
