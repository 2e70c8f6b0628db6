/*
 * A source's side of activities: leaving one with a thread, and measuring where its time goes. The measure is
 * the change in the thread's own counters, so it needs no hook. A thread of a pool can put an activity aside
 * for another; the part so far then goes out as a note.
 */
#pragma once

#include "probes/activity/counters.bpf.h"
#include "probes/activity/sleeps.bpf.h"
#include "probes/activity/thread.bpf.h"

/* If an activity is taken up this soon after it began, the thread has been on a CPU with it since then. */
#define ACTIVITY_PROMPT_NS 100000

/* The thread's run time is brought up to date only at a tick or a switch, so it is the second choice. */
static __always_inline void meter_read_own(const struct thread_meter *meter, __u64 now_ns,
					   struct activity_time *time)
{
	__u64 held_ns, stolen_ns;

	time->queue_ns = own_queue_ns() - meter->queue_ns;
	time->cpu_ns = OWN_COUNTER(se.sum_exec_runtime) - meter->cpu_ns;
	if (!HAS_RUN_DELAY || OWN_COUNTER(nvcsw) != meter->sleeps ||
	    now_ns < meter->since_ns + time->queue_ns)
		return;
	held_ns = now_ns - meter->since_ns - time->queue_ns;
	stolen_ns = activity_stolen_ns(held_ns, time->cpu_ns, sonde.lag_ns);
	time->cpu_ns = held_ns - stolen_ns;
	time->queue_ns += stolen_ns;
}

/* From any thread. Sends the time that `thread` has spent on the activity, if it still has that one. */
__noinline int activity_put_aside(__u32 thread, __u64 id)
{
	struct thread_context *context = bpf_map_lookup_elem(&thread_contexts, &thread);
	struct task_struct___counters *task;
	struct activity_note *note;

	if (!context || context->activity != id)
		return 0;
	context->activity = 0;
	task = (void *)context->meter.task;
	note = activity_note_begin(id);
	if (!note)
		return 0;
	note->time.cpu_ns = BPF_CORE_READ(task, se.sum_exec_runtime) - context->meter.cpu_ns;
	if (HAS_RUN_DELAY)
		note->time.queue_ns = BPF_CORE_READ(task, sched_info.run_delay) - context->meter.queue_ns;
	activity_note_send(note);
	return 0;
}

/* From any thread: another may send the reply, and a closed connection is noticed by sonde's own. */
static __always_inline void activity_end(struct activity_hold *hold)
{
	if (!hold->id)
		return;
	if (activity_detailed)
		sleeps_end(hold->thread, hold->id);
	activity_put_aside(hold->thread, hold->id);
	hold->id = 0;
}

/* The same, for when the source is about to send an event of its own, in which `time` saves a note. */
static __always_inline void activity_finish_at(struct activity_hold *hold, __u64 now_ns,
					       struct activity_time *time)
{
	struct thread_context *context;

	time->cpu_ns = time->queue_ns = 0;
	if (!hold->id || hold->thread != (__u32)bpf_get_current_pid_tgid()) {
		activity_end(hold);
		return;
	}
	if (activity_detailed)
		sleeps_end(hold->thread, hold->id);
	context = bpf_map_lookup_elem(&thread_contexts, &hold->thread);
	if (!context) {
		sonde_lose(LOSS_MAP_FULL);
	} else if (context->activity == hold->id) {
		meter_read_own(&context->meter, now_ns, time);
		context->activity = 0;
	}
	hold->id = 0;
}

/* Returns the current thread, or 0 if there is no room for it. `owner` is 0 to leave its sleeps unexplained.
 */
__noinline int activity_take_up(__u64 id, __u64 owner, __u64 start_ns)
{
	struct thread_context *context = context_get();
	__u64 now_ns = bpf_ktime_get_ns();
	__u32 thread = bpf_get_current_pid_tgid();

	if (!context) {
		sonde_lose(LOSS_MAP_FULL);
		return 0;
	}
	if (context->activity) {
		if (activity_detailed)
			sleeps_end(thread, context->activity);
		activity_put_aside(thread, context->activity);
	}
	if (activity_detailed && owner)
		sleeps_begin(id, owner, true);
	context->activity = id;
	context->epoch = activity_epoch();
	context->meter.task = bpf_get_current_task();
	context->meter.since_ns = now_ns - start_ns < ACTIVITY_PROMPT_NS ? start_ns : now_ns;
	context->meter.cpu_ns = OWN_COUNTER(se.sum_exec_runtime);
	context->meter.queue_ns = own_queue_ns();
	context->meter.sleeps = OWN_COUNTER(nvcsw);
	return (int)thread;
}

/* Has the current thread take up the activity `id`, or none for 0. Returns whether a new one has begun. */
static __always_inline bool activity_switch(struct activity_hold *hold, __u64 id, __u64 owner, __u64 start_ns)
{
	if (id == hold->id)
		return false;
	activity_end(hold);
	hold->thread = id ? activity_take_up(id, owner, start_ns) : 0;
	if (hold->thread)
		hold->id = id;
	return hold->id;
}
