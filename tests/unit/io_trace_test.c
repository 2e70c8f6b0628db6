/* What `sonde trace io` keeps and shows: notes, stacks and the table of --top. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "probes/sets/io/notes.h"
#include "probes/sets/io/stacks.h"
#include "probes/sets/io/top.h"

static void remember_last(void *user, uint64_t id)
{
	*(uint64_t *)user = id;
}

static void test_notes_are_split_into_lines_and_replaced(void **state _unused_)
{
	uint64_t forgotten = 0;
	struct io_notes *notes = io_notes_new(remember_last, &forgotten);

	io_notes_put(notes, 1, "old", sizeof("old"));
	io_notes_put(notes, 1, "one\0two", sizeof("one\0two"));
	assert_int_equal(io_notes_find(notes, 1)->count, 2);
	assert_string_equal(io_notes_find(notes, 1)->lines[1], "two");
	assert_null(io_notes_find(notes, 2));
	assert_int_equal(forgotten, 0);
	io_notes_free(notes);
}

static void test_the_kernel_is_told_when_the_stalest_note_goes(void **state _unused_)
{
	uint64_t forgotten = 0;
	struct io_notes *notes = io_notes_new(remember_last, &forgotten);

	for (uint64_t id = 1; id <= IO_NOTES_MAX; id++)
		io_notes_put(notes, id, "/a", sizeof("/a"));
	assert_non_null(io_notes_find(notes, 1));
	io_notes_put(notes, IO_NOTES_MAX + 1, "/b", sizeof("/b"));
	assert_int_equal(forgotten, 2);
	assert_null(io_notes_find(notes, 2));
	assert_non_null(io_notes_find(notes, 1));
	io_notes_free(notes);
}

static int read_symbols(const char *text, struct kallsyms **ret)
{
	FILE *file = fmemopen((void *)text, strlen(text), "r");
	int r = kallsyms_read(file, ret);

	fclose(file);
	return r;
}

static void test_hidden_kernel_addresses_are_an_error(void **state _unused_)
{
	struct kallsyms *symbols;

	assert_int_equal(read_symbols("0000000000000000 T vfs_write\nnonsense\n1\n", &symbols), -EPERM);
}

/* There is no running set here to have a helper thread. */
int __wrap_probe_await_file_job(struct probe *probe, dev_t device, const struct file_job *how, void *job);
int __wrap_probe_await_file_job(struct probe *probe _unused_, dev_t device _unused_,
				const struct file_job *how, void *job)
{
	how->work(job);
	return 0;
}

static void test_a_stack_has_names_and_none_of_the_tracers_frames(void **state _unused_)
{
	static const char expected[] =
		"xfs_write+0x20 [kernel]\0vfs_write+0x100 [kernel]\0"
		"0xffffffffd0000000 [kernel]\0test_a_stack_has_names_and_none_of_the_tracers_frames+0x4 [io_trace_test]\0"
		"0x10 [unknown]";
	struct io_stack_note note = {
		.pid = getpid(),
		.kernel = { 0xffffffffe0000000, 0xffffffff81000110, 0xffffffffc0000020, 0xffffffff81000100,
			    0xffffffffd0000000 },
		.user = { (uintptr_t)test_a_stack_has_names_and_none_of_the_tracers_frames + 4, 0x10 },
	};
	_cleanup_buffer_ struct buffer out = { 0 };
	struct kallsyms *symbols;
	struct io_stacks *stacks;

	assert_int_equal(read_symbols("ffffffffc0000000 t xfs_write\t[xfs]\nffffffff81000000 T vfs_write\n"
				      "ffffffff81000080 D some_data\nffffffff81000100 T bpf_trace_run2\n",
				      &symbols),
			 0);
	stacks = io_stacks_new(NULL, symbols);
	io_stacks_describe(stacks, &note, NULL, &out);
	assert_int_equal(out.size, sizeof(expected));
	assert_memory_equal(out.data, expected, sizeof(expected));
	io_stacks_free(stacks);
}

/* The rows below the heading, with single spaces between the columns. */
static void assert_table(struct io_top *top, uint64_t seconds, const char *ending)
{
	_cleanup_buffer_ struct buffer out = { 0 }, squeezed = { 0 };

	io_top_draw(top, seconds * NS_PER_S, &out);
	for (const char *c = strchr(buffer_string(&out), '\n') + 1; *c; c++)
		if (*c != ' ' || (c[-1] != ' ' && c[-1] != '\n'))
			buffer_putc(&squeezed, *c);
	assert_true(squeezed.size >= strlen(ending));
	assert_string_equal(buffer_string(&squeezed) + squeezed.size - strlen(ending), ending);
}

static void test_top_puts_the_busiest_first_and_keeps_totals(void **state _unused_)
{
	const struct task_id small = { .pid = 1, .comm = "small" }, big = { .pid = 2, .comm = "b\033ig" };
	struct io_top *top = io_top_new(0);

	io_top_add(top, &small, "/a", false, 2048);
	io_top_add(top, &big, "/a", true, 4096);
	io_top_add(top, &big, "/a", true, 4096);
	assert_table(top, 2, "2 b\\x1big 0B 4.00K 0B 8.00K /a\n1 small 1.00K 0B 2.00K 0B /a\n");
	io_top_add(top, NULL, "[unknown]", true, 512);
	assert_table(
		top, 3,
		"- - 0B 512B 0B 512B [unknown]\n2 b\\x1big 0B 0B 0B 8.00K /a\n1 small 0B 0B 2.00K 0B /a\n");
	io_top_free(top);
}

static void test_top_loses_no_bytes_when_it_drops_rows(void **state _unused_)
{
	struct io_top *top = io_top_new(0);

	for (uint32_t pid = 1; pid <= 2 * IO_TOP_ROWS_MAX + IO_TOP_ROWS_SHOWN; pid++)
		io_top_add(top, &(struct task_id){ .pid = pid }, "/a", false, 512);
	assert_table(top, 1, "- - 8.00M 0B 8.00M 0B [all others]\n");
	io_top_free(top);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_notes_are_split_into_lines_and_replaced),
		cmocka_unit_test(test_the_kernel_is_told_when_the_stalest_note_goes),
		cmocka_unit_test(test_hidden_kernel_addresses_are_an_error),
		cmocka_unit_test(test_a_stack_has_names_and_none_of_the_tracers_frames),
		cmocka_unit_test(test_top_puts_the_busiest_first_and_keeps_totals),
		cmocka_unit_test(test_top_loses_no_bytes_when_it_drops_rows),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
