#include <Zydis/Zydis.h>

#include "probes/host/instruction.h"

enum {
	RAX = 0,
	RBX = 3,
	RBP = 5,
	RDI = 7,
	R12 = 12,
};

/* Of the general register that holds this one. */
static int number_of(ZydisRegister name)
{
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);

	return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64 ? ZydisRegisterGetId(whole) : NO_REGISTER;
}

static enum instruction_flow flow_of(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *first)
{
	bool direct = decoded->operand_count && first->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;

	switch (decoded->meta.category) {
	case ZYDIS_CATEGORY_RET:
		return decoded->meta.branch_type == ZYDIS_BRANCH_TYPE_NEAR ? FLOW_RETURN : FLOW_INDIRECT;
	case ZYDIS_CATEGORY_CALL:
		return FLOW_CALL;
	case ZYDIS_CATEGORY_UNCOND_BR:
		return direct ? FLOW_JUMP : FLOW_INDIRECT;
	case ZYDIS_CATEGORY_COND_BR:
		return direct ? FLOW_BRANCH : FLOW_INDIRECT;
	default:
		return decoded->mnemonic == ZYDIS_MNEMONIC_INT3 || decoded->mnemonic == ZYDIS_MNEMONIC_UD2 ||
				       decoded->mnemonic == ZYDIS_MNEMONIC_HLT
			       ? FLOW_STOP
			       : FLOW_NEXT;
	}
}

static bool is_plain_address(const ZydisDecodedOperand *operand)
{
	return operand->type == ZYDIS_OPERAND_TYPE_MEMORY && operand->mem.index == ZYDIS_REGISTER_NONE &&
	       operand->mem.segment != ZYDIS_REGISTER_FS && number_of(operand->mem.base) != NO_REGISTER;
}

static void find_effect(ZydisMnemonic mnemonic, const ZydisDecodedOperand operands[static 2],
			struct instruction *ret)
{
	const ZydisDecodedOperand *to = &operands[0], *from = &operands[1];

	ret->to = to->type == ZYDIS_OPERAND_TYPE_REGISTER ? number_of(to->reg.value) : NO_REGISTER;
	ret->copies = ret->to != NO_REGISTER && from->type == ZYDIS_OPERAND_TYPE_REGISTER &&
		      number_of(from->reg.value) != NO_REGISTER &&
		      (mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_MOVSXD);
	if (ret->copies)
		ret->from = number_of(from->reg.value);
	if (is_plain_address(from)) {
		ret->from = number_of(from->mem.base);
		ret->amount = from->mem.disp.value;
		if (mnemonic == ZYDIS_MNEMONIC_LEA && to->size == 64)
			ret->effect = EFFECT_SUM;
		else if (mnemonic == ZYDIS_MNEMONIC_MOV)
			ret->effect = EFFECT_LOAD;
	} else if (ret->to != NO_REGISTER && to->size == 64 &&
		   (mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_ADD)) {
		ret->also = mnemonic == ZYDIS_MNEMONIC_ADD ? ret->to : NO_REGISTER;
		if (from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
			ret->amount = from->imm.value.s;
		else if (from->type == ZYDIS_OPERAND_TYPE_REGISTER)
			ret->from = number_of(from->reg.value);
		if (from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE || ret->from != NO_REGISTER)
			ret->effect = EFFECT_SUM;
	}
}

static bool decode(const uint8_t *bytes, size_t size, uint64_t address, struct instruction *ret)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, &decoded, operands)))
		return false;
	*ret = (struct instruction){
		decoded.length,	     flow_of(&decoded, operands), .to = NO_REGISTER,
		.from = NO_REGISTER, .also = NO_REGISTER,
	};
	if (ret->flow == FLOW_JUMP || ret->flow == FLOW_BRANCH)
		ret->target = address + decoded.length + operands[0].imm.value.s;
	if (decoded.operand_count_visible == 2 && decoded.operand_width >= 32)
		find_effect(decoded.mnemonic, operands, ret);
	for (const ZydisDecodedOperand *operand = operands; operand < operands + decoded.operand_count;
	     operand++) {
		int number = operand->type == ZYDIS_OPERAND_TYPE_REGISTER ? number_of(operand->reg.value)
									  : NO_REGISTER;

		if (number >= 0 && (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			ret->written |= 1U << number;
	}
	return true;
}

static const uint8_t saved_at[REGISTERS] = { 10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0 };

const struct instruction_set x86_instructions = { decode, RDI, RAX, 1 << RBX | 1 << RBP | 0xf << R12,
						  saved_at };
