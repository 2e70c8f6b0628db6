#include "probes/sets/io/stacks.h"

#include <inttypes.h>
#include <linux/bpf.h>
#include <sys/stat.h>

#include "probes/host/elf_file.h"
#include "probes/host/process.h"

#define OPEN_FILES_MAX 64

struct code_file {
	struct elf_file *elf;
	dev_t device;
	ino_t inode;
	char name[NAME_MAX + 1];
};

struct io_stacks {
	struct kallsyms *kernel;
	struct code_file files[OPEN_FILES_MAX];
	size_t next; /* the one to replace */
};

struct io_stacks *io_stacks_new(struct kallsyms *kernel)
{
	struct io_stacks *stacks = calloc(1, sizeof(*stacks));

	if (stacks)
		stacks->kernel = kernel;
	else
		kallsyms_free(kernel);
	return stacks;
}

void io_stacks_free(struct io_stacks *stacks)
{
	if (!stacks)
		return;
	for (size_t i = 0; i < OPEN_FILES_MAX; i++)
		elf_file_free(stacks->files[i].elf);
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

/* Takes `fd`, which may be an error. `pid` is a process in whose root `path` lies. */
static struct code_file *keep_file(struct io_stacks *stacks, int fd, const char *path, pid_t pid)
{
	_cleanup_close_ int own = fd, root = -1;
	struct code_file *file;
	struct elf_file *elf;
	struct stat status;

	if (own < 0 || fstat(own, &status) < 0)
		return NULL;
	for (file = stacks->files; file < stacks->files + OPEN_FILES_MAX; file++)
		if (file->elf && file->device == status.st_dev && file->inode == status.st_ino)
			return file;
	if (elf_file_open(own, &elf) < 0)
		return NULL;
	root = process_open_root(pid);
	if (root >= 0)
		elf_file_add_debug_file(elf, root, path);

	file = &stacks->files[stacks->next++ % OPEN_FILES_MAX];
	elf_file_free(file->elf);
	*file = (struct code_file){ .elf = elf, .device = status.st_dev, .inode = status.st_ino };
	snprintf(file->name, sizeof(file->name), "%s", basename(path));
	return file;
}

static struct code_file *file_with_build_id(struct io_stacks *stacks, const uint8_t *id)
{
	for (struct code_file *file = stacks->files; file < stacks->files + OPEN_FILES_MAX; file++)
		if (file->elf && elf_file_has_build_id(file->elf, id, IO_BUILD_ID_SIZE))
			return file;
	return NULL;
}

static void keep_likely_files(struct io_stacks *stacks, const char *program)
{
	_cleanup_close_ int root = process_open_root(getpid());
	char path[PATH_MAX];

	if (program && root >= 0)
		keep_file(stacks, file_open_in_root(root, program), program, getpid());
	keep_file(stacks, process_open_library(getpid(), "libc.so", path), path, getpid());
	keep_file(stacks, process_open_library(getpid(), "ld-", path), path, getpid());
}

static struct code_file *file_of_frame(struct io_stacks *stacks, const struct io_stack_note *note, size_t i,
				       const char *program, uint64_t *offset)
{
	const struct io_frame_file *frame = &note->files[i];
	bool has_id = frame->status == BPF_STACK_BUILD_ID_VALID;
	struct code_file *file = has_id ? file_with_build_id(stacks, frame->build_id) : NULL;
	char path[PATH_MAX];

	if (!file && note->pid)
		file = keep_file(stacks, process_open_mapping(note->pid, note->user[i], path, offset), path,
				 note->pid);
	if (!has_id)
		return file;
	/* The process may have run another program since. */
	if (!file || !elf_file_has_build_id(file->elf, frame->build_id, IO_BUILD_ID_SIZE)) {
		keep_likely_files(stacks, program);
		file = file_with_build_id(stacks, frame->build_id);
	}
	*offset = frame->offset;
	return file;
}

static void put_user_frames(struct io_stacks *stacks, const struct io_stack_note *note, const char *program,
			    struct buffer *out)
{
	for (size_t i = 0; i < IO_USER_FRAMES && note->user[i]; i++) {
		uint64_t offset = 0, address;
		struct code_file *file = file_of_frame(stacks, note, i, program, &offset);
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

void io_stacks_describe(struct io_stacks *stacks, const struct io_stack_note *note, const char *program,
			struct buffer *out)
{
	put_kernel_frames(stacks, note->kernel, out);
	put_user_frames(stacks, note, program, out);
}
