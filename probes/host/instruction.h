/* One machine instruction, in just the terms that code.c needs, whatever the CPU. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define INSTRUCTION_BYTES_MAX 15
#define REGISTERS 32
#define NO_REGISTER (-1)

enum instruction_flow {
	FLOW_NEXT,
	FLOW_CALL,
	FLOW_JUMP,     /* to `target` */
	FLOW_BRANCH,   /* to `target`, or on to the next */
	FLOW_INDIRECT, /* a jump to somewhere that the code does not show */
	FLOW_RETURN,
	FLOW_STOP, /* a trap */
};

enum instruction_effect {
	EFFECT_OTHER,
	EFFECT_SUM,  /* to = from + also + amount; either register may be absent */
	EFFECT_LOAD, /* to = the 4 or 8 bytes at from + amount */
};

struct instruction {
	size_t size;
	enum instruction_flow flow;
	uint64_t target;
	enum instruction_effect effect;
	int to, from, also;
	int64_t amount;
	bool copies;	  /* `to` gets at least the low 32 bits of `from` */
	uint32_t written; /* a bit for each register that it may change */
};

struct instruction_set {
	/* False if these bytes start no valid instruction. */
	bool (*decode)(const uint8_t *bytes, size_t size, uint64_t address, struct instruction *ret);
	int first_argument, result; /* registers */
	uint32_t kept;		    /* a bit for each that a call leaves as it was */
	const uint8_t *saved_at;    /* for each, its word in a struct pt_regs; NULL if they are in order */
};

extern const struct instruction_set x86_instructions, arm64_instructions;
