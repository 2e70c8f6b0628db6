/*
 * Where to put a uprobe, and putting it there.
 *
 * After the trap the kernel must still run the instruction that it displaced. A few it emulates; the rest
 * it single-steps, which takes a second trap and costs about four times as much. So an entry probe moves
 * down to an emulated instruction, when it is certain that nothing it could see has changed.
 *
 * There is no call for a return probe. One changes the return address, which kills programs that switch
 * stacks.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "probes/host/elf_file.h"

struct bpf_object;
struct bpf_program;
struct uprobe_link;

struct uprobe_site {
	uint64_t entry;	  /* file offset of the function's first instruction */
	uint64_t offset;  /* file offset for a probe that reads the arguments */
	uint64_t address; /* `offset` as linked; the program sees it, relocated, as the instruction pointer */
	bool emulated;
};

/*
 * Plans a probe that reads the first `arguments` (at most 6) of a function. The stack pointer may have
 * moved by then. -ENOENT: no such function. -ENOEXEC: not code for this machine.
 */
int uprobe_locate(struct elf_file *file, const char *function, unsigned arguments, struct uprobe_site *ret);

/* Readies the uprobe programs of an object for the kind of link that this kernel has. probe_load() calls it.
 */
int uprobe_prepare(struct bpf_object *object);

/*
 * Attach to every process that runs or will run the file that `fd` refers to, deleted or not. Attach once for
 * each file_id, or the program runs twice. Attaching and removing take tens of
 * milliseconds: call them on a helper thread.
 */
int uprobe_attach(const struct bpf_program *program, int fd, const struct uprobe_site *site,
		  struct uprobe_link **ret);
/* The same for the threads of one process only, or for all if `pid` is -1. */
int uprobe_attach_to(pid_t pid, const struct bpf_program *program, int fd, const struct uprobe_site *site,
		     struct uprobe_link **ret);

/* Each removal waits for the kernel's grace periods, so they wait side by side. Zeroed, it has none. */
#define UPROBE_REMOVALS_MAX 32
struct uprobe_removals {
	pthread_t threads[UPROBE_REMOVALS_MAX];
	size_t count;
};

/* `link` may be NULL. It is sure to be gone only after uprobe_finish_removals(). */
void uprobe_remove(struct uprobe_removals *removals, struct uprobe_link *link);
void uprobe_finish_removals(struct uprobe_removals *removals);

/* The cause of a failed attach and its remedy, for a message. */
const char *uprobe_explain(int error);

/* The offset in an x86-64 function of the instruction to probe, or -ENOENT if none is certainly safe. */
int uprobe_place_x86(const uint8_t *code, size_t size, unsigned arguments);
