/* Attaches a BPF program that does nothing to sys_exit, says so, and waits for the end of stdin. */
#include <err.h>
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void)
{
	const struct bpf_insn code[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
					 { .code = BPF_JMP | BPF_EXIT } };
	static union bpf_attr load, attach;

	load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
	load.insn_cnt = 2;
	load.insns = (uintptr_t)code;
	load.license = (uintptr_t) "GPL";
	attach.raw_tracepoint.name = (uintptr_t) "sys_exit";
	attach.raw_tracepoint.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	if (syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof(attach)) < 0)
		err(1, "cannot attach to sys_exit");
	puts("attached");
	fflush(stdout);
	while (getchar() != EOF)
		;
	return 0;
}
