#include "probes/sql/recent.h"

#include <string.h>
#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "probes/sql/shape.h"

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/* Next to these, digits are no part of a name, a version or another kind of number. */
static bool bounds_a_number(char c)
{
	return c == ' ' || c == '=' || c == '(' || c == ')' || c == ',' || c == '<' || c == '>' || c == ';' ||
	       c == '\n' || c == '\'';
}

/*
 * Copies a text with 1 for each plain number, or 0 if it starts so: a lexer may take that for the start of
 * 0x1f. Returns its length; `found` says if there was one.
 */
static size_t blank_numbers(char *out, const char *text, size_t length, bool *found)
{
	const char *end = text + length, *copied = text;
	char *at = out;

	*found = false;
	for (const char *p = text + 1; p < end; p++) {
		const char *start = p;

		if (!is_digit(*p))
			continue;
		while (p < end && is_digit(*p))
			p++;
		if (!bounds_a_number(start[-1]) || (p < end && !bounds_a_number(*p)))
			continue;
		at = mempcpy(at, copied, start - copied);
		*at++ = *start == '0' ? '0' : '1';
		copied = p;
		*found = true;
	}
	return (char *)mempcpy(at, copied, end - copied) - out;
}

/* As when one is in a quoted name. Where a shape is cut may depend on them too. */
static bool numbers_matter(const struct sql_shape *shape, char *scratch)
{
	bool found;

	blank_numbers(scratch, shape->text, shape->length, &found);
	return found || strstr(shape->text, SQL_CUT_MARK);
}

const struct sql_recent_shape *sql_recall_or_normalise(struct sql_recent *recent,
						       const struct sql_dialect *dialect,
						       struct sql_shape *shape, const char *text,
						       size_t length)
{
	struct sql_recent_shape *place;
	char blanked[SQL_RECENT_TEXT_MAX];
	XXH128_hash_t key;
	bool has_numbers;

	if (!length || length > sizeof(blanked)) {
		sql_normalise(dialect, shape, text, length, false);
		return NULL;
	}
	/* So that no client can choose a text to be taken for another's. */
	if (!recent->seed && getrandom(&recent->seed, sizeof(recent->seed), GRND_NONBLOCK) < 0)
		recent->seed = 0;
	key = XXH3_128bits_withSeed(blanked, blank_numbers(blanked, text, length, &has_numbers),
				    recent->seed ^ (uintptr_t)dialect);
	place = &recent->places[key.low64 % SQL_RECENT_PLACES];
	if (place->key[0] == key.low64 && place->key[1] == key.high64 &&
	    (!place->numbers || place->numbers == XXH3_64bits_withSeed(text, length, recent->seed)))
		return place;

	sql_normalise(dialect, shape, text, length, false);
	if (shape->length >= sizeof(place->text))
		return NULL;
	place->key[0] = key.low64;
	place->key[1] = key.high64;
	place->numbers = has_numbers && numbers_matter(shape, blanked)
				 ? XXH3_64bits_withSeed(text, length, recent->seed)
				 : 0;
	place->digest = shape->digest;
	place->operation = shape->operation;
	place->length = shape->length;
	memcpy(place->text, shape->text, shape->length + 1);
	return place;
}
