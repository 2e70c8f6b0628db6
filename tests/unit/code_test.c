#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>

#include "base/macros.h"
#include "probes/host/code.h"
#include "probes/host/instruction.h"

#if defined(__x86_64__)
/* The assembler is the independent source: its labels say where the returns are. */
#define FUNCTION(name, body)                                                                                 \
	".globl " name "\n.type " name ", @function\n" name ":\n.cfi_startproc\n" body "\n.cfi_endproc\n"
#define RETURN(name) ".globl " name "\n.type " name ", @function\n" name ": ret\n"

/* clang-format off */
__asm__(".pushsection .text\n"
	FUNCTION("branches", "test %edi, %edi; js 1f; je cold_part; movabs $0xc3c3c3c3c3c3c3c3, %rax\n"
		 RETURN("first_return") ".byte 0xc3, 0x48, 0xb8\n 1: call stops; jmp tail_called")
	FUNCTION("cold_part", "xor %eax, %eax\n" RETURN("cold_return"))
	FUNCTION("tail_called", "2: dec %edi; jne 2b\n" RETURN("tail_return"))
	FUNCTION("stops", "ud2; ret")
	FUNCTION("dispatches", "jmp *%rsi")
	FUNCTION("is_garbage", ".byte 0x06")
	FUNCTION("has_many", ".rept 17\n je 3f; ret; 3:\n.endr\n ret")
	FUNCTION("gets", "endbr64; test %rdi, %rdi; je 4f; mov 0x1a0(%rdi), %rax; mov 8(%rax), %rax; 4: ret")
	FUNCTION("passes", "push %rbx; mov 0x10(%rdi), %rbx; lea 0x2c0(%rbx), %rdi; call stops; pop %rbx; ret")
	FUNCTION("locks", "push %rbx; mov %rdi, %rbx; mov 8(%rdi), %rsi; call stops; mov 16(%rdi), %rax\n"
		 "mov 0x558(%rbx), %rdi; pop %rbx; ret")
	FUNCTION("scrambles", "mov 0x10(%rdi), %rax; xor %rsi, %rax; ret")
	".popsection");
/* clang-format on */

static uint64_t address_of(struct elf_file *file, const char *name)
{
	struct elf_symbol symbol;

	assert_int_equal(elf_file_symbol(file, name, &symbol), 0);
	return symbol.address;
}

static int open_self(void **state)
{
	_cleanup_close_ int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);

	return elf_file_open(fd, (struct elf_file **)state);
}

static int close_self(void **state)
{
	elf_file_free(*state);
	return 0;
}

static int find_returns(struct elf_file *file, const char *name, struct code_returns *returns)
{
	*returns = (struct code_returns){ 0 };
	return code_find_returns(file, address_of(file, name), returns);
}

static void returns_are_found_through_cold_parts_and_tail_calls_and_never_inside_data(void **state)
{
	const uintmax_t expected[] = { address_of(*state, "first_return"), address_of(*state, "cold_return"),
				       address_of(*state, "tail_return") };
	struct code_returns returns;

	assert_int_equal(find_returns(*state, "branches", &returns), 0);
	assert_int_equal(returns.count, ELEMENTSOF(expected));
	assert_false(returns.incomplete);
	for (size_t i = 0; i < returns.count; i++)
		assert_in_set(returns.addresses[i], expected, ELEMENTSOF(expected));
}

static void code_that_cannot_be_followed_says_so(void **state)
{
	struct code_returns returns;

	assert_int_equal(find_returns(*state, "stops", &returns), 0);
	assert_int_equal(returns.count, 0);
	assert_int_equal(find_returns(*state, "dispatches", &returns), 0);
	assert_true(returns.incomplete);
	assert_int_equal(find_returns(*state, "is_garbage", &returns), -ENOEXEC);
	assert_int_equal(find_returns(*state, "first_return", &returns), -ENOEXEC);
	assert_int_equal(find_returns(*state, "has_many", &returns), -E2BIG);
}

