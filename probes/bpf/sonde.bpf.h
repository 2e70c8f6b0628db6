/*
 * What every BPF program of sonde uses: the scope, the filters of `sonde trace`, the current task's
 * identity, and event submission that counts its losses. probe_load() supplies the maps and the constants.
 */
#pragma once

#include "probes/bpf/kernel.h"
#include "probes/event.h"

/* The kernel lends its tracing helpers only to programs with a GPL-compatible licence. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile struct sonde_config sonde SEC(".rodata.sonde");

struct sonde_ring {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} sonde_ring SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct sonde_ring);
} sonde_rings SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, LOSS_REASONS);
	__type(key, __u32);
	__type(value, __u64);
} sonde_losses SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} sonde_scope SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, DIALS);
	__type(key, __u32);
	__type(value, __u64);
} sonde_dials SEC(".maps");

static __always_inline void sonde_lose_many(enum loss_reason reason, __u64 events)
{
	__u32 key = reason;
	__u64 *count = bpf_map_lookup_elem(&sonde_losses, &key);

	if (count)
		sonde_add(count, events);
}

static __always_inline void sonde_lose(enum loss_reason reason)
{
	sonde_lose_many(reason, 1);
}

/* Ask this before reading any memory of the current task. */
static __always_inline bool sonde_in_scope(void)
{
	return !sonde.scoped || bpf_current_task_under_cgroup(&sonde_scope, 0) == 1;
}

/*
 * Every uprobe program starts with this. From Linux 6.13 the kernel moves a program's stack to an area of its
 * CPU. But a uprobe program can be preempted, and a second task that runs it then overwrites the first one's
 * variables and pointers. A program with a tail call keeps the task's stack, even if the call is dead code.
 */
static __always_inline void sonde_keep_task_stack(void *ctx)
{
	if (sonde.never)
		bpf_tail_call(ctx, ctx, 0);
}

/* ---- Who ---- */

#define PID_NAMESPACE_DEPTH_MAX 8

/*
 * The number that a struct pid has in sonde's PID namespace, or 0. bpf_get_ns_current_pid_tgid() would fail
 * for a task in a namespace below sonde's.
 */
