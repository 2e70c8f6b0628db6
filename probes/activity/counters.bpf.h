/* The scheduler's own counters of a thread: its time on a CPU, its time waiting for one, and its sleeps. */
#pragma once

#include "probes/bpf/kernel.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sched_entity {
	__u64 sum_exec_runtime;
};

struct sched_info {
	__u64 run_delay;
};

struct task_struct___counters {
	struct sched_entity se;
	struct sched_info sched_info;
	unsigned long nvcsw;
};

#pragma clang attribute pop

#define OWN_COUNTER(field)                                                                                   \
	(KERNEL_HAS_HELPER(get_current_task_btf)                                                             \
		 ? ((struct task_struct___counters *)bpf_get_current_task_btf())->field                      \
		 : BPF_CORE_READ((struct task_struct___counters *)current_task(), field))

#define HAS_RUN_DELAY bpf_core_field_exists(struct task_struct___counters, sched_info)

static __always_inline __u64 own_queue_ns(void)
{
	return HAS_RUN_DELAY ? OWN_COUNTER(sched_info.run_delay) : 0;
}
