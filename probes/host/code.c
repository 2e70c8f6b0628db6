#include "probes/host/code.h"

#include <elf.h>
#include <errno.h>
#include <string.h>

#include "base/macros.h"
#include "probes/host/instruction.h"

#define INSTRUCTIONS_MAX 4096
#define BLOCKS_MAX 512
#define OPENING_INSTRUCTIONS_MAX 48
#define FIELD_OFFSET_MAX (1 << 20)

static const struct instruction_set *instructions_of(const struct elf_file *file)
{
	return elf_file_machine(file) == EM_X86_64 ? &x86_instructions : &arm64_instructions;
}

static bool read_instruction(const struct elf_file *file, uint64_t address, uint64_t end,
			     struct instruction *ret)
{
	uint8_t bytes[INSTRUCTION_BYTES_MAX];
	size_t size = MIN(sizeof(bytes), end - address);

	return address < end && elf_file_read(file, address, bytes, size) == 0 &&
	       instructions_of(file)->decode(bytes, size, address, ret);
}

/* ---- Returns ---- */

struct walk {
	uint64_t starts[BLOCKS_MAX]; /* of runs of instructions */
	size_t count, instructions;
	struct code_returns *returns;
};

static int add_once(uint64_t *list, size_t *count, size_t room, uint64_t address)
{
	for (size_t i = 0; i < *count; i++)
		if (list[i] == address)
			return 0;
	if (*count == room)
		return -E2BIG;
	list[(*count)++] = address;
	return 0;
}

static int walk_run(const struct elf_file *file, struct walk *walk, uint64_t address)
{
	struct instruction instruction;
	uint64_t start, end;

	if (!elf_file_unwound_range(file, address, &start, &end))
		return -ENOEXEC;
	/* A function may end in a call that never returns. */
	for (; address < end; address += instruction.size) {
		if (++walk->instructions > INSTRUCTIONS_MAX)
			return -E2BIG;
		if (!read_instruction(file, address, end, &instruction))
			return -ENOEXEC;
		if (instruction.flow == FLOW_RETURN)
			return add_once(walk->returns->addresses, &walk->returns->count, CODE_RETURNS_MAX,
					address);
		if ((instruction.flow == FLOW_JUMP || instruction.flow == FLOW_BRANCH) &&
		    add_once(walk->starts, &walk->count, BLOCKS_MAX, instruction.target) < 0)
			return -E2BIG;
		if (instruction.flow == FLOW_BRANCH)
			return add_once(walk->starts, &walk->count, BLOCKS_MAX, address + instruction.size);
		walk->returns->incomplete |= instruction.flow == FLOW_INDIRECT;
		if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_CALL)
			break;
	}
	return 0;
}

int code_find_returns(const struct elf_file *file, uint64_t address, struct code_returns *returns)
{
	struct walk walk = { { address }, 1, .returns = returns };
	uint64_t start, end;

	if (!elf_file_unwound_range(file, address, &start, &end) || start != address)
		return -ENOEXEC;
	for (size_t i = 0; i < walk.count; i++) {
		int r = walk_run(file, &walk, walk.starts[i]);

		/* Such as a stub of the dynamic linker's, which may have no unwind entry. */
		if (r == -ENOEXEC && !elf_file_unwound_range(file, walk.starts[i], &start, &end))
			returns->incomplete = true;
		else if (r < 0)
			return r;
	}
	return 0;
}

/* ---- Results ---- */

static unsigned saved_at(const struct instruction_set *set, int number)
{
	return sizeof(uint64_t) * (set->saved_at ? set->saved_at[number] : number);
}

static bool find_last_test(const struct elf_file *file, uint64_t address, uint64_t end,
			   struct code_results *ret)
{
	const struct instruction_set *set = instructions_of(file);
	/* For each register, the call whose result it holds, or 0: now, and at the last branch. */
	uint64_t calls[REGISTERS] = { 0 }, tested[REGISTERS] = { 0 };
	struct instruction next = { 0 };

