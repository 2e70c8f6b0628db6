/* A record's values as a few bytes, to keep or to send to a command. */
#pragma once

#include "exporters/record.h"

#define PACKER_TEXTS_MAX 32

/* Starts zeroed, but for the first two. */
struct packer {
	struct buffer *out; /* offsets count from its start */
	size_t text_bytes;  /* a longer text has " ... " in place of its middle */
	size_t text_count;  /* a text that comes again is packed as a reference */
	struct packed_text {
		const char *text;
		size_t size, offset;
	} texts[PACKER_TEXTS_MAX];
};

void record_pack(struct packer *packer, const struct field *fields, const struct value *values);

struct unpacker {
	const char *data;
	size_t size, offset;
	struct value *room; /* as many as `size`; the values are taken from its front */
	size_t room_count;
};

/* NULL if the bytes are not such values. Texts point into the bytes, and are terminated. */
const struct value *record_unpack(struct unpacker *unpacker, const struct field *fields);

/* Differs between tables whose packed values cannot stand for each other. */
uint64_t record_fields_hash(const struct field *fields, uint64_t seed);
