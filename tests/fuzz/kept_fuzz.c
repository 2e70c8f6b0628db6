/* Any bytes are refused as packed values, or else pack again into some that print the same. */
#include <stdlib.h>

#include "base/cleanup.h"
#include "config/moment.h"
#include "exporters/record_pack.h"

static const struct field members[] = { { "c" }, { 0 } };
static const struct field fields[] = { { "a" }, { "b", .members = members }, { 0 } };

static bool print_and_pack(const char *data, size_t size, struct buffer *json, struct buffer *packed)
{
	_cleanup_free_ struct value *room = calloc(size + 1, sizeof(*room));
	const struct value *values = record_unpack(&(struct unpacker){ data, size, 0, room, size }, fields);

	if (values) {
		record_put_json(json, fields, values);
		record_pack(&(struct packer){ packed, SIZE_MAX }, fields, values);
	}
	return values;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	_cleanup_buffer_ struct buffer first = { 0 }, second = { 0 }, packed = { 0 }, again = { 0 };
	_cleanup_free_ char *text = strndup((const char *)data, size);
	uint64_t ns;

	/* The time that goes with a request for them. */
	moment_parse(text, UINT64_C(1) << 60, size % 2 << 59, &ns);
	if (print_and_pack((const char *)data, size, &first, &packed) &&
	    (!print_and_pack(packed.data, packed.size, &second, &again) ||
	     strcmp(buffer_string(&first), buffer_string(&second)) != 0))
		abort();
	return 0;
}
