/*
 * Decodes just enough x86-64 to walk a function's prologue. A probe that is off an instruction boundary
 * corrupts the watched program, so this knows a short list of forms exactly and gives up on anything else.
 */
#include "probes/host/uprobe.h"

#include <errno.h>
#include <string.h>

#include "base/macros.h"

#define PROLOGUE_MAX 64 /* bytes; one bit each in a uint64_t */
#define WINDOW 16	/* longer than any form below */

enum {
	RCX = 1,
	RDX = 2,
	RSP = 4,
	RSI = 6,
	RDI = 7,
	R8 = 8,
	R9 = 9
};
enum {
	REX_B = 1,
	REX_X = 2,
	REX_R = 4,
	REX_W = 8
};
enum writes {
	WRITES_NOTHING,
	WRITES_REG,
	WRITES_RM
};

#define ANY (-1)

/* Instructions with a ModRM byte that compilers put in prologues. */
static const struct form {
	uint16_t opcode;  /* 0x0fNN for two bytes */
	int8_t extension; /* what ModRM's reg field must be */
	uint8_t immediate;
	enum writes writes;
} forms[] = {
	{ 0x31, ANY, 0, WRITES_RM },	  /* xor */
	{ 0x39, ANY, 0, WRITES_NOTHING }, /* cmp */
	{ 0x3b, ANY, 0, WRITES_NOTHING }, /* cmp */
	{ 0x63, ANY, 0, WRITES_REG },	  /* movslq */
	{ 0x80, 7, 1, WRITES_NOTHING },	  /* cmpb */
	{ 0x81, 7, 4, WRITES_NOTHING },	  /* cmp */
	{ 0x81, ANY, 4, WRITES_RM },	  /* add, sub, and ... */
	{ 0x83, 7, 1, WRITES_NOTHING },	  /* cmp */
	{ 0x83, ANY, 1, WRITES_RM },	  /* add, sub, and ... */
	{ 0x84, ANY, 0, WRITES_NOTHING }, /* testb */
	{ 0x85, ANY, 0, WRITES_NOTHING }, /* test */
	{ 0x89, ANY, 0, WRITES_RM },	  /* mov */
	{ 0x8b, ANY, 0, WRITES_REG },	  /* mov */
	{ 0x8d, ANY, 0, WRITES_REG },	  /* lea */
	{ 0xc7, 0, 4, WRITES_RM },	  /* mov */
	{ 0xf6, 0, 1, WRITES_NOTHING },	  /* testb */
	{ 0xf7, 0, 4, WRITES_NOTHING },	  /* test */
	{ 0x0f1f, 0, 0, WRITES_NOTHING }, /* nop */
	{ 0x0fb6, ANY, 0, WRITES_REG },	  /* movzbl */
	{ 0x0fb7, ANY, 0, WRITES_REG },	  /* movzwl */
};

static size_t push_length(const uint8_t *p)
{
	size_t prefix = p[0] == 0x41;

	return (p[prefix] & 0xf8) == 0x50 ? prefix + 1 : 0;
}

/* The length of a relative jump, conditional or not, and its distance; 0 for anything else. */
static size_t jump_length(const uint8_t *p, int32_t *distance)
{
	if ((p[0] & 0xf0) == 0x70 || p[0] == 0xeb) {
		*distance = p[1] < 0x80 ? p[1] : p[1] - 0x100;
		return 2;
	}

	size_t opcode = p[0] == 0xe9 ? 1 : p[0] == 0x0f && (p[1] & 0xf0) == 0x80 ? 2 : 0;
	if (opcode == 0)
		return 0;
	memcpy(distance, p + opcode, sizeof(*distance));
	return opcode + sizeof(*distance);
}

static const struct form *find_form(unsigned opcode, uint8_t modrm)
{
	for (size_t i = 0; i < ELEMENTSOF(forms); i++)
		if (forms[i].opcode == opcode &&
		    (forms[i].extension == ANY || forms[i].extension == (modrm >> 3 & 7)))
			return &forms[i];
	return NULL;
}

