/* Each value is a byte for its type, and then a number of variable length: itself, or its size or count. */
#include "exporters/record_pack.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"

#define GAP " ... "
#define EARLIER_TEXT 0x7f /* a type; its number is the offset of that text */
#define REPEATED_BYTES_MIN 4
#define DEPTH_MAX 8

static void put_head(struct buffer *out, unsigned type, uint64_t number)
{
	char bytes[11] = { (char)type }, *end = bytes + 1;

	for (; number >= 0x80; number >>= 7)
		*end++ = (char)(number | 0x80);
	*end++ = (char)number;
	buffer_append(out, bytes, end - bytes);
}

static void pack_text(struct packer *packer, const char *text, size_t size)
{
	size_t half = (packer->text_bytes - strlen(GAP)) / 2, head = size, tail = size;

	for (struct packed_text *old = packer->texts; old < packer->texts + packer->text_count; old++) {
		if (old->size == size && memcmp(old->text, text, size) == 0) {
			put_head(packer->out, EARLIER_TEXT, old->offset);
			return;
		}
	}
	if (size >= REPEATED_BYTES_MIN && packer->text_count < PACKER_TEXTS_MAX)
		packer->texts[packer->text_count++] = (struct packed_text){ text, size, packer->out->size };
	if (size > packer->text_bytes) {
		head = utf8_prefix(text, size, half);
		for (tail = size - half; tail < size - half + 3 && (text[tail] & 0xc0) == 0x80;)
			tail++;
	}
	put_head(packer->out, VALUE_TEXT, head == size ? size : head + strlen(GAP) + size - tail);
	buffer_append(packer->out, text, head);
	if (head < size) {
		buffer_puts(packer->out, GAP);
		buffer_append(packer->out, text + tail, size - tail);
	}
	buffer_putc(packer->out, '\0');
}

static void pack_value(struct packer *packer, const struct field *field, const struct value *value)
{
	switch (value->type) {
	case VALUE_NULL:
		buffer_putc(packer->out, VALUE_NULL);
		break;
	case VALUE_TEXT:
		pack_text(packer, value->text, value->size);
		break;
	case VALUE_OBJECT:
		put_head(packer->out, VALUE_OBJECT, 0);
		record_pack(packer, field->members, value->items);
		break;
	case VALUE_LINES:
		put_head(packer->out, VALUE_LINES, value->size);
		for (size_t i = 0; i < value->size; i++)
			pack_text(packer, value->lines[i], strlen(value->lines[i]));
		break;
	case VALUE_LIST:
		put_head(packer->out, VALUE_LIST, value->size);
		for (size_t i = 0; i < value->size; i++)
			pack_value(packer, field, &value->items[i]);
		break;
	case VALUE_INT:
	case VALUE_UINT:
	case VALUE_BOOL:
	case VALUE_DURATION:
		put_head(packer->out, value->type, value->number);
		break;
	}
}

void record_pack(struct packer *packer, const struct field *fields, const struct value *values)
{
	for (; !ends_fields(fields); fields++, values++)
		pack_value(packer, fields, values);
}

static bool take_head(struct unpacker *unpacker, unsigned *type, uint64_t *number)
{
	*number = 0;
	if (unpacker->offset >= unpacker->size)
		return false;
	*type = (uint8_t)unpacker->data[unpacker->offset++];
	for (int shift = 0; *type != VALUE_NULL; shift += 7) {
		uint8_t byte;

		if (shift > 63 || unpacker->offset == unpacker->size)
			return false;
		byte = unpacker->data[unpacker->offset++];
		*number |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			break;
	}
	return true;
}

static bool take_text(struct unpacker *unpacker, uint64_t size, struct value *value)
{
	if (size >= unpacker->size - unpacker->offset || unpacker->data[unpacker->offset + size])
		return false;
	*value = BYTES_VALUE(unpacker->data + unpacker->offset, size);
	unpacker->offset += size + 1;
	return true;
}

static bool take_earlier_text(struct unpacker earlier, uint64_t offset, struct value *value)
{
	uint64_t size;
	unsigned type;

	earlier.offset = offset;
	return take_head(&earlier, &type, &size) && type == VALUE_TEXT && take_text(&earlier, size, value);
}

static struct value *take_room(struct unpacker *unpacker, uint64_t count)
{
	if (count > unpacker->room_count)
		return NULL;
	unpacker->room += count;
	unpacker->room_count -= count;
	return unpacker->room - count;
}

static const struct value *take_members(struct unpacker *unpacker, const struct field *fields, int depth);
static bool take_value(struct unpacker *unpacker, const struct field *field, struct value *value, int depth);

/* Lines are pointers, and are kept in room that was meant for values. */
static bool take_items(struct unpacker *unpacker, const struct field *field, struct value *list, int depth)
{
	struct value *items = take_room(unpacker, list->size), item;

	list->items = items;
	for (size_t i = 0; items && i < list->size; i++) {
		if (!take_value(unpacker, field, &item, depth) ||
		    (list->type == VALUE_LINES && item.type != VALUE_TEXT))
			return false;
		if (list->type == VALUE_LINES)
			memcpy((char *)items + i * sizeof(item.text), &item.text, sizeof(item.text));
		else
			items[i] = item;
	}
	return items;
}

static bool take_value(struct unpacker *unpacker, const struct field *field, struct value *value, int depth)
{
	uint64_t number;
	unsigned type;

	if (depth > DEPTH_MAX || !take_head(unpacker, &type, &number))
		return false;
	switch (type) {
	case EARLIER_TEXT:
		return take_earlier_text(*unpacker, number, value);
	case VALUE_TEXT:
		return take_text(unpacker, number, value);
	case VALUE_OBJECT:
		*value = OBJECT_VALUE(field->members ? take_members(unpacker, field->members, depth + 1)
						     : NULL);
		return value->items;
	case VALUE_LINES:
	case VALUE_LIST:
		*value = (struct value){ .type = type, .size = number };
		return take_items(unpacker, field, value, depth + 1);
	default:
		*value = (struct value){ .type = type, .number = number };
		return type <= VALUE_DURATION;
	}
}

static const struct value *take_members(struct unpacker *unpacker, const struct field *fields, int depth)
{
	struct value *values;
	size_t count = 0;

	while (!ends_fields(&fields[count]))
		count++;
	values = take_room(unpacker, count);
	for (size_t i = 0; values && i < count; i++)
		if (!take_value(unpacker, &fields[i], &values[i], depth))
			return NULL;
	return values;
}

const struct value *record_unpack(struct unpacker *unpacker, const struct field *fields)
{
	return take_members(unpacker, fields, 0);
}

uint64_t record_fields_hash(const struct field *fields, uint64_t seed)
{
	for (; fields && !ends_fields(fields); fields++) {
		const char *name = fields->name ?: fields->heading;

		seed = record_fields_hash(fields->members, XXH3_64bits_withSeed(name, strlen(name), seed));
	}
	return seed + 1;
}
