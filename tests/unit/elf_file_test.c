/* The test program is its own specimen: the loader and the linker supply the right answers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "probes/host/elf_file.h"
#include "probes/host/process.h"

static int reopen(int reference)
{
	_cleanup_close_ int owned = reference;

	return file_reopen(owned);
}

static const char *volatile specimen_pointer = "specimen text";

static __attribute__((noinline)) int specimen_function(void)
{
	return specimen_pointer[0];
}

static uint64_t linked(const volatile void *pointer)
{
	return (uintptr_t)pointer - _r_debug.r_map->l_addr;
}

static int copy_of_self(void)
{
	_cleanup_close_ int self = reopen(process_find_exe(getpid()));
	int copy = memfd_create("copy", MFD_CLOEXEC);

	assert_true(sendfile(copy, self, NULL, INT32_MAX) > 0);
	return copy;
}

static struct elf_file *open_elf(int fd)
{
	struct elf_file *file = NULL;

	assert_int_equal(elf_file_open(fd, &file), 0);
	close(fd);
	return file;
}

static void finds_symbols_by_name_and_address(_unused_ void **state)
{
	_cleanup_(elf_file_freep) struct elf_file *file = open_elf(copy_of_self());
	struct elf_symbol symbol, found;

	assert_true(elf_file_is_native(file));
	assert_int_equal(elf_file_symbol(file, "specimen_function", &symbol), 0);
	assert_int_equal(symbol.address, linked(specimen_function));
	assert_true(symbol.function);
	assert_int_equal(elf_file_function_at(file, symbol.address + symbol.size - 1, &found), 0);
	assert_string_equal(found.name, "specimen_function");

	assert_int_equal(elf_file_function_at(file, linked(&specimen_pointer), &found), -ENOENT);
	assert_int_equal(elf_file_symbol(file, "elf_begin", &symbol), -ENOENT); /* only imported */
}

static void maps_a_running_address_back_to_its_function(_unused_ void **state)
{
	uint64_t offset, address, back;
	char path[PATH_MAX];
	struct elf_symbol found;
	void *function = dlsym(RTLD_DEFAULT, "elf_begin");
	_cleanup_(elf_file_freep) struct elf_file *file =
		open_elf(reopen(process_find_mapping(getpid(), (uintptr_t)function + 1, path, &offset)));

	assert_non_null(strstr(path, "/libelf"));
	assert_int_equal(elf_file_code_address(file, offset, &address), 0);
	assert_int_equal(elf_file_function_at(file, address, &found), 0);
	assert_string_equal(found.name, "elf_begin");
	assert_int_equal(elf_file_code_offset(file, address, &back), 0);
	assert_int_equal(back, offset);

	elf_file_free(open_elf(reopen(process_find_library(getpid(), "libelf", path))));
	assert_int_equal(process_find_library(getpid(), "libabsent", path), -ENOENT);
}

static void relocates_pointers_in_data(_unused_ void **state)
{
	_cleanup_(elf_file_freep) struct elf_file *file = open_elf(copy_of_self());
	char text[sizeof("specimen text")];
	struct elf_data data;

	assert_int_equal(elf_file_data(file, &data), 0);
	uint64_t pointer = data.words[(linked(&specimen_pointer) - data.address) / 8];
	free(data.words);
	assert_int_equal(elf_file_read(file, pointer, text, sizeof(text)), 0);
	assert_string_equal(text, specimen_pointer);
	assert_int_equal(elf_file_read(file, UINT64_MAX - 2, text, sizeof(text)), -EFAULT);
}

static void survives_a_file_that_shrinks(_unused_ void **state)
{
	_cleanup_close_ int fd = copy_of_self();
	_cleanup_(elf_file_freep) struct elf_file *file = open_elf(dup(fd));
	struct elf_symbol symbol;
	struct elf_data data;

	assert_int_equal(ftruncate(fd, 100), 0);
	assert_int_equal(elf_file_symbol(file, "specimen_function", &symbol), -ENOENT);
	assert_int_equal(elf_file_data(file, &data), -ENOEXEC);
}

static void refuses_an_endless_section_table(_unused_ void **state)
{
	static const uint16_t counts[] = { 0, ELF_HEADERS_MAX + 1 };
	_cleanup_close_ int fd = copy_of_self();
	struct elf_file *file;

	for (size_t i = 0; i < ELEMENTSOF(counts); i++) {
		assert_int_equal(pwrite(fd, &counts[i], 2, offsetof(Elf64_Ehdr, e_shnum)), 2);
		assert_int_equal(elf_file_open(fd, &file), -ENOEXEC);
	}
}