/* ModRM, with the SIB byte and the displacement that it calls for. */
static size_t operand_length(const uint8_t *p)
{
	unsigned mode = p[0] >> 6, rm = p[0] & 7;

	if (mode == 3)
		return 1;

	bool sib = rm == 4;
	bool no_base = mode == 0 && (sib ? (p[1] & 7) == 5 : rm == 5);
	return 1 + sib + (mode == 1 ? 1 : mode == 2 || no_base ? 4 : 0);
}

/* The length of an instruction that changes no register in `keep` and no memory but the stack; else 0. */
static size_t harmless_length(const uint8_t *start, unsigned keep)
{
	static const uint8_t endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa };
	const uint8_t *p = start;

	if (memcmp(p, endbr64, sizeof(endbr64)) == 0)
		return sizeof(endbr64);

	bool thread_local = *p == 0x64; /* %fs:, as in the load of the stack canary */
	p += thread_local;
	unsigned rex = (*p & 0xf0) == 0x40 ? *p++ : 0;
	unsigned opcode = *p++;

	if ((opcode & 0xf8) == 0xb8) { /* mov of a constant */
		unsigned target = (opcode & 7) | (rex & REX_B ? 8 : 0);

		return keep & 1U << target ? 0 : p - start + (rex & REX_W ? 8 : 4);
	}
	if (opcode == 0x0f)
		opcode = 0x0f00 | *p++;

	const struct form *form = find_form(opcode, p[0]);
	if (!form)
		return 0;

	unsigned reg = (p[0] >> 3 & 7) | (rex & REX_R ? 8 : 0), rm = (p[0] & 7) | (rex & REX_B ? 8 : 0);
	bool on_stack = rm == RSP && p[1] == 0x24 && !(rex & REX_X) && !thread_local;

	if (form->writes == WRITES_REG && keep & 1U << reg)
		return 0;
	if (form->writes == WRITES_RM && (p[0] >> 6 == 3 ? keep & 1U << rm : !on_stack))
		return 0;
	return p - start + operand_length(p) + form->immediate;
}

/* Lets the decoders read ahead without a check on every byte. */
static void copy_window(uint8_t window[WINDOW], const uint8_t *code, size_t size, size_t at)
{
	memset(window, 0, WINDOW);
	memcpy(window, code + at, size - at < WINDOW ? size - at : WINDOW);
}

/* Whether any bytes of the function, wherever its instructions begin, read as a jump to one of `targets`. */
static bool may_jump_to(const uint8_t *code, size_t size, uint64_t targets)
{
	for (size_t at = 0; at < size; at++) {
		uint8_t window[WINDOW];
		int32_t distance = 0;

		copy_window(window, code, size, at);
		size_t length = jump_length(window, &distance);
		uint64_t target = at + length + distance;

		if (length > 0 && target < PROLOGUE_MAX && targets >> target & 1)
			return true;
	}
	return false;
}

/*
 * A jump or a nop is best, since to emulate a push the kernel must write to user memory. It emulates a call
 * too, but leaves a shadow stack behind when it does, so calls are left out.
 */
int uprobe_place_x86(const uint8_t *code, size_t size, unsigned arguments)
{
	static const uint8_t argument_registers[] = { RDI, RSI, RDX, RCX, R8, R9 };
	uint64_t passed = 0;
	unsigned keep = 0;
	int first_push = -ENOENT;

	if (arguments > sizeof(argument_registers))
		return -ENOENT;
	for (unsigned i = 0; i < arguments; i++)
		keep |= 1U << argument_registers[i];

	for (size_t at = 0; at < size && at < PROLOGUE_MAX;) {
		uint8_t window[WINDOW];
		int32_t distance;

		/* Inside a loop the probe would fire on every turn. No loop holds the first push. */
		copy_window(window, code, size, at);
		size_t length = window[0] == 0x90 ? 1 : jump_length(window, &distance);
		if (length > 0)
			return length <= size - at && !may_jump_to(code, size, passed) ? (int)at : first_push;

		length = push_length(window);
		if (length > 0 && first_push < 0)
			first_push = (int)at;
		if (length == 0)
			length = harmless_length(window, keep);
		if (length == 0)
			break;
		at += length;
		if (at < PROLOGUE_MAX)
			passed |= UINT64_C(1) << at;
	}
	return first_push;
}
