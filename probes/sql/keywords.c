#include "probes/sql/keywords.h"

#include <endian.h>
#include <string.h>
#include <strings.h>

#include "base/macros.h"

/* The first eight bytes of a word of two or more, with zeros past its end. Two loads that overlap cover it.
 */
static uint64_t load_head(const uint8_t *word, size_t length)
{
	uint32_t wide[2];
	uint16_t narrow[2];

	if (length < sizeof(wide[0])) {
		memcpy(&narrow[0], word, 2);
		memcpy(&narrow[1], word + length - 2, 2);
		return le16toh(narrow[0]) | (uint64_t)le16toh(narrow[1]) << 8 * (length - 2);
	}
	length = MIN(length, sizeof(wide));
	memcpy(&wide[0], word, 4);
	memcpy(&wide[1], word + length - 4, 4);
	return le32toh(wide[0]) | (uint64_t)le32toh(wide[1]) << 8 * (length - 4);
}

const struct sql_keyword *sql_keyword_find(const sql_keyword_list *list, const uint8_t *word, size_t length)
{
	const uint8_t to_upper = (uint8_t)~0x20;
	const struct sql_keyword *keyword;
	unsigned letter = (word[0] & to_upper) - 'A';
	uint64_t head;

	if (length < 2 || length >= sizeof(keyword->name) || letter > 'Z' - 'A' || !(*list)[letter])
		return NULL;

	/* Eight bytes in one comparison settle nearly every word. */
	head = htole64(load_head(word, length) & to_upper * UINT64_C(0x0101010101010101));

	for (keyword = (*list)[letter]; keyword->name[0]; keyword++) {
		if (memcmp(keyword->name, &head, sizeof(head)) != 0 || keyword->name[length])
			continue;
		if (length <= sizeof(head) || strncasecmp(keyword->name, (const char *)word, length) == 0)
			return keyword;
	}
	return NULL;
}