static __always_inline int pid_number(__u64 address)
{
	struct pid *pid = (struct pid *)address;
	unsigned int depth = BPF_CORE_READ(pid, level);
	__u64 numbers = address + bpf_core_field_offset(struct pid, numbers);

	for (unsigned int level = 1; level <= PID_NAMESPACE_DEPTH_MAX && level <= depth; level++) {
		struct upid *number = (struct upid *)(numbers + level * bpf_core_type_size(struct upid));

		if (BPF_CORE_READ(number, ns, ns.inum) == sonde.pid_namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

/* A global function, so that the verifier checks the loop once. */
__noinline int sonde_pid_number(__u64 address)
{
	return pid_number(address);
}

/* sonde_current_pid() for a program that makes tail calls, and so may call no function. */
static __always_inline __u32 sonde_current_pid_inline(void)
{
	if (sonde.pid_namespace)
		return pid_number((__u64)BPF_CORE_READ(current_task(), group_leader, thread_pid));
	return bpf_get_current_pid_tgid() >> 32;
}

/* The current process's PID as sonde sees it. */
static __always_inline __u32 sonde_current_pid(void)
{
	if (sonde.pid_namespace)
		return sonde_pid_number((__u64)BPF_CORE_READ(current_task(), group_leader, thread_pid));
	return bpf_get_current_pid_tgid() >> 32;
}

static __always_inline __u32 sonde_current_tid(void)
{
	if (sonde.pid_namespace)
		return sonde_pid_number((__u64)BPF_CORE_READ(current_task(), thread_pid));
	return (__u32)bpf_get_current_pid_tgid();
}

/* Copies the name of the current process to 8-byte aligned memory, with zeros after its end. */
static __always_inline void sonde_current_comm(char *comm)
{
	const __u64 ones = 0x0101010101010101, highs = 0x8080808080808080;
	__u64 *words = (__u64 *)comm, zeros;

	if (KERNEL_HAS_HELPER(get_current_task_btf)) {
		const __u64 *name = (const __u64 *)bpf_get_current_task_btf()->group_leader->comm;

		words[0] = name[0];
		words[1] = name[1];
	} else {
		struct task_struct *leader = BPF_CORE_READ(current_task(), group_leader);

		bpf_core_read(comm, COMM_SIZE, &leader->comm);
	}
	/* Old kernels leave the tail of a longer, earlier name. No branches here, to spare the verifier. */
	zeros = (words[0] - ones) & ~words[0] & highs;
	words[0] &= zeros ^ (zeros - 1);
	words[1] &= ((__s64)(zeros | -zeros) >> 63 ^ -1) & 0x00ffffffffffffff;
	zeros = (words[1] - ones) & ~words[1] & highs;
	words[1] &= zeros ^ (zeros - 1);
}

/* The part of the current task's identity that metrics need: up to `pid`. */
static __always_inline void sonde_identify_process(struct task_id *task)
{
	task->cgroup_id = bpf_get_current_cgroup_id();
	sonde_current_comm(task->comm);
	task->pid = sonde_current_pid();
}

static __always_inline __u64 sonde_dial(enum sonde_dial dial)
{
	__u32 key = dial;
	const __u64 *value = bpf_map_lookup_elem(&sonde_dials, &key);

	return value ? *value : 0;
}

/* Whether some sink wants a record of such an event. If not, send only what the metrics need. */
static __always_inline bool sonde_wants_record(bool failed, __u64 duration_ns)
{
	return RECORD_WISHED(sonde.wish, failed, duration_ns, sonde_dial(DIAL_FLOOR_NS));
}

/* Writes the whole struct. Unless it is `for_record`, what follows `pid` is unknown. */
static __always_inline void sonde_identify_for(struct task_id *task, bool for_record)
{
	sonde_identify_process(task);
	task->reserved = 0;
	if (for_record) {
		task->tid = sonde_current_tid();
		task->uid = (__u32)bpf_get_current_uid_gid();
		bpf_get_current_comm(task->thread, sizeof(task->thread));
	} else {
		task->tid = 0;
		task->uid = NO_UID;
		__builtin_memset(task->thread, 0, sizeof(task->thread));
	}
}

/* For when it is too early to tell whether there will be a record. Only a trace then gets the details. */
static __always_inline void sonde_identify(struct task_id *task)
{
	sonde_identify_for(task, sonde.recording);
}

/* ---- Filters ---- */

/* Whether the 16-byte name in these two words holds the text of -n. */
__noinline int sonde_name_matches(__u64 low, __u64 high)
{
	const volatile __u64 *wanted = (const volatile __u64 *)sonde.filter.name;
	__u32 size = sonde.filter.name_size;
	__u64 low_mask = size >= 8 ? ~0ULL : (1ULL << 8 * size) - 1;
	__u64 high_mask = size > 8 ? (1ULL << 8 * (size - 8)) - 1 : 0;

	for (int i = 0; i < COMM_SIZE - 1; i++) {
		if ((((low & low_mask) ^ wanted[0]) | ((high & high_mask) ^ wanted[1])) == 0)
			return 1;
		low = low >> 8 | high << 56;
		high >>= 8;
	}
	return 0;
}

/* Applies -p, -L, -u and -n to a task that sonde_identify() described. */
static __always_inline bool sonde_task_wanted(const struct task_id *task)
{
	const __u64 *comm = (const __u64 *)task->comm, *thread = (const __u64 *)task->thread;

	if (sonde.filter.pid && task->pid != sonde.filter.pid)
		return false;
	if (sonde.filter.tid && task->tid != sonde.filter.tid)
		return false;
	if (sonde.filter.uid != NO_UID && task->uid != sonde.filter.uid)
		return false;
	return !sonde.filter.name_size || sonde_name_matches(comm[0], comm[1]) ||
	       sonde_name_matches(thread[0], thread[1]);
}

/* ---- Submission ---- */

static __always_inline void *sonde_current_ring(void)
{
	__u32 group;

	if (!sonde.ring_cpus)
		return &sonde_ring;
	group = bpf_get_smp_processor_id() / sonde.ring_cpus;
	return bpf_map_lookup_elem(&sonde_rings, &group);
}

/*
 * A wake-up costs more than an event, so sonde drains on a timer. It is woken only as a ring fills past a
 * quarter, and past each further eighth in case two CPUs both missed the crossing.
 */
static __always_inline __u64 sonde_wakeup_flag(void *ring, __u64 size)
{
	__u64 before = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
	__u64 after = before + ((size + BPF_RINGBUF_HDR_SZ + 7) & ~7ULL);
	__u32 eighth = (sonde_dial(DIAL_RING_SHIFT) - 3) & 63;

	return after >> eighth != before >> eighth && after >> eighth >= 2 ? BPF_RB_FORCE_WAKEUP
									   : BPF_RB_NO_WAKEUP;
}

static __always_inline bool sonde_output(void *event, __u64 size, bool urgent)
{
	void *ring = sonde_current_ring();

	if (ring && !bpf_ringbuf_output(ring, event, size,
					urgent ? BPF_RB_FORCE_WAKEUP : sonde_wakeup_flag(ring, size)))
		return true;
	sonde_lose(LOSS_RING_FULL);
	return false;
}

/* Sends an event, or counts it as lost and returns false. */
static __always_inline bool sonde_submit(void *event, __u64 size)
{
	return sonde_output(event, size, false);
}

/* The same, and wakes sonde at once. For rare events that it must act on, such as a new process. */
static __always_inline bool sonde_submit_urgent(void *event, __u64 size)
{
	return sonde_output(event, size, true);
}

/* For an event whose loss the set counts in a way of its own. */
static __always_inline int sonde_submit_uncounted(void *event, __u64 size)
{
	void *ring = sonde_current_ring();

	return ring && !bpf_ringbuf_output(ring, event, size, sonde_wakeup_flag(ring, size));
}

/* ---- Scratch space ---- */

/* A word at a time. An assignment would load many first, and spill them to a stack that has no room. */
static __always_inline void sonde_copy_words(void *to, const void *from, __u32 size)
{
#pragma unroll
	for (__u32 i = 0; i < size / sizeof(__u64); i++)
		((volatile __u64 *)to)[i] = ((const volatile __u64 *)from)[i];
}

/*
 * Per-CPU room for something too big for the stack. A program can be preempted or interrupted by another
 * that wants the same room, so there are several slots, each with a count of its claimants. Defines:
 *
 *   int NAME_claim(void)           a free slot, or -1 after counting a `skipped` loss
 *   TYPE *NAME_at(int slot)        NULL for a bad slot; global functions pass the slot, not the pointer
 *   void NAME_release(int slot)
 */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SONDE_SCRATCH(name, value_type, slots)                                                               \
	struct name##_slot {                                                                                 \
		value_type value;                                                                            \
		__u64 claims;                                                                                \
	};                                                                                                   \
	struct {                                                                                             \
		__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);                                                     \
		__uint(max_entries, slots);                                                                  \
		__type(key, __u32);                                                                          \
		__type(value, struct name##_slot);                                                           \
	} name SEC(".maps");                                                                                 \
	static __always_inline value_type *name##_at(int slot)                                               \
	{                                                                                                    \
		return bpf_map_lookup_elem(&name, &slot);                                                    \
	}                                                                                                    \
	static __always_inline void name##_release(int slot)                                                 \
	{                                                                                                    \
		struct name##_slot *room = bpf_map_lookup_elem(&name, &slot);                                \
		if (room)                                                                                    \
			sonde_add(&room->claims, -1);                                                        \
	}                                                                                                    \
	__noinline int name##_claim(void)                                                                    \
	{                                                                                                    \
		for (int i = 0; i < (slots); i++) {                                                          \
			int slot = i;                                                                        \
			struct name##_slot *room = bpf_map_lookup_elem(&name, &slot);                        \
			if (!room)                                                                           \
				break;                                                                       \
			sonde_add(&room->claims, 1);                                                         \
			if (*(volatile __u64 *)&room->claims == 1)                                           \
				return i;                                                                    \
			sonde_add(&room->claims, -1);                                                        \
		}                                                                                            \
		sonde_lose(LOSS_SKIPPED);                                                                    \
		return -1;                                                                                   \
	}
/* NOLINTEND(bugprone-macro-parentheses) */
