/*
 * Reading a syscall at its exit, where the number, the arguments and the result are all at hand. One program
 * (probes/core/syscalls.bpf.c) is attached to sys_exit and tail-calls a set's SYSCALL_PROGRAM for the calls
 * that it asked for with probe_hook_syscalls(). The scope is for that program to check.
 */
#pragma once

#include "probes/bpf/kernel.h"
#include "probes/bpf/syscall_keys.h"

/* The body gets `struct pt_regs *regs` and `long result`. */
#define SYSCALL_PROGRAM(name)                                                                                \
	SEC("tp_btf/sys_exit")                                                                               \
	int BPF_PROG(name, struct pt_regs *regs, long result)

#if defined(__TARGET_ARCH_x86)

#define X32_SYSCALL_BIT 0x40000000
#define TS_COMPAT 0x0002
#define ENOSYS 38

static __always_inline __u32 syscall_number_asked(const struct pt_regs *regs)
{
	return regs->orig_ax & ~X32_SYSCALL_BIT;
}

/* The code segment would not do: a 64-bit program can make a 32-bit call with int 0x80. */
static __always_inline bool syscall_is_compat(const struct pt_regs *regs __attribute__((unused)))
{
	return CURRENT(thread_info.status) & TS_COMPAT;
}

/* For a hook inside the kernel: false if the task is past its syscall, and doing what was queued for it. */
static __always_inline bool syscall_is_under_way(const struct pt_regs *regs)
{
	return (long)regs->ax == -ENOSYS;
}

/*
 * Both registers are loaded before the choice. Otherwise the compiler chooses between their addresses, and
 * the verifier refuses a variable offset.
 */
#define SYSCALL_REGISTER(native, narrow)                                                                     \
	({                                                                                                   \
		__u64 native_ = regs->native, narrow_ = regs->narrow;                                        \
		barrier_var(native_);                                                                        \
		barrier_var(narrow_);                                                                        \
		key >= SYSCALL_COMPAT ? (__u32)narrow_ : native_;                                            \
	})

/* `index` is a constant from 0 to 4. */
static __always_inline __u64 syscall_argument(const struct pt_regs *regs, __u32 key, int index)
{
	switch (index) {
	case 0:
		return SYSCALL_REGISTER(di, bx);
	case 1:
		return SYSCALL_REGISTER(si, cx);
	case 2:
		return SYSCALL_REGISTER(dx, dx);
	case 3:
		return SYSCALL_REGISTER(r10, si);
	default:
		return SYSCALL_REGISTER(r8, di);
	}
}

#else

#define PSR_MODE32_BIT 0x10

static __always_inline __u32 syscall_number_asked(const struct pt_regs *regs)
{
	return regs->syscallno;
}

static __always_inline bool syscall_is_compat(const struct pt_regs *regs)
{
	return regs->pstate & PSR_MODE32_BIT;
}

static __always_inline bool syscall_is_under_way(const struct pt_regs *regs)
{
	return regs->regs[0] == regs->orig_x0;
}

static __always_inline __u64 syscall_argument(const struct pt_regs *regs, __u32 key, int index)
{
	/* The result has overwritten the first register. */
	__u64 value = index == 0   ? regs->orig_x0
		      : index == 1 ? regs->regs[1]
		      : index == 2 ? regs->regs[2]
		      : index == 3 ? regs->regs[3]
				   : regs->regs[4];

	return key >= SYSCALL_COMPAT ? (__u32)value : value;
}

#endif

/*
 * A program may ask for any number, but only real ones reach a SYSCALL_PROGRAM. The verifier must know that:
 * a switch on a number that may be negative makes that of Linux 6.18 log a kernel warning.
 */
static __always_inline __u32 syscall_number(const struct pt_regs *regs)
{
	return syscall_number_asked(regs) % SYSCALL_COMPAT;
}

/* An enum syscall_key. */
static __always_inline __u32 syscall_key(const struct pt_regs *regs)
{
	return syscall_number(regs) + (syscall_is_compat(regs) ? SYSCALL_COMPAT : 0);
}
