#include "probes/sets/nginx/getter.h"

#include <elf.h>
#include <string.h>

#include "base/macros.h"

#define DEEP_MIN 256
#define DEEP_MAX 4096
#define MASK_DISTANCE_MAX 24 /* bytes from a load to the instruction that takes bits from it */
#define BITS_4_TO_6 0x70

/* What the bytes at some place would do, if an instruction began there. */
struct operation {
	enum {
		OTHER,
		LOAD,	     /* of 32 or 64 bits, from `number` */
		LOAD_PAIR,   /* of two words */
		LOAD_NARROW, /* of 8 or 16 bits */
		ADD,	     /* of `number` to a pointer */
	} kind;
	uint32_t number;
	bool takes_bits; /* 4 to 6 */
};

static uint32_t word_at(const uint8_t *p)
{
	uint32_t word;

	memcpy(&word, p, sizeof(word));
	return word;
}

/* The displacement of an operand that is a register plus a constant, or 0. `p` is at its ModRM byte. */
static uint32_t displacement(const uint8_t *p)
{
	unsigned mode = p[0] >> 6;
	const uint8_t *constant = p + 1 + ((p[0] & 7) == 4);

	return mode == 2 ? word_at(constant) : mode == 1 && *constant < 0x80 ? *constant : 0;
}

static struct operation decode_x86(const uint8_t *p)
{
	bool wide = (p[0] & 0xf8) == 0x48;

	if (p[0] == 0x8b || p[0] == 0x23) /* mov; or and, with which clang fills a bit field */
		return (struct operation){ LOAD, displacement(p + 1) };
	if (p[0] == 0x8a)
		return (struct operation){ LOAD_NARROW, displacement(p + 1) };
	if (p[0] == 0x0f && (p[1] == 0xb6 || p[1] == 0xb7)) /* movzbl, movzwl */
		return (struct operation){ LOAD_NARROW, displacement(p + 2) };
	if (wide && p[1] == 0x8d) /* lea */
		return (struct operation){ ADD, displacement(p + 2) };
	if (wide && p[1] == 0x81 && (p[2] & 0xf8) == 0xc0)
		return (struct operation){ ADD, word_at(p + 3) };
	if (wide && p[1] == 0x05)
		return (struct operation){ ADD, word_at(p + 2) };

	/* A test or an and with the mask; or a shift right by 4, which an and with 7 follows. */
	bool masks = ((p[0] == 0xa8 || p[0] == 0x24) && p[1] == BITS_4_TO_6) ||
		     (p[0] == 0xf6 && (p[1] & 0xf8) == 0xc0 && p[2] == BITS_4_TO_6);
	bool shifts = (p[0] & 0xfe) == 0xc0 && (p[1] & 0xf8) == 0xe8 && p[2] == 4 && memchr(p + 3, 7, 5);
	return (struct operation){ .takes_bits = masks || shifts };
}

static struct operation decode_arm64(const uint8_t *p)
{
	uint32_t word = word_at(p), size = word >> 30, immediate = word >> 10 & 0xfff;

	if ((word & 0x3fc00000) == 0x39400000) /* ldr, ldrh, ldrb */
		return (struct operation){ size >= 2 ? LOAD : LOAD_NARROW, immediate << size };
	if ((word & 0xffe00000) == 0xa9400000) /* ldp */
		return (struct operation){ LOAD_PAIR, (word >> 15 & 0x3f) * 8 };
	if ((word & 0xffc00000) == 0x91000000)
		return (struct operation){ ADD, immediate };

	/* tst #0x70, or ubfx #4, #3 */
	return (struct operation){ .takes_bits = (word & 0xfffffc1f) == 0x721c081f ||
						 (word & 0x7fbffc00) == 0x53041800 };
}

static struct operation decode(const struct nginx_getter *getter, size_t at)
{
	uint8_t window[8] = { 0 };

	memcpy(window, getter->code + at, MIN(sizeof(window), getter->size - at));
	if (getter->machine == EM_X86_64)
		return decode_x86(window);
	return at % 4 == 0 ? decode_arm64(window) : (struct operation){ OTHER };
}

static bool is_deep(uint32_t offset)
{
	return offset >= DEEP_MIN && offset < DEEP_MAX && offset % 8 == 0;
}

bool nginx_getter_loads(const struct nginx_getter *getter, uint32_t offset)
{
	for (size_t at = 0; at < getter->size; at++) {
		struct operation found = decode(getter, at);

		if ((found.kind == LOAD || found.kind == LOAD_PAIR) && found.number == offset)
			return true;
		if (found.kind == LOAD_PAIR && found.number + 8 == offset)
			return true;
	}
	return false;
}

uint32_t nginx_getter_addend(const struct nginx_getter *getter)
{
	for (size_t at = 0; at < getter->size; at++) {
		struct operation found = decode(getter, at);

		if (found.kind == ADD && is_deep(found.number))
			return found.number;
	}
	return 0;
}

uint32_t nginx_getter_bits_4_to_6(const struct nginx_getter *getter)
{
	size_t end = getter->size;
	uint32_t offset = 0;

	for (size_t at = 0; at < end; at++) {
		struct operation found = decode(getter, at);

		if (offset && found.takes_bits)
			return offset;
		if (!offset && (found.kind == LOAD || found.kind == LOAD_NARROW) && is_deep(found.number)) {
			offset = found.number;
			end = MIN(end, at + MASK_DISTANCE_MAX);
		}
	}
	return 0;
}
