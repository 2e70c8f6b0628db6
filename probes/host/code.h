/* What a function's machine code shows: where it returns, and which fields of a struct it uses. */
#pragma once

#include "probes/host/elf_file.h"

#define CODE_RETURNS_MAX 16

struct code_returns {
	uint64_t addresses[CODE_RETURNS_MAX]; /* as linked */
	size_t count;
	bool incomplete; /* it also leaves by a jump whose target the code does not show */
};

/*
 * Adds the return instructions that can end a call of the function at `address`, through its cold parts and
 * tail calls. It reads only what can be reached from there, and only inside the functions of the unwind
 * table, so each is sure to be an instruction. -ENOEXEC if the code is not like that, and -E2BIG if there is
 * too much of it.
 */
int code_find_returns(const struct elf_file *file, uint64_t address, struct code_returns *returns);

/* Where a probe can read the 32 bits that a function is about to return. */
struct code_results {
	struct code_returns sites;
	unsigned saved_at; /* the offset of their register in a struct pt_regs */
};

/*
 * For a function that passes on the result of a call, unless a test shows that the call failed. x86-64 has to
 * single-step a return instruction, so there the last such test is taken if there is one: the last branch on
 * the way straight through. Otherwise these are the function's return instructions.
 */
int code_find_results(const struct elf_file *file, uint64_t address, struct code_results *ret);

/* A way from a function's first argument to a value: add offsets[0], then `loads` times load and add the
 * next. */
#define CODE_LOADS_MAX 2

struct code_path {
	size_t loads;
	uint32_t offsets[CODE_LOADS_MAX + 1];
};

enum code_value {
	CODE_RETURNED,	      /* return p->a->b; */
	CODE_PASSED,	      /* other(&p->a->b, ...); in its first call */
	CODE_FIRST_READ,      /* the first field that it reads */
	CODE_READ_AFTER_CALL, /* the same, after its first call */
};

/*
 * Reads a small function straight through, taking no branch, since compilers put what a test for NULL guards
 * first. -ENOENT unless the value comes from the first argument by just `loads` loads.
 */
int code_find_path(const struct elf_file *file, uint64_t address, enum code_value which, size_t loads,
		   struct code_path *ret);
