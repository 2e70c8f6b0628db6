#include "probes/sets/opens/hooks.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "probes/bpf/syscall_keys.h"
#include "probes/sets/opens/opens.skel.h"

/* Chooses by the number of each tracepoint's arguments. */
bool opens_choose_io_uring_programs(struct probe *probe, struct opens_bpf *skeleton)
{
	int submit_req = probe_tracepoint_arguments(probe, "io_uring_submit_req");
	int submit_sqe = probe_tracepoint_arguments(probe, "io_uring_submit_sqe");
	int complete = probe_tracepoint_arguments(probe, "io_uring_complete");
	bool modern = submit_req == 1 || submit_sqe == 2, usable = modern || submit_sqe == 7;

	bpf_program__set_autoload(skeleton->progs.opens_submit_req, submit_req == 1);
	bpf_program__set_autoload(skeleton->progs.opens_submit_sqe, submit_sqe == 2);
	bpf_program__set_autoload(skeleton->progs.opens_submit_old, submit_sqe == 7);
	bpf_program__set_autoload(skeleton->progs.opens_req_failed,
				  modern && probe_tracepoint_arguments(probe, "io_uring_req_failed") == 3);
	bpf_program__set_autoload(skeleton->progs.opens_complete, usable && complete == 3);
	bpf_program__set_autoload(skeleton->progs.opens_complete_old, usable && complete == 4);
	bpf_program__set_autoload(skeleton->progs.opens_complete_flat, usable && complete > 4);
	skeleton->rodata->completions_name_requests = complete != 4;
	return usable;
}

/* The compiler may have inlined the function in some of its callers, whose opens would pass unseen. */
static bool sees_every_syscall(struct opens_bpf *skeleton, const char *no_name)
{
	static const struct open_how how;
	unsigned made = 2;

	syscall(SYS_openat, AT_FDCWD, no_name, O_RDONLY);
	syscall(SYS_openat2, AT_FDCWD, no_name, &how, sizeof(how));
#ifdef SYS_open
	syscall(SYS_open, no_name, O_RDONLY);
	syscall(SYS_creat, no_name, 0);
	made += 2;
#endif
	return skeleton->bss->trial_calls == made;
}

static bool follow_function(struct opens_bpf *skeleton, const struct bpf_program *program)
{
	static const char no_name[] = "";

	skeleton->bss->trial_name = (uintptr_t)no_name;
	skeleton->links.opens_return = bpf_program__attach(program);
	if (skeleton->links.opens_return && sees_every_syscall(skeleton, no_name))
		skeleton->bss->trial_name = 0;
	else
		bpf_link__destroy(TAKE_PTR(skeleton->links.opens_return));
	return skeleton->links.opens_return;
}

int opens_load_and_attach(struct probe *probe, struct opens_bpf *skeleton)
{
	static const unsigned syscalls[] = {
		SYSCALL_OPEN,	SYSCALL_CREAT,	 SYSCALL_OPENAT,   SYSCALL_OPENAT2,
		SYSCALL32_OPEN, SYSCALL32_CREAT, SYSCALL32_OPENAT, SYSCALL32_OPENAT2,
	};
	struct bpf_program *at_syscall[] = { skeleton->progs.opens_sys_exit, skeleton->progs.opens_typed };
	struct bpf_program *at_function[] = { skeleton->progs.opens_return,
					      skeleton->progs.opens_return_typed };
	bool typed = probe_has_typed_reads(probe),
	     by_function = probe_may_follow_function(probe, "do_sys_openat2");
	int r;

	bpf_map__set_map_flags(skeleton->maps.opens_pending, probe_on_demand_flag(probe));
	bpf_program__set_autoload(at_syscall[!typed], false);
	bpf_program__set_autoload(at_function[!typed], false);
	bpf_program__set_autoload(at_function[typed], by_function);
	bpf_program__set_autoattach(at_syscall[typed], false);
	bpf_program__set_autoattach(at_function[typed], false);
	r = probe_load(probe, skeleton->skeleton);
	by_function = r == 0 && by_function && follow_function(skeleton, at_function[typed]);
	if (r == 0 && !by_function)
		r = probe_hook_syscalls(probe, at_syscall[typed], syscalls, ELEMENTSOF(syscalls));
	probe_set_hooks(probe, by_function ? "fexit on do_sys_openat2, which only opens pay for"
					   : "sys_exit, which every syscall pays for");
	return r ?: probe_attach(probe, skeleton->skeleton);
}
