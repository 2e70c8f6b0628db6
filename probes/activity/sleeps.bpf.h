/*
 * Why the threads of a server sleep, for a source that wants detailed waits. A sleep is classed by its
 * syscall as the thread leaves its CPU, and ends at its wake-up. One on a futex or a latch is
 * classed by who wakes it. A latch is an epoll_wait() with no time limit that another process ends with
 * SIGURG.
 *
 * It is blind to locks that are taken by spinning, and to what a helper thread waits for unless that is a
 * disk.
 *
 * The source attaches the two programs if it sets `activity_detailed`, and defines the functions that are
 * only declared here.
 */
#pragma once

#include "probes/activity/note.h"
#include "probes/bpf/sonde.bpf.h"
#include "probes/bpf/syscall.bpf.h"

const volatile bool activity_detailed = false;

/* Room in the source's ring for a zeroed note, or NULL; and sending it. Neither may wake sonde. */
static __always_inline struct activity_note *activity_note_begin(__u64 activity);
static __always_inline void activity_note_send(struct activity_note *note);
/* Whether a thread with no activity can be working for the `owner` of its last one, as in a rollback. */
static __always_inline bool activity_owner_is_served(__u64 owner, __u64 activity);

#define SIGURG 23
#define TASK_DEAD 0x80
#define KERNEL_STACK_BYTES 16384
#define WATCHED_PROCESSES 4096
/* A condition variable has several futexes, this close together. */
#define CONDITION_BYTES 48
/* A wait that is this many times shorter than a run is taken for an interruption of it, as by a mutex. */
#define INTERRUPTION 8
/* Waiting for another thread's write to the disk can take that write, and the one that was under way. */
#define DISK_TURNS 3

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct callback_head {
	struct callback_head *next;
};

struct io_uring_task {
	struct callback_head task_work;
};

struct task_struct___sleeping {
	struct callback_head *task_works;
	struct io_uring_task *io_uring;
	unsigned int __state;
	int on_cpu; /* a byte in later kernels */
	unsigned in_iowait : 1;
};

struct task_struct___state {
	long state;
};

#pragma clang attribute pop

enum sleep_kind {
	SLEEP_OTHER,
	SLEEP_DISK,
	SLEEP_SYNC,	  /* one call can sleep several times */
	SLEEP_COMPLETION, /* of whatever asynchronous I/O there may be */
	SLEEP_CLIENT,
	SLEEP_FUTEX,
	SLEEP_LATCH,
};

/* The source's too: what it is when a thread with this activity calls epoll_wait() with no time limit. */
static __always_inline enum sleep_kind activity_kind_of_epoll(__u64 owner, __u64 activity);

struct sleeper {
	__u64 activity, owner; /* its last, unless `active` */
	__u64 asleep_ns;       /* since when; 0 if it is awake */
	__u64 disk_ns, client_ns;
	__u64 futex;		      /* that it sleeps on */
	__u64 blocked_on, blocked_ns; /* the last long run of waits on one futex that has no known cause */
	__u64 own_io_on,
		own_io_ns;  /* its last wait, if the end of its own asynchronous I/O interrupted that */
	__u64 from_disk_ns; /* how long the disk kept it, or its waker, just now */
	__u8 kind;
	__u8 active;
	__u8 met;
};

