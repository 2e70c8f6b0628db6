/* Owns the table of what threads are doing, and drops a thread's entry before its number can be used again.
 */
#include "probes/activity/link.bpf.h"
#include "probes/activity/thread.bpf.h"

SEC("tp_btf/sched_process_exit")
int BPF_PROG(activity_exit)
{
	__u32 thread = bpf_get_current_pid_tgid();

	/* A look-up takes no lock, and few threads have an entry. */
	if (context_find())
		bpf_map_delete_elem(&thread_contexts, &thread);
	return 0;
}
