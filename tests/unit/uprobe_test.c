#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/macros.h"
#include "probes/host/uprobe.h"

#define ENDBR "\xf3\x0f\x1e\xfa"
#define PUSH_RBX "\x53"
#define PLACE(code, arguments) uprobe_place_x86((const uint8_t *)(code), sizeof(code) - 1, arguments)

static void stays_on_an_emulated_entry(_unused_ void **state)
{
	assert_int_equal(PLACE("\x41\x55\x41\x54", 2), 0);     /* push %r13 */
	assert_int_equal(PLACE("\xe9\x00\x10\x00\x00", 2), 0); /* jmp */
	assert_int_equal(PLACE("\x90\xc3", 2), 0);	       /* nop */
}

static void moves_past_what_changes_nothing(_unused_ void **state)
{
	assert_int_equal(PLACE(ENDBR "\x41\x55", 6), 4);
	/* sub $0x28,%rsp; mov %rbx,8(%rsp); mov %fs:0x28,%rax; test %rdi,%rdi; je */
	assert_int_equal(PLACE("\x48\x83\xec\x28"
			       "\x48\x89\x5c\x24\x08"
			       "\x64\x48\x8b\x04\x25\x28\x00\x00\x00"
			       "\x48\x85\xff"
			       "\x74\x01\xc3\xc3",
			       2),
			 21);
	/* movabs $0x5353535353535353,%rax: its constant looks like pushes */
	assert_int_equal(PLACE("\x48\xb8SSSSSSSS" PUSH_RBX, 2), 10);
	/* lea 0x53535353(%rip),%rax */
	assert_int_equal(PLACE("\x48\x8d\x05SSSS" PUSH_RBX, 2), 7);
}

static void prefers_a_jump_to_a_push(_unused_ void **state)
{
	/* push; testq $0x100,(%r12); jne */
	assert_int_equal(PLACE(ENDBR PUSH_RBX "\x49\xf7\x04\x24\x00\x01\x00\x00\x75\x00\xc3", 2), 13);
	/* push; xor %esi,%esi; jne */
	assert_int_equal(PLACE(ENDBR PUSH_RBX "\x31\xf6\x75\x00\xc3", 2), 4);
	/* push; again: cmpq $0,(%rdi); jne again */
	assert_int_equal(PLACE(ENDBR PUSH_RBX "\x48\x83\x3f\x00\x75\xfa\xc3", 2), 4);
}

static void keeps_the_arguments_that_are_read(_unused_ void **state)
{
	assert_int_equal(PLACE("\x31\xf6" PUSH_RBX, 1), 2); /* xor %esi,%esi */
	assert_int_equal(PLACE("\x31\xf6" PUSH_RBX, 2), -ENOENT);
	assert_int_equal(PLACE("\x48\x8b\x7f\x08" PUSH_RBX, 1), -ENOENT);	  /* mov 8(%rdi),%rdi */
	assert_int_equal(PLACE("\x4c\x8b\x7f\x08" PUSH_RBX, 1), 4);		  /* mov 8(%rdi),%r15 */
	assert_int_equal(PLACE("\x41\xb8\x01\x00\x00\x00" PUSH_RBX, 5), -ENOENT); /* mov $1,%r8d */
	assert_int_equal(PLACE(PUSH_RBX, 7), -ENOENT);
}

static void keeps_memory_as_it_was(_unused_ void **state)
{
	assert_int_equal(PLACE("\x48\x89\x77\x08" PUSH_RBX, 2), -ENOENT);     /* mov %rsi,8(%rdi) */
	assert_int_equal(PLACE("\x49\x89\x74\x24\x08" PUSH_RBX, 2), -ENOENT); /* mov %rsi,8(%r12) */
}

static void refuses_what_is_not_certain(_unused_ void **state)
{
	assert_int_equal(PLACE("\x66\x81\xc0\x01\x00" PUSH_RBX PUSH_RBX PUSH_RBX, 1), -ENOENT); /* 16 bits */
	assert_int_equal(PLACE(ENDBR "\xe8\x00\x00\x00\x00" PUSH_RBX, 1), -ENOENT);		/* call */
	assert_int_equal(PLACE(ENDBR "\xc3" PUSH_RBX, 1), -ENOENT);				/* ret */
	assert_int_equal(PLACE(ENDBR "\xe9\x00", 1), -ENOENT); /* cut short */
	assert_int_equal(PLACE("", 1), -ENOENT);
	/* again: cmpq $0,(%rdi); jne again */
	assert_int_equal(PLACE(ENDBR "\x48\x83\x3f\x00\x75\xfa\xc3", 1), -ENOENT);
}

#if defined(__x86_64__)
/* objdump is the independent decoder: every moved probe in libc must be on one of its pushes or jumps. */
static void agrees_with_objdump_on_libc(_unused_ void **state)
{
	_cleanup_(elf_file_freep) struct elf_file *file = NULL;
	char line[512], name[256] = "";
	struct uprobe_site site = { 0 };
	unsigned moved = 0;
	Dl_info libc;

	assert_true(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &libc));
	_cleanup_close_ int fd = open(libc.dli_fname, O_RDONLY | O_CLOEXEC);
	assert_int_equal(elf_file_open(fd, &file), 0);

	snprintf(line, sizeof(line), "objdump -d --no-show-raw-insn %s", libc.dli_fname);
	FILE *listing = popen(line, "r");
	assert_non_null(listing);
	while (fgets(line, sizeof(line), listing)) {
		char *rest;
		uint64_t address = strtoull(line, &rest, 16);

		if (!site.emulated && sscanf(rest, " <%255[^@>]", name) == 1) {
			if (uprobe_locate(file, name, 2, &site) < 0 || site.offset == site.entry ||
			    site.address - (site.offset - site.entry) != address)
				site.emulated = false;
		} else if (site.emulated && *rest == ':' && address >= site.address) {
			if (address != site.address ||
			    (strncmp(rest, ":\tpush", 6) != 0 && strncmp(rest, ":\tj", 3) != 0 &&
			     strcmp(rest, ":\tnop\n") != 0))
				fail_msg("%s: probe at %lx, but objdump has %s", name, site.address, line);
			site.emulated = false;
			moved++;
		}
	}
	assert_int_equal(pclose(listing), 0);
	assert_true(moved > 100);
}
#endif

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(stays_on_an_emulated_entry),
		cmocka_unit_test(moves_past_what_changes_nothing),
		cmocka_unit_test(prefers_a_jump_to_a_push),
		cmocka_unit_test(keeps_the_arguments_that_are_read),
		cmocka_unit_test(keeps_memory_as_it_was),
		cmocka_unit_test(refuses_what_is_not_certain),
#if defined(__x86_64__)
		cmocka_unit_test(agrees_with_objdump_on_libc),
#endif
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