	for (size_t count = 0; next.flow != FLOW_RETURN; address += next.size) {
		uint64_t copied;

		if (++count > INSTRUCTIONS_MAX || !read_instruction(file, address, end, &next) ||
		    next.flow == FLOW_JUMP || next.flow == FLOW_INDIRECT || next.flow == FLOW_STOP)
			return false;
		copied = next.copies ? calls[next.from] : 0;
		for (int i = 0; i < REGISTERS; i++)
			if ((next.flow == FLOW_CALL ? ~set->kept : next.written) >> i & 1)
				calls[i] = 0;
		if (next.copies)
			calls[next.to] = copied;
		if (next.flow == FLOW_CALL)
			calls[set->result] = address;
		if (next.flow == FLOW_BRANCH) {
			memcpy(tested, calls, sizeof(calls));
			ret->sites = (struct code_returns){ { address }, 1 };
		}
	}
	for (int i = 0; calls[set->result] && i < REGISTERS; i++) {
		ret->saved_at = saved_at(set, i);
		if (tested[i] == calls[set->result])
			return true;
	}
	return false;
}

int code_find_results(const struct elf_file *file, uint64_t address, struct code_results *ret)
{
	const struct instruction_set *set = instructions_of(file);
	uint64_t start, end;

	if (elf_file_unwound_range(file, address, &start, &end) && find_last_test(file, address, end, ret))
		return 0;
	*ret = (struct code_results){ .saved_at = saved_at(set, set->result) };
	return code_find_returns(file, address, &ret->sites);
}

/* ---- Fields ---- */

struct content {
	enum {
		HOLDS_UNKNOWN,
		HOLDS_NUMBER, /* path.offsets[0] */
		HOLDS_PATH,
	} kind;
	struct code_path path;
};

static struct content content_of(const struct content registers[static REGISTERS], int number)
{
	return number == NO_REGISTER ? (struct content){ HOLDS_NUMBER } : registers[number];
}

static struct content result_of(const struct content registers[static REGISTERS],
				const struct instruction *instruction)
{
	struct content from = content_of(registers, instruction->from),
		       also = content_of(registers, instruction->also);
	struct content result = from.kind == HOLDS_NUMBER ? also : from;
	const struct content *number = from.kind == HOLDS_NUMBER ? &from : &also;
	uint64_t offset = (uint64_t)instruction->amount + number->path.offsets[0] +
			  result.path.offsets[result.path.loads];

	if (instruction->effect == EFFECT_OTHER || number->kind != HOLDS_NUMBER || offset >= FIELD_OFFSET_MAX)
		return (struct content){ HOLDS_UNKNOWN };
	result.path.offsets[result.path.loads] = offset;
	if (instruction->effect == EFFECT_LOAD &&
	    (result.kind != HOLDS_PATH || result.path.loads++ == CODE_LOADS_MAX))
		return (struct content){ HOLDS_UNKNOWN };
	return result;
}

static struct content find_value(const struct elf_file *file, uint64_t address, uint64_t end,
				 enum code_value which)
{
	const struct instruction_set *set = instructions_of(file);
	struct content registers[REGISTERS] = { 0 };
	struct instruction instruction;

	registers[set->first_argument].kind = HOLDS_PATH;
	for (int i = 0; i < OPENING_INSTRUCTIONS_MAX && read_instruction(file, address, end, &instruction);
	     i++) {
		struct content result = result_of(registers, &instruction);
		enum instruction_flow flow = instruction.flow;

		if (which == CODE_RETURNED && flow == FLOW_RETURN)
			return registers[set->result];
		if (which == CODE_PASSED && (flow == FLOW_CALL || flow == FLOW_JUMP))
			return registers[set->first_argument];
		if (which == CODE_FIRST_READ && instruction.effect == EFFECT_LOAD &&
		    result.kind == HOLDS_PATH)
			return result;
		if (which == CODE_READ_AFTER_CALL && flow == FLOW_CALL) {
			which = CODE_FIRST_READ;
			instruction.written = ~set->kept;
			instruction.to = NO_REGISTER;
		} else if (flow != FLOW_NEXT && flow != FLOW_BRANCH) {
			break;
		}
		for (int number = 0; number < REGISTERS; number++)
			if (instruction.written >> number & 1)
				registers[number] =
					number == instruction.to ? result : (struct content){ HOLDS_UNKNOWN };
		address += instruction.size;
	}
	return (struct content){ HOLDS_UNKNOWN };
}

int code_find_path(const struct elf_file *file, uint64_t address, enum code_value which, size_t loads,
		   struct code_path *ret)
{
	struct content value;
	uint64_t start, end;

	if (!elf_file_unwound_range(file, address, &start, &end))
		return -ENOENT;
	value = find_value(file, address, end, which);
	if (value.kind != HOLDS_PATH || value.path.loads != loads)
		return -ENOENT;
	*ret = value.path;
	return 0;
}
