/*
 * Tells sonde when to look for nginx processes again: when a program starts or enters the scope, and when
 * a worker, or a process named like a known nginx, exits. The ring only hurries sonde up. What it must not
 * miss is kept in maps, so a flood of requests cannot hide a new binary or leak a dead worker's requests.
 *
 * Blind to the exit of a process that has served no request, under a name that sonde has not seen.
 */
#include "probes/sets/nginx/shared.bpf.h"

struct mm_struct___nginx {
	struct file *exe_file;
} __attribute__((preserve_access_index));

/* The comm of each nginx process that sonde has seen. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 256);
	__uint(key_size, COMM_SIZE);
	__uint(value_size, 1);
} nginx_names SEC(".maps");

/* Exits that sonde has yet to clean up after. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, NGINX_EXITS_MAX);
	__type(key, __u64);
	__type(value, struct nginx_exit);
} nginx_exits SEC(".maps");

/* Set when a notice did not fit in the ring. */
__u32 notice_missed;

static __always_inline void notify(struct nginx_notice *notice, __u64 size, __u64 flags)
{
	void *ring = sonde_current_ring();

	if (!ring || bpf_ringbuf_output(ring, notice, size, flags))
		notice_missed = 1;
}

static __always_inline void announce_program(struct task_struct *task)
{
	struct mm_struct___nginx *mm = (void *)BPF_CORE_READ(task, mm);
	struct nginx_notice notice = { .kind = NGINX_PROGRAM };
	struct file *program = BPF_CORE_READ(mm, exe_file);
	long size = bpf_probe_read_kernel_str(notice.file_name, sizeof(notice.file_name),
					      BPF_CORE_READ(program, f_path.dentry, d_name.name));

	if (size <= 0)
		return;
	/* The remainder changes nothing, but gives older verifiers a bound. */
	__u64 length = (__u64)(size - 1) % sizeof(notice.file_name);
	notify(&notice, __builtin_offsetof(struct nginx_notice, file_name) + length + 1, BPF_RB_NO_WAKEUP);
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(nginx_exec, struct task_struct *task)
{
	if (sonde_in_scope())
		announce_program(task);
	return 0;
}

/* Loaded only under a scope. The mover is some other task, so the search that follows applies the scope. */
SEC("tp_btf/cgroup_attach_task")
int nginx_moved(const __u64 *arguments)
{
	announce_program((struct task_struct *)arguments[2]); /* after the cgroup and its path */
	return 0;
}

/* Urgent: once its last process has gone a binary can be overwritten, and our probes would be misplaced. */
SEC("tp_btf/sched_process_exit")
int BPF_PROG(nginx_exit)
{
	__u64 ids = bpf_get_current_pid_tgid(), process = ids >> 32, comm[COMM_SIZE / 8];

	if ((__u32)ids != process)
		return 0;
	sonde_current_comm((char *)comm);
	if (!leave_seat(process) && (!bpf_map_lookup_elem(&nginx_names, comm) || !sonde_in_scope()))
		return 0;

	struct nginx_exit exit = { .time_ns = bpf_ktime_get_ns(), .pid = sonde_current_pid() };
	struct nginx_notice notice = { .kind = NGINX_EXIT, .pid = exit.pid };

	/* If this is full nothing is lost: the sweep also asks whether each request's worker is alive. */
	bpf_map_update_elem(&nginx_exits, &process, &exit, BPF_ANY);
	notify(&notice, __builtin_offsetof(struct nginx_notice, file_name), BPF_RB_FORCE_WAKEUP);
	return 0;
}
