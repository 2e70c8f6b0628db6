/*
 * What the start of the function behind one of nginx's variables does, on x86-64 and arm64. These look for a
 * few forms of instruction, and on x86-64 at every byte, so an answer needs a second source that agrees.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NGINX_GETTER_BYTES 160

struct nginx_getter {
	unsigned machine; /* EM_X86_64 or EM_AARCH64 */
	size_t size;
	uint8_t code[NGINX_GETTER_BYTES];
};

/* Whether it loads a word, or the low half of one, from this offset of some pointer. */
bool nginx_getter_loads(const struct nginx_getter *getter, uint32_t offset);

/* The first constant that it adds to a pointer to reach deep into a structure; or 0. */
uint32_t nginx_getter_addend(const struct nginx_getter *getter);

/* The offset of its first load from deep in a structure, if it goes on to take bits 4 to 6 of that; or 0. */
uint32_t nginx_getter_bits_4_to_6(const struct nginx_getter *getter);