static void paths_to_fields(void **state)
{
	struct code_path path;

	assert_int_equal(code_find_path(*state, address_of(*state, "gets"), CODE_RETURNED, 2, &path), 0);
	assert_memory_equal(path.offsets, ((uint32_t[]){ 0x1a0, 8, 0 }), 3 * sizeof(uint32_t));
	assert_int_equal(code_find_path(*state, address_of(*state, "gets"), CODE_FIRST_READ, 1, &path), 0);
	assert_int_equal(path.offsets[0], 0x1a0);
	assert_int_equal(code_find_path(*state, address_of(*state, "locks"), CODE_READ_AFTER_CALL, 1, &path),
			 0);
	assert_int_equal(path.offsets[0], 0x558);
	assert_int_equal(code_find_path(*state, address_of(*state, "passes"), CODE_PASSED, 1, &path), 0);
	assert_memory_equal(path.offsets, ((uint32_t[]){ 0x10, 0x2c0 }), 2 * sizeof(uint32_t));

	assert_int_equal(code_find_path(*state, address_of(*state, "gets"), CODE_RETURNED, 1, &path),
			 -ENOENT);
	assert_int_equal(code_find_path(*state, address_of(*state, "scrambles"), CODE_RETURNED, 1, &path),
			 -ENOENT);
}
#endif

static struct instruction arm64(uint32_t word)
{
	struct instruction instruction;

	assert_true(arm64_instructions.decode((const uint8_t *)&word, sizeof(word), 0x1000, &instruction));
	return instruction;
}

/* The words are from GNU as. */
TEST(arm64_instructions_are_told_apart)
{
	static const struct {
		uint32_t word;
		enum instruction_flow flow;
		uint64_t target;
	} flows[] = {
		{ 0xd65f03c0, FLOW_RETURN },	     /* ret */
		{ 0xd65f0bff, FLOW_RETURN },	     /* retaa */
		{ 0xd61f0200, FLOW_INDIRECT },	     /* br x16 */
		{ 0xd63f0020, FLOW_CALL },	     /* blr x1 */
		{ 0x94000004, FLOW_CALL, 0x1010 },   /* bl .+16 */
		{ 0x17fffffe, FLOW_JUMP, 0xff8 },    /* b .-8 */
		{ 0x54000061, FLOW_BRANCH, 0x100c }, /* b.ne .+12 */
		{ 0xb4ffffe0, FLOW_BRANCH, 0xffc },  /* cbz x0, .-4 */
		{ 0x37f80042, FLOW_BRANCH, 0x1008 }, /* tbnz w2, #31, .+8 */
		{ 0xd4207d00, FLOW_STOP },	     /* brk #1000 */
		{ 0xd503233f, FLOW_NEXT },	     /* paciasp */
	};
	struct instruction load = arm64(0xf940d001); /* ldr x1, [x0, #0x1a0] */
	struct instruction sum = arm64(0x91400820);  /* add x0, x1, #0x2000 */

	for (size_t i = 0; i < ELEMENTSOF(flows); i++) {
		assert_int_equal(arm64(flows[i].word).flow, flows[i].flow);
		assert_int_equal(arm64(flows[i].word).target, flows[i].target);
	}
	assert_true(load.effect == EFFECT_LOAD && load.to == 1 && load.from == 0 && load.amount == 0x1a0);
	assert_true(sum.effect == EFFECT_SUM && sum.to == 0 && sum.from == 1 && sum.amount == 0x2000);
	assert_int_equal(arm64(0xf9000401).written, 0);			       /* str x1, [x0, #8] */
	assert_int_equal(arm64(0xa8c10801).written, 1 << 0 | 1 << 1 | 1 << 2); /* ldp x1, x2, [x0], #16 */
}

int main(void)
{
	const struct CMUnitTest tests[] = {
#if defined(__x86_64__)
		cmocka_unit_test_setup_teardown(
			returns_are_found_through_cold_parts_and_tail_calls_and_never_inside_data, open_self,
			close_self),
		cmocka_unit_test_setup_teardown(code_that_cannot_be_followed_says_so, open_self, close_self),
		cmocka_unit_test_setup_teardown(paths_to_fields, open_self, close_self),
#endif
		cmocka_unit_test(arm64_instructions_are_told_apart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
