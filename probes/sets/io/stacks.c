#include "probes/sets/io/stacks.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/bpf.h>

#include "probes/host/elf_file.h"
#include "probes/host/process.h"

#define FILES_MAX 64

struct code_file {
	struct elf_file *elf;
	struct file_stamp stamp;
	char name[NAME_MAX + 1];
};

/* All that the file job touches. One that hangs keeps it, and the next starts afresh. */
struct namer {
	struct io_stack_note note;
	char program[PATH_MAX]; /* empty if it is not known */
	struct buffer text;
	struct code_file files[FILES_MAX];
	size_t next; /* the one to replace */
};

struct io_stacks {
	struct probe *probe;
	struct kallsyms *kernel;
	struct namer *namer;
};

struct io_stacks *io_stacks_new(struct probe *probe, struct kallsyms *kernel)
{
	struct io_stacks *stacks = malloc(sizeof(*stacks));

	if (stacks)
		*stacks = (struct io_stacks){ probe, kernel };
	else
		kallsyms_free(kernel);
	return stacks;
}

static void namer_free(struct namer *namer)
{
	if (!namer)
		return;
	for (size_t i = 0; i < FILES_MAX; i++)
		elf_file_free(namer->files[i].elf);
	buffer_free(&namer->text);
	free(namer);
}

void io_stacks_free(struct io_stacks *stacks)
{
	if (!stacks)
		return;
	namer_free(stacks->namer);
	kallsyms_free(stacks->kernel);
	free(stacks);
}

static void put_frame(struct buffer *out, const char *function, uint64_t offset, const char *file)
{
	if (function)
		buffer_printf(out, "%s+", function);
	buffer_printf(out, "0x%" PRIx64 " [%s]", offset, file);
	buffer_putc(out, '\0');
}

/* ---- The kernel ---- */

static bool is_tracing_code(const char *function)
{
	return !function || strstr(function, "bpf_") || strstr(function, "__traceiter_");
}

static void put_kernel_frames(struct io_stacks *stacks, const __u64 *frames, struct buffer *out)
{
	bool ours = stacks->kernel;

	for (size_t i = 0; i < IO_KERNEL_FRAMES && frames[i]; i++) {
		uint64_t offset = frames[i] - 1;
		/* A return address can lie just past the function that made the call. */
		const char *function = kallsyms_find(stacks->kernel, frames[i] - 1, &offset);

		ours = ours && is_tracing_code(function);
		if (!ours)
			put_frame(out, function, offset + 1, "kernel");
	}
}

/* ---- User space ---- */

/* Takes `reference`, which may be an error. `pid` is a process in whose root `path` lies. */
static struct code_file *keep_file(struct namer *namer, int reference, const char *path, pid_t pid)
{
	_cleanup_close_ int own = reference, fd = -1, root = -1;
	struct code_file *file;
	struct elf_file *elf;
	struct file_stamp stamp;

	if (own < 0 || file_stamp_of(own, &stamp) < 0)
		return NULL;
	for (file = namer->files; file < namer->files + FILES_MAX; file++)
		if (file->elf && file_stamp_equal(&file->stamp, &stamp))
			return file;
	fd = file_reopen(own);
	if (fd < 0 || elf_file_open(fd, &elf) < 0)
		return NULL;
	root = process_open_root(pid);
	if (root >= 0)
		elf_file_add_debug_file(elf, root, path);
	elf_file_let_go(elf);

	file = &namer->files[namer->next++ % FILES_MAX];
	elf_file_free(file->elf);
	*file = (struct code_file){ .elf = elf, .stamp = stamp };
	snprintf(file->name, sizeof(file->name), "%s", basename(path));
	return file;
}

static struct code_file *file_with_build_id(struct namer *namer, const uint8_t *id)
{
	for (struct code_file *file = namer->files; file < namer->files + FILES_MAX; file++)
		if (file->elf && elf_file_has_build_id(file->elf, id, IO_BUILD_ID_SIZE))
			return file;
	return NULL;
}

static void keep_likely_files(struct namer *namer, const char *program)
{
	_cleanup_close_ int root = process_open_root(getpid());
	char path[PATH_MAX];

	if (*program && root >= 0)
		keep_file(namer, file_find_in_root(root, program), program, getpid());
	keep_file(namer, process_find_library(getpid(), "libc.so", path), path, getpid());
	keep_file(namer, process_find_library(getpid(), "ld-", path), path, getpid());
}

static struct code_file *file_of_frame(struct namer *namer, const struct io_stack_note *note, size_t i,
				       const char *program, uint64_t *offset)
{
	const struct io_frame_file *frame = &note->files[i];
	bool has_id = frame->status == BPF_STACK_BUILD_ID_VALID;
	struct code_file *file = has_id ? file_with_build_id(namer, frame->build_id) : NULL;
	char path[PATH_MAX];

	if (!file && note->pid)
		file = keep_file(namer, process_find_mapping(note->pid, note->user[i], path, offset), path,
				 note->pid);
	if (!has_id)
		return file;
	/* The process may have run another program since. */
	if (!file || !elf_file_has_build_id(file->elf, frame->build_id, IO_BUILD_ID_SIZE)) {
		keep_likely_files(namer, program);
		file = file_with_build_id(namer, frame->build_id);
	}
	*offset = frame->offset;
	return file;
}

static void put_user_frames(void *job)
{
	struct namer *namer = job;
	const struct io_stack_note *note = &namer->note;
	struct buffer *out = &namer->text;

	out->size = 0;
	for (size_t i = 0; i < IO_USER_FRAMES && note->user[i]; i++) {
		uint64_t offset = 0, address;
		struct code_file *file = file_of_frame(namer, note, i, namer->program, &offset);
		struct elf_symbol symbol;

		if (!file)
			put_frame(out, NULL, note->user[i], "unknown");
		else if (elf_file_code_address(file->elf, offset, &address) < 0 ||
			 elf_file_function_at(file->elf, address - (i > 0), &symbol) < 0)
			put_frame(out, NULL, offset, file->name);
		else
			put_frame(out, symbol.name, address - symbol.address, file->name);
	}
}

static void named(struct probe *probe, void *job)
{
	if (!probe)
		namer_free(job);
}

/* Returns false if the frames could not be looked up. */
static bool name_user_frames(struct io_stacks *stacks, const struct io_stack_note *note, const char *program)
{
	static const struct file_job job = { put_user_frames, named };
	struct namer *namer = stacks->namer = stacks->namer ?: calloc(1, sizeof(*namer));
	int r;

	if (!namer)
		return false;
	namer->note = *note;
	snprintf(namer->program, sizeof(namer->program), "%s", program ?: "");
	r = probe_await_file_job(stacks->probe, process_device((pid_t)note->pid), &job, namer);
	if (r == -EINPROGRESS)
		stacks->namer = NULL;
	return r == 0;
}

void io_stacks_describe(struct io_stacks *stacks, const struct io_stack_note *note, const char *program,
			struct buffer *out)
{
	put_kernel_frames(stacks, note->kernel, out);
	if (note->user[0] && name_user_frames(stacks, note, program)) {
		buffer_append(out, stacks->namer->text.data, stacks->namer->text.size);
		return;
	}
	for (size_t i = 0; i < IO_USER_FRAMES && note->user[i]; i++)
		put_frame(out, NULL, note->user[i], "unknown");
}