/* Sized on loading. A thread that loses its entry has its time left as plain sleep. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct sleeper);
} sleepers SEC(".maps");

/* The processes that have had an activity, so that any other costs a switch one look. Sized on loading. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32[WATCHED_PROCESSES]);
} sleep_watched SEC(".maps");

static __always_inline __u32 *watched_place(__u32 process)
{
	__u32 key = 0, *places = bpf_map_lookup_elem(&sleep_watched, &key);

	return places ? places + process % WATCHED_PROCESSES : NULL;
}

static __always_inline bool process_is_watched(__u32 process)
{
	const __u32 *place = watched_place(process);

	return process && place && *place == process;
}

static __always_inline struct sleeper *sleeper_find(__u32 thread)
{
	return bpf_map_lookup_elem(&sleepers, &thread);
}

static __always_inline struct sleeper *sleeper_get(__u32 thread)
{
	static const struct sleeper empty;
	struct sleeper *sleeper = sleeper_find(thread);

	if (sleeper)
		return sleeper;
	bpf_map_update_elem(&sleepers, &thread, &empty, BPF_NOEXIST);
	return sleeper_find(thread);
}

/* The current thread works for `owner` from now on: at this activity if `active`, or else at its end. */
__noinline int sleeps_begin(__u64 activity, __u64 owner, int active)
{
	__u32 process = bpf_get_current_pid_tgid() >> 32, *place = watched_place(process);
	struct sleeper *sleeper = sleeper_get(bpf_get_current_pid_tgid());

	if (!place || !sleeper || (sleeper->active && !active))
		return 0;
	if (*place != process)
		*place = process;
	__builtin_memset(sleeper, 0, sizeof(*sleeper));
	sleeper->activity = activity;
	sleeper->owner = owner;
	sleeper->active = active;
	return 0;
}

__noinline int sleeps_end(__u32 thread, __u64 activity)
{
	struct sleeper *sleeper = sleeper_find(thread);
	struct activity_note *note;

	if (!sleeper || !sleeper->active || sleeper->activity != activity)
		return 0;
	sleeper->active = false;
	sleeper->disk_ns += sleeper->own_io_ns;
	note = sleeper->disk_ns | sleeper->client_ns | sleeper->blocked_ns ? activity_note_begin(activity)
									   : NULL;
	if (!note)
		return 0;
	note->disk_ns = sleeper->disk_ns;
	note->client_ns = sleeper->client_ns;
	note->blocked_ns = sleeper->blocked_ns;
	activity_note_send(note);
	return 0;
}

/* As they were when it entered the kernel. Read them with BPF_CORE_READ(). */
static __always_inline struct pt_regs *entry_registers(struct task_struct *task)
{
	__u64 top;

	if (KERNEL_HAS_HELPER(task_pt_regs))
		return (struct pt_regs *)bpf_task_pt_regs(task);
	top = (__u64)BPF_CORE_READ(task, stack) + KERNEL_STACK_BYTES;
	return (struct pt_regs *)(top - bpf_core_type_size(struct pt_regs));
}

#if defined(__TARGET_ARCH_x86)
#define ENTRY_FIELD(entry, x86, arm) BPF_CORE_READ(entry, x86)
#else
#define ENTRY_FIELD(entry, x86, arm) BPF_CORE_READ(entry, arm)
#endif

