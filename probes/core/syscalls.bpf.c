/*
 * The one sys_exit program that all sets share. Every syscall on the machine pays for it, so it does as
 * little as it can: one byte says whether any set wants this number, and only then is the set's program
 * tail-called. It does not see what io_uring does on a program's behalf.
 */
#include "probes/bpf/syscall.bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* By syscall number: whether the native call, the 32-bit one, or both have a program. */
__u8 wanted[SYSCALL_COMPAT];

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, SYSCALL_KEYS);
	__type(key, __u32);
	__type(value, __u32);
} sonde_syscalls SEC(".maps");

SEC("tp_btf/sys_exit")
int BPF_PROG(sonde_sys_exit, struct pt_regs *regs)
{
	__u64 number = syscall_number_asked(regs);

	barrier_var(number);
	if (number >= SYSCALL_COMPAT || !wanted[number])
		return 0;
	/* With a constant key, the kernel makes it a direct jump. */
	if (syscall_key(regs) == SYSCALL_OPENAT)
		bpf_tail_call_static(ctx, &sonde_syscalls, SYSCALL_OPENAT);
	else
		bpf_tail_call(ctx, &sonde_syscalls, syscall_key(regs));
	return 0;
}
