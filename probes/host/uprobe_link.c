/*
 * Attaching uprobes and removing them. A removal waits for the kernel's grace periods. Perf events do so one
 * at a time, under a lock of the kernel's. The uprobe-multi links of Linux 6.6 can all wait at once, so they
 * are used where they work. libbpf 1.1 and the headers of Linux 6.1 know nothing of them.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/macros.h"
#include "probes/host/uprobe.h"

#define TRACE_UPROBE_MULTI ((enum bpf_attach_type)48)

/* The part of union bpf_attr that makes such a link. The kernel wants zeros after the last field. */
struct multi_attributes {
	uint32_t program, target, attach_type, link_flags;
	uint64_t path, offsets, semaphores, cookies;
	uint32_t count, flags, pid, padding;
};

struct uprobe_link {
	struct bpf_link *perf_event;
	int multi;
};

/* A `pid` of 0 is every process. */
static int create_multi(int program, const char *path, uint64_t offset, pid_t pid)
{
	struct multi_attributes attributes = {
		.program = program,
		.attach_type = TRACE_UPROBE_MULTI,
		.path = (uintptr_t)path,
		.offsets = (uintptr_t)&offset,
		.count = 1,
		.pid = pid,
	};
	int fd = (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attributes, sizeof(attributes));

	return fd < 0 ? -errno : fd;
}

/*
 * A kernel that has these links gets as far as refusing a directory. At first their PID filter passed only
 * the main thread, and the fix for that also began to refuse a negative PID.
 */
static int has_multi_links(void)
{
	const struct bpf_insn returns_zero[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
						 { .code = BPF_JMP | BPF_EXIT } };
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = TRACE_UPROBE_MULTI);
	_cleanup_close_ int program = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", returns_zero,
						    ELEMENTSOF(returns_zero), &options);

	/* Programs that call each other must all get the same answer, so a passing failure is not a no. */
	if (program < 0)
		return program == -EINVAL ? 0 : program;
	return create_multi(program, "/", 0, 0) == -EBADF && create_multi(program, "/", 0, -1) == -EINVAL;
}

int uprobe_prepare(struct bpf_object *object)
{
	struct bpf_program *program;
	int multi = 0;

	bpf_object__for_each_program (program, object) {
		if (bpf_program__type(program) != BPF_PROG_TYPE_KPROBE)
			continue;
		multi = multi ?: has_multi_links();
		if (multi <= 0)
			return multi;
		bpf_program__set_expected_attach_type(program, TRACE_UPROBE_MULTI);
	}
	return 0;
}

int uprobe_attach_to(pid_t pid, const struct bpf_program *program, int fd, const struct uprobe_site *site,
		     struct uprobe_link **ret)
{
	_cleanup_free_ struct uprobe_link *link = malloc(sizeof(*link));
	char path[32];

	*ret = NULL;
	if (!link)
		return -ENOMEM;
	*link = (struct uprobe_link){ .multi = -1 };
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (bpf_program__expected_attach_type(program) == TRACE_UPROBE_MULTI) {
		link->multi = create_multi(bpf_program__fd(program), path, site->offset, MAX(pid, 0));
		if (link->multi < 0)
			return link->multi;
	} else {
		link->perf_event = bpf_program__attach_uprobe(program, false, pid, path, site->offset);
		if (!link->perf_event)
			return -errno;
	}
	*ret = TAKE_PTR(link);
	return 0;
}

int uprobe_attach(const struct bpf_program *program, int fd, const struct uprobe_site *site,
		  struct uprobe_link **ret)
{
	return uprobe_attach_to(-1, program, fd, site, ret);
}

static void *destroy_link(void *user)
{
	struct uprobe_link *link = user;

	bpf_link__destroy(link->perf_event);
	closep(&link->multi);
	free(link);
	return NULL;
}

void uprobe_finish_removals(struct uprobe_removals *removals)
{
	while (removals->count)
		pthread_join(removals->threads[--removals->count], NULL);
}

void uprobe_remove(struct uprobe_removals *removals, struct uprobe_link *link)
{
	if (!link)
		return;
	if (removals->count == UPROBE_REMOVALS_MAX)
		uprobe_finish_removals(removals);
	if (pthread_create(&removals->threads[removals->count], NULL, destroy_link, link) == 0)
		removals->count++;
	else
		destroy_link(link);
}

const char *uprobe_explain(int error)
{
	switch (abs(error)) {
	case EACCES:
	case EPERM:
		return "uprobes need CAP_SYS_ADMIN on this kernel";
	case ENOENT:
		return "the kernel has no uprobes (CONFIG_UPROBE_EVENTS), or /sys is not mounted";
	case EIO:
		return "its file system does not support uprobes";
	case EMFILE:
		return "no free file descriptors; raise LimitNOFILE";
	default:
		return strerror(abs(error));
	}
}
