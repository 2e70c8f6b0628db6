/*
 * Reports each open, creat, openat and openat2 as it returns, from 64-bit and 32-bit programs, and each open
 * through io_uring. At the exit the result is known, and the kernel has paged the name in.
 *
 * It is blind to files that the kernel opens by itself (for exec, say), to open_by_handle_at, and to
 * descriptors that are inherited or passed. With fexit it also misses a call that is refused before it has
 * begun: by seccomp, or for a struct open_how that cannot be read. The name is read from the caller's memory
 * after the kernel has used it, so another thread could have changed it: this is no audit log.
 */
#include "probes/bpf/syscall.bpf.h"
#include "probes/sets/opens/describe.bpf.h"
#include "probes/sets/opens/io_uring.bpf.h"

#define CREAT_FLAGS 01101 /* O_CREAT | O_WRONLY | O_TRUNC */

static __always_inline void submit_brief(int result)
{
	struct {
		struct opens_header header;
		struct task_id task;
	} event = { .header.result = result };

	sonde_identify_process(&event.task);
	sonde_submit(&event, OPENS_BRIEF_SIZE);
}

static __always_inline enum opens_route route_of(__u32 key)
{
	switch (key) {
	case SYSCALL_OPEN:
	case SYSCALL32_OPEN:
		return OPENS_OPEN;
	case SYSCALL_CREAT:
	case SYSCALL32_CREAT:
		return OPENS_CREAT;
	case SYSCALL_OPENAT2:
	case SYSCALL32_OPENAT2:
		return OPENS_OPENAT2;
	default:
		return OPENS_OPENAT;
	}
}

static __always_inline void submit_whole(struct workspace *space, int slot, struct pt_regs *regs, int result,
					 bool typed)
{
	struct opens_event *event = &space->event;
	__u32 key = syscall_key(regs);
	__u64 first = syscall_argument(regs, key, 0), second = syscall_argument(regs, key, 1),
	      third = syscall_argument(regs, key, 2);
	enum opens_route route = route_of(key);
	bool at = route == OPENS_OPENAT || route == OPENS_OPENAT2;
	struct open_how how = { 0 };
	long length;
	bool sent;

	if (route == OPENS_OPENAT2)
		bpf_probe_read_user(&how, sizeof(how), (void *)third);
	else
		how.flags = route == OPENS_CREAT ? CREAT_FLAGS : (__u32)(at ? third : second);
	event->header = (struct opens_header){ .result = result, .route = route };
	event->flags = how.flags;
	length = bpf_probe_read_user_str(event->text, OPENS_PATH_MAX + 1, (void *)(at ? second : first));
	sent = (typed ? opens_submit_typed : opens_submit_named)(slot, length, at ? (int)first : AT_FDCWD,
								 how.resolve);
	if (sent && length <= 0 && result != -EFAULT)
		sonde_lose(LOSS_UNREADABLE);
}

static __always_inline int take_open(struct pt_regs *regs, long result, bool typed)
{
	struct workspace *space;
	int slot;

	if ((sonde.filter.failures_only && (int)result >= 0) || !sonde_in_scope())
		return 0;
	if (!has_watches && !opens_wants_record(result)) {
		submit_brief(result);
		return 0;
	}
	slot = opens_scratch_claim();
	space = opens_scratch_at(slot);
	if (!space)
		return 0;
	sonde_identify_for(&space->event.task, opens_wants_record(result));
	if (sonde_task_wanted(&space->event.task))
		submit_whole(space, slot, regs, result, typed);
	opens_scratch_release(slot);
	return 0;
}

/* While sonde tries whether each syscall comes through the function below: its name, and how many did. */
__u64 trial_name;
__u32 trial_calls;

/* `ctx` has the arguments of do_sys_openat2(), and then its result. */
static __always_inline int take_return(const __u64 *ctx, bool typed)
{
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
	__u64 name;

	if (!trial_name)
		return take_open(regs, (int)ctx[3], typed);
	bpf_probe_read_kernel(&name, sizeof(name), &ctx[1]);
	if (name == trial_name)
		trial_calls++;
	return 0;
}

/* Of each pair, one is loaded. This pair is used where it can be, since it spares every other syscall. */
SEC("fexit/do_sys_openat2")
int opens_return(const __u64 *ctx)
{
	return take_return(ctx, false);
}

SEC("fexit/do_sys_openat2")
int opens_return_typed(const __u64 *ctx)
{
	return take_return(ctx, true);
}

SYSCALL_PROGRAM(opens_sys_exit)
{
	return take_open(regs, result, false);
}

SYSCALL_PROGRAM(opens_typed)
{
	return take_open(regs, result, true);
}