static int make_root(void **state)
{
	*state = mkdtemp(strdup("/tmp/elf_file_test.XXXXXX"));
	return *state ? 0 : -1;
}

static int shell(const char *root, const char *command)
{
	_cleanup_buffer_ struct buffer line = { 0 };

	buffer_printf(&line, "cd %s && self=/proc/%d/exe && %s", root, getpid(), command);
	return system(buffer_string(&line));
}

static int remove_root(void **state)
{
	_cleanup_free_ char *root = *state;

	return shell(root, "rm -r \"$PWD\"");
}

/* Whether the stripped program /bin/app has specimen_function, with the help of debug files under `root`. */
static bool found_with_debug_file(const char *root)
{
	_cleanup_close_ int root_fd = open(root, O_PATH | O_CLOEXEC);
	_cleanup_(elf_file_freep) struct elf_file *file = open_elf(file_open_in_root(root_fd, "/bin/app"));
	struct elf_symbol symbol;

	assert_int_equal(elf_file_symbol(file, "specimen_function", &symbol), -ENOENT);
	if (elf_file_add_debug_file(file, root_fd, "/bin/app") < 0 ||
	    elf_file_symbol(file, "specimen_function", &symbol) < 0)
		return false;
	assert_int_equal(symbol.address, linked(specimen_function));
	return true;
}

#define SPLIT "mkdir bin && objcopy -g $self app.debug && objcopy -S $self bin/app && "

static void finds_a_debug_file_by_build_id(void **state)
{
	assert_int_equal(shell(*state, SPLIT "true"), 0);
	assert_false(found_with_debug_file(*state));
	assert_int_equal(shell(*state, "id=$(readelf -n bin/app | sed -n 's|.*Build ID: \\(..\\)|\\1/|p') && "
				       "install -D app.debug usr/lib/debug/.build-id/$id.debug"),
			 0);
	assert_true(found_with_debug_file(*state));
}

static void finds_a_debug_file_by_link_and_checksum(void **state)
{
	assert_int_equal(shell(*state,
			       SPLIT "objcopy -R .note.gnu.build-id --add-gnu-debuglink=app.debug bin/app"
				     " && install -D app.debug bin/.debug/app.debug"),
			 0);
	assert_true(found_with_debug_file(*state));
	assert_int_equal(shell(*state, "echo >> bin/.debug/app.debug"), 0);
	assert_false(found_with_debug_file(*state));
}

static void distrusts_a_debug_file_that_points_inside_a_function(void **state)
{
	_cleanup_buffer_ struct buffer command = { 0 };

	buffer_printf(&command,
		      SPLIT
		      "objcopy -N specimen_function --add-symbol specimen_function=%lu,function app.debug "
		      "bin/app.debug && objcopy --add-gnu-debuglink=bin/app.debug bin/app",
		      linked(specimen_function) + 1);
	assert_int_equal(shell(*state, buffer_string(&command)), 0);
	assert_false(found_with_debug_file(*state));
}

static void opens_only_regular_files_inside_a_root(void **state)
{
	_cleanup_close_ int root = open(*state, O_PATH | O_CLOEXEC);

	assert_int_equal(shell(*state, "echo x > file && ln -s /file inside && ln -s /etc/passwd outside && "
				       "ln -s ../../etc/passwd above && mkfifo pipe && ln -s loop loop && "
				       "mkdir -p a/b && ln -s a/b deep"),
			 0);
	_cleanup_close_ int inside = file_open_in_root(root, "/../deep/../.././inside");
	assert_true(inside >= 0);
	assert_int_equal(file_open_in_root(root, "outside"), -ENOENT);
	assert_int_equal(file_open_in_root(root, "above"), -ENOENT);
	assert_int_equal(file_open_in_root(root, "pipe"), -ENOENT);
	assert_int_equal(file_open_in_root(root, "loop"), -ELOOP);
}

#define IN_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(finds_symbols_by_name_and_address),
		cmocka_unit_test(maps_a_running_address_back_to_its_function),
		cmocka_unit_test(relocates_pointers_in_data),
		cmocka_unit_test(survives_a_file_that_shrinks),
		cmocka_unit_test(refuses_an_endless_section_table),
		IN_ROOT(finds_a_debug_file_by_build_id),
		IN_ROOT(finds_a_debug_file_by_link_and_checksum),
		IN_ROOT(distrusts_a_debug_file_that_points_inside_a_function),
		IN_ROOT(opens_only_regular_files_inside_a_root),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
