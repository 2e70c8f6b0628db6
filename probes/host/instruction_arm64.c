/* Every instruction is one word, so telling a few kinds apart takes only masks. */
#include <string.h>

#include "probes/host/instruction.h"

#define ZERO_OR_STACK 31

static uint32_t bits(uint32_t word, unsigned first, unsigned count)
{
	return word >> first & ((1U << count) - 1);
}

/* A signed number of instructions. */
static uint64_t distance(uint32_t word, unsigned first, unsigned count)
{
	uint64_t sign = UINT64_C(1) << (count - 1);

	return ((bits(word, first, count) ^ sign) - sign) * sizeof(word);
}

static void find_flow(uint32_t word, uint64_t address, struct instruction *ret)
{
	if ((word & 0x7c000000) == 0x14000000) { /* b, bl */
		ret->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
		ret->target = address + distance(word, 0, 26);
	} else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) { /* b.cond, cbz */
		ret->flow = FLOW_BRANCH;
		ret->target = address + distance(word, 5, 19);
	} else if ((word & 0x7e000000) == 0x36000000) { /* tbz */
		ret->flow = FLOW_BRANCH;
		ret->target = address + distance(word, 5, 14);
	} else if ((word & 0xfe000000) == 0xd6000000) { /* br, blr, ret */
		ret->flow = bits(word, 21, 2) == 1   ? FLOW_CALL
			    : bits(word, 21, 4) == 2 ? FLOW_RETURN
						     : FLOW_INDIRECT;
	} else if ((word & 0xffe00000) == 0xd4200000 || word >> 16 == 0) { /* brk, udf */
		ret->flow = FLOW_STOP;
	}
}

static void find_effect(uint32_t word, struct instruction *ret)
{
	int first = (int)bits(word, 5, 5), second = (int)bits(word, 16, 5);

	ret->to = (int)bits(word, 0, 5);
	ret->effect = EFFECT_SUM;
	if ((word & 0xff800000) == 0x91000000) { /* add of a constant */
		ret->from = first;
		ret->amount = (int64_t)bits(word, 10, 12) << 12 * bits(word, 22, 1);
	} else if ((word & 0xffe0fc00) == 0x8b000000) { /* add */
		ret->from = first;
		ret->also = second;
	} else if ((word & 0xffe0ffe0) == 0xaa0003e0) { /* mov */
		ret->from = second;
	} else if ((word & 0x7fe00000) == 0x52800000) { /* mov of a constant */
		ret->amount = bits(word, 5, 16);
	} else if ((word & 0xbfc00000) == 0xb9400000) { /* ldr */
		ret->effect = EFFECT_LOAD;
		ret->from = first;
		ret->amount = (int64_t)bits(word, 10, 12) << bits(word, 30, 2);
	} else {
		ret->effect = EFFECT_OTHER;
	}
}

static uint32_t find_written(uint32_t word)
{
	bool memory = (word & 0x0a000000) == 0x08000000, pair = (word & 0x3a000000) == 0x28000000;
	bool load = pair ? bits(word, 22, 1) : bits(word, 22, 2) || bits(word, 27, 3) == 3;
	uint32_t target = 1U << bits(word, 0, 5);

	if (!memory)
		return target;
	/* The base of any but the plainest form may be moved on. */
	return (load ? target | (pair ? 1U << bits(word, 10, 5) : 0) : 0) |
	       ((word & 0x3b000000) == 0x39000000 ? 0 : 1U << bits(word, 5, 5));
}

static bool decode(const uint8_t *bytes, size_t size, uint64_t address, struct instruction *ret)
{
	uint32_t word;

	if (size < sizeof(word) || address % sizeof(word))
		return false;
	memcpy(&word, bytes, sizeof(word));
	*ret = (struct instruction){ sizeof(word), .to = NO_REGISTER, .from = NO_REGISTER,
				     .also = NO_REGISTER };
	find_flow(word, address, ret);
	if (ret->flow != FLOW_NEXT)
		return true;
	find_effect(word, ret);
	ret->written = find_written(word);
	if (ret->to == ZERO_OR_STACK)
		ret->effect = EFFECT_OTHER;
	return true;
}

const struct instruction_set arm64_instructions = { decode, 0, 0, 0x3ff << 19 };
