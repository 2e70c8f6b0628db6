/*
 * On whose behalf a kernel thread works. A hook gives it a role, and another takes that away. The second may
 * be skipped, or not exist, so a worker's role also ends with the work item in which it was given.
 */
#pragma once

#include "probes/sets/io/origin.bpf.h"

enum role_kind {
	ROLE_FLUSHER,	/* writes back one inode, for `origin` */
	ROLE_COMMITTER, /* commits the jbd2 transaction `transaction` */
	ROLE_FINISHER,	/* updates an ext4 inode once its data is written, for `origin`, in one handle */
};

struct role {
	__u64 journal;
	__u64 work; /* current_work_id() */
	__u32 transaction;
	__u32 origin;
	__u32 kind;
	__u32 reserved;
};

/* By thread. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, IO_ROLES_MAX);
	__type(key, __u32);
	__type(value, struct role);
} io_roles SEC(".maps");

/* NULL unless the current task runs the items of workqueues. */
static __always_inline struct worker *current_worker(void)
{
	struct task_struct___io *task = (struct task_struct___io *)current_task();
	struct kthread *thread;

	if (!(CURRENT(flags) & PF_WQ_WORKER))
		return NULL;
	thread = bpf_core_field_exists(task->worker_private) ? BPF_CORE_READ(task, worker_private)
							     : BPF_CORE_READ(task, set_child_tid);
	return BPF_CORE_READ(thread, data);
}

/* Tells one run of a work item from another; before Linux 6.5, one item from another. 0 in other threads. */
__noinline __u64 current_work_id(void)
{
	struct worker *worker = current_worker();

	if (!worker)
		return 0;
	return mix((__u64)BPF_CORE_READ(worker, current_work),
		   bpf_core_field_exists(worker->current_at) ? BPF_CORE_READ(worker, current_at)
							     : (__u64)BPF_CORE_READ(worker, current_func));
}

/* The first eight bytes of the name of a worker's current queue, or else of the thread's own name. */
__noinline __u64 current_duty(void)
{
	struct worker *worker = current_worker();
	struct workqueue_struct *queue;

	if (!worker)
		return word_at((__u64)current_task() + bpf_core_field_offset(struct task_struct, comm));
	queue = BPF_CORE_READ(worker, current_pwq, wq);
	return word_at((__u64)queue + bpf_core_field_offset(struct workqueue_struct, name));
}

/*
 * Whether the current task is a kernel thread with which a filesystem finishes what others began. Other
 * kernel threads, such as a loop device's or the NFS server's, are users of the filesystem in their own
 * right.
 */
__noinline int in_filesystem_thread(void)
{
	__u64 duty;

	if (!in_kernel_thread())
		return false;
	duty = current_duty();
	/* btrfs reclaims space on the common unbound queue. Its cleaner works off snapshots that are long
	 * gone. */
	return STARTS_WITH(duty, "xfs") || STARTS_WITH(duty, "ext4-") || STARTS_WITH(duty, "dio/") ||
	       STARTS_WITH(duty, "writebac") || STARTS_WITH(duty, "events_u") ||
	       (STARTS_WITH(duty, "btrfs-") && !STARTS_WITH(duty, "btrfs-cl"));
}

static __always_inline void role_end(void)
{
	__u32 thread = bpf_get_current_pid_tgid();

	bpf_map_delete_elem(&io_roles, &thread);
}

static __always_inline struct role *current_role(void)
{
	__u32 thread = bpf_get_current_pid_tgid();
	struct role *role = in_kernel_thread() ? bpf_map_lookup_elem(&io_roles, &thread) : NULL;

	return role && role->work == current_work_id() ? role : NULL;
}

static __always_inline bool is_committing(void)
{
	const struct role *role = current_role();

	return role && role->kind == ROLE_COMMITTER;
}

static __always_inline void role_begin(struct role *role)
{
	__u32 thread = bpf_get_current_pid_tgid();

	role->work = current_work_id();
	if (bpf_map_update_elem(&io_roles, &thread, role, BPF_ANY))
		table_lose(IO_ROLES);
}

SEC("raw_tp/sched_process_exit")
int io_thread_exit(void *ctx __attribute__((unused)))
{
	if (in_kernel_thread())
		role_end();
	return 0;
}