static __always_inline enum sleep_kind kind_of_sleep(struct task_struct *sleeping, __u64 *argument)
{
	struct task_struct___sleeping *task = (void *)sleeping;
	struct pt_regs *entry = entry_registers(sleeping);
	__u32 number = ENTRY_FIELD(entry, orig_ax, syscallno);

	*argument = ENTRY_FIELD(entry, di, orig_x0);
	if (number == SYSCALL_FSYNC || number == SYSCALL_FDATASYNC || number == SYSCALL_PWRITE)
		return SLEEP_SYNC;
	if (number == SYSCALL_IO_GETEVENTS || number == SYSCALL_IO_PGETEVENTS ||
	    number == SYSCALL_IO_URING_ENTER)
		return SLEEP_COMPLETION;
	if (number == SYSCALL_PREAD || BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait))
		return SLEEP_DISK;
	if (number == SYSCALL_FUTEX)
		return SLEEP_FUTEX;
	if (number == SYSCALL_EPOLL_WAIT || number == SYSCALL_EPOLL_PWAIT)
		return (int)ENTRY_FIELD(entry, r10, regs[3]) < 0 ? SLEEP_LATCH : SLEEP_OTHER;
	return number == SYSCALL_POLL || number == SYSCALL_PPOLL || number == SYSCALL_SENDTO ||
			       number == SYSCALL_RECVFROM
		       ? SLEEP_CLIENT
		       : SLEEP_OTHER;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(sleep_begins, bool preempted, struct task_struct *leaving)
{
	struct task_struct___sleeping *task = (void *)leaving;
	struct sleeper *sleeper;
	enum sleep_kind kind;
	__u64 argument, state;
	__u32 thread;

	if (!process_is_watched(leaving->tgid))
		return 0;
	state = bpf_core_field_exists(task->__state) ? task->__state
						     : ((struct task_struct___state *)leaving)->state;
	if (state & TASK_DEAD) {
		thread = leaving->pid;
		bpf_map_delete_elem(&sleepers, &thread);
		return 0;
	}
	sleeper = sleeper_get(leaving->pid);
	if (!sleeper)
		return 0;
	sleeper->asleep_ns = 0;
	sleeper->met = true;
	if (preempted || !state)
		return 0;
	kind = kind_of_sleep(leaving, &argument);
	if (kind == SLEEP_LATCH)
		kind = sleeper->active ? activity_kind_of_epoll(sleeper->owner, sleeper->activity)
				       : SLEEP_OTHER;
	if (kind != SLEEP_FUTEX && (kind != SLEEP_SYNC || sleeper->kind != SLEEP_SYNC))
		sleeper->from_disk_ns = 0;
	sleeper->futex = argument;
	sleeper->kind = kind;
	sleeper->asleep_ns = bpf_ktime_get_ns();
	return 0;
}

/* NULL if it is a timer or another process. A timer's interrupt can land on any thread. */
static __always_inline const struct sleeper *waker_of(const struct task_struct *task)
{
	__u64 current = bpf_get_current_pid_tgid(), argument;
	struct task_struct *waking =
		KERNEL_HAS_HELPER(task_pt_regs) ? bpf_get_current_task_btf() : current_task();

	if (current >> 32 != (__u32)task->tgid || kind_of_sleep(waking, &argument) != SLEEP_FUTEX)
		return NULL;
	return sleeper_find(current);
}

/* NULL unless the current thread is setting a latch. */
static __always_inline const struct sleeper *latch_setter(void)
{
	struct pt_regs *entry = entry_registers(KERNEL_HAS_HELPER(task_pt_regs) ? bpf_get_current_task_btf()
										: current_task());

	if ((__u32)ENTRY_FIELD(entry, orig_ax, syscallno) != SYSCALL_KILL ||
	    (int)ENTRY_FIELD(entry, si, regs[1]) != SIGURG)
		return NULL;
	return sleeper_find(bpf_get_current_pid_tgid());
}

/* Returns whether the waker explains a wait of the sleeper's activity. */
static __always_inline bool take_waker(struct sleeper *sleeper, const struct sleeper *waker, __u64 waited_ns)
{
	struct activity_note *note;

	if (!waker->activity) {
		sleeper->disk_ns += waker->from_disk_ns ? waited_ns : 0;
		return waker->from_disk_ns;
	}
	/* Behind a peer that has just come from the disk, this may be a group commit or a shared page. */
	if (waited_ns < ACTIVITY_BLOCKED_NS_MIN || waited_ns <= DISK_TURNS * waker->from_disk_ns ||
	    (!waker->active && !activity_owner_is_served(waker->owner, waker->activity)))
		return false;
	note = activity_note_begin(sleeper->activity);
	if (note) {
		note->blocked_ns = waited_ns;
		note->waker = waker->activity;
		activity_note_send(note);
	}
	return true;
}

