/* What this kernel lets a set do more cheaply. Each is found by asking the kernel, never by its version. */
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>

#include "base/cleanup.h"
#include "probes/core/instance.h"

#define HOOKS_VARIABLE "SONDE_HOOKS"

static const char *chosen_hooks(void)
{
	return getenv(HOOKS_VARIABLE) ?: "auto";
}

static bool syscalls_are_forced(void)
{
	return strcmp(chosen_hooks(), "syscalls") == 0;
}

int hooks_check(struct probe *probe)
{
	if (syscalls_are_forced() || strcmp(chosen_hooks(), "auto") == 0)
		return 0;
	return probe_fail(probe, EINVAL,
			  HOOKS_VARIABLE " is \"%s\" in the environment; expected auto or syscalls",
			  chosen_hooks());
}

static int find_type(struct probe *probe, const char *name, int kind)
{
	const struct btf *btf = probe_kernel_btf(probe);

	return btf ? btf__find_by_name_kind(btf, name, kind) : -ENOENT;
}

bool probe_has_typed_reads(struct probe *probe)
{
	return find_type(probe, "bpf_rdonly_cast", BTF_KIND_FUNC) > 0;
}

int probe_tracepoint_arguments(struct probe *probe, const char *name)
{
	const struct btf *btf = probe_kernel_btf(probe);
	const struct btf_type *type;
	char type_name[128];
	int id;

	snprintf(type_name, sizeof(type_name), "btf_trace_%s", name);
	id = find_type(probe, type_name, BTF_KIND_TYPEDEF);
	if (id < 0)
		return -ENOENT;
	/* A pointer to a function, whose first parameter is not the tracepoint's. */
	type = btf__type_by_id(btf, btf__type_by_id(btf, id)->type);
	return btf_vlen(btf__type_by_id(btf, type->type)) - 1;
}

bool probe_has_socket_hooks(struct probe *probe)
{
	return !syscalls_are_forced() && probe_has_typed_reads(probe) &&
	       probe_tracepoint_arguments(probe, "sock_recv_length") > 0;
}

bool probe_may_follow_function(struct probe *probe, const char *name)
{
	static const struct bpf_insn nothing[] = { { BPF_ALU64 | BPF_MOV | BPF_K }, { BPF_JMP | BPF_EXIT } };
	int id = find_type(probe, name, BTF_KIND_FUNC);
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = BPF_TRACE_FEXIT,
		    .attach_btf_id = id);
	_cleanup_close_ int program = -1;

	/* That helper is also later than the fix for detaching while a task sleeps in the function. */
	if (syscalls_are_forced() || id <= 0 || find_type(probe, "bpf_task_pt_regs", BTF_KIND_FUNC) <= 0)
		return false;
	program = bpf_prog_load(BPF_PROG_TYPE_TRACING, NULL, "GPL", nothing, ELEMENTSOF(nothing), &options);
	return program >= 0;
}

/* Without BPF's own allocator, a tracing program that allocates raises a kernel warning. */
unsigned probe_on_demand_flag(struct probe *probe)
{
	return find_type(probe, "bpf_mem_alloc", BTF_KIND_STRUCT) > 0 ? BPF_F_NO_PREALLOC : 0;
}

void probe_set_hooks(struct probe *probe, const char *text)
{
	instance_of(probe)->hooks = text;
}