/* A server may wait for a lock in slices, of which a timer ends all but the last. */
static __always_inline void end_futex_wait(struct sleeper *sleeper, const struct sleeper *waker,
					   __u64 slept_ns)
{
	bool goes_on = sleeper->futex - sleeper->blocked_on + CONDITION_BYTES <= 2 * CONDITION_BYTES;

	if (slept_ns >= ACTIVITY_BLOCKED_NS_MIN)
		sleeper->from_disk_ns = 0;
	if (!sleeper->active) {
		if (waker && waker->from_disk_ns)
			sleeper->from_disk_ns = waker->from_disk_ns;
	} else if (waker && take_waker(sleeper, waker, slept_ns + (goes_on ? sleeper->blocked_ns : 0))) {
		sleeper->blocked_ns = goes_on ? 0 : sleeper->blocked_ns;
	} else if (goes_on) {
		sleeper->blocked_ns += slept_ns;
	} else if (slept_ns >= ACTIVITY_BLOCKED_NS_MIN && slept_ns > sleeper->blocked_ns / INTERRUPTION) {
		sleeper->blocked_on = sleeper->futex;
		sleeper->blocked_ns = slept_ns;
	}
}

/* io_uring has the thread that submitted an I/O complete it, and wakes that thread from any wait to do so. */
static __always_inline bool is_woken_for_own_io(struct task_struct *sleeping)
{
	struct task_struct___sleeping *task = (void *)sleeping;
	__u64 work;

	if (!bpf_core_field_exists(task->io_uring) || !bpf_core_field_exists(struct io_uring_task, task_work))
		return false;
	work = (__u64)BPF_CORE_READ(task, task_works);
	return work && work == (__u64)BPF_CORE_READ(task, io_uring) +
				       bpf_core_field_offset(struct io_uring_task, task_work);
}

/* Such a wait was for that I/O, unless the thread goes back to it. Then it is all one, and its end tells. */
static __always_inline void wake_from_futex(struct sleeper *sleeper, struct task_struct *task, __u64 slept_ns)
{
	const struct sleeper *waker = waker_of(task);

	if (sleeper->futex == sleeper->own_io_on && (!waker || waker->activity))
		slept_ns += sleeper->own_io_ns;
	else
		sleeper->disk_ns += sleeper->own_io_ns;
	sleeper->own_io_on = sleeper->futex;
	sleeper->own_io_ns = sleeper->active && is_woken_for_own_io(task) ? slept_ns : 0;
	if (!sleeper->own_io_ns)
		end_futex_wait(sleeper, waker, slept_ns);
}

SEC("tp_btf/sched_waking")
int BPF_PROG(sleep_ends, struct task_struct *task)
{
	struct sleeper *sleeper = process_is_watched(task->tgid) ? sleeper_get(task->pid) : NULL;
	__u64 slept_ns;

	/* A helper that has slept since before it was watched may now bring what an activity waits for. */
	if (sleeper && !sleeper->met && !sleeper->activity) {
		sleeper->kind = kind_of_sleep(task, &sleeper->futex);
		sleeper->asleep_ns = bpf_ktime_get_ns() - 1;
		sleeper->met = true;
	}
	if (!sleeper || !sleeper->asleep_ns)
		return 0;
	slept_ns = bpf_ktime_get_ns() - sleeper->asleep_ns;
	sleeper->asleep_ns = 0;
	/* Its last wake-up came just before it left the CPU, and it has been running since. */
	if (BPF_CORE_READ_BITFIELD_PROBED((struct task_struct___sleeping *)task, on_cpu))
		return 0;
	if (sleeper->kind == SLEEP_CLIENT) {
		sleeper->client_ns += slept_ns;
	} else if (sleeper->kind == SLEEP_FUTEX) {
		wake_from_futex(sleeper, task, slept_ns);
	} else if (sleeper->kind == SLEEP_LATCH) {
		end_futex_wait(sleeper, latch_setter(), slept_ns);
	} else if (sleeper->kind != SLEEP_OTHER) {
		sleeper->disk_ns += slept_ns;
		sleeper->from_disk_ns += slept_ns;
	}
	return 0;
}
