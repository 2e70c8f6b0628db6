#include "probes/sets/nginx/segment.h"

#include <ctype.h>
#include <string.h>

#define UUID_SIZE 36
#define HEX_HASH_MIN 8 /* with a digit in it */
#define HASH_MIN 16
#define TOKEN_MIN 20

struct tally {
	size_t digits, hex, upper, lower, joiners;
};

static struct tally tally(const char *text, size_t size)
{
	struct tally t = { 0 };

	for (size_t i = 0; i < size; i++) {
		unsigned char c = text[i];

		t.digits += isdigit(c) != 0;
		t.hex += isxdigit(c) != 0;
		t.upper += isupper(c) != 0;
		t.lower += islower(c) != 0;
		t.joiners += c == '-' || c == '_' || c == '=' || c == '.';
	}
	return t;
}

static bool starts_with_uuid(const char *text, size_t size)
{
	if (size < UUID_SIZE || (size > UUID_SIZE && isalnum((unsigned char)text[UUID_SIZE])))
		return false;
	for (size_t i = 0; i < UUID_SIZE; i++)
		if (i == 8 || i == 13 || i == 18 || i == 23 ? text[i] != '-'
							    : !isxdigit((unsigned char)text[i]))
			return false;
	return true;
}

/* For a run of letters and digits. NULL if it stays as it is. */
static const char *placeholder(const char *word, size_t size)
{
	struct tally t = tally(word, size);

	if (t.digits == size)
		return "{number}";
	if (t.hex == size && size >= (t.digits ? HEX_HASH_MIN : HASH_MIN))
		return "{hash}";
	return size >= HASH_MIN && t.digits >= 2 ? "{hash}" : NULL;
}

/* Base64, whose dashes would split it into short words. A title has far fewer capitals. */
static bool is_token(const char *text, size_t size)
{
	struct tally t = tally(text, size);

	return size >= TOKEN_MIN && t.digits + t.upper + t.lower + t.joiners == size && t.upper * 5 >= size &&
	       t.lower * 5 >= size;
}

/* The size of the next word, escape or other byte, and what takes its place if anything does. */
static size_t next_piece(const char *text, size_t size, const char **replacement)
{
	size_t length = 0;

	*replacement = starts_with_uuid(text, size) ? "{uuid}" : NULL;
	if (*replacement)
		return UUID_SIZE;
	if (*text == '%')
		return size < 3 ? size : 3;
	while (length < size && isalnum((unsigned char)text[length]))
		length++;
	if (length == 0)
		return 1;
	*replacement = placeholder(text, length);
	return length;
}

static bool is_only(char *pattern, const char *text)
{
	stpcpy(pattern, text);
	return true;
}

bool nginx_segment_pattern(const char *segment, size_t size, char pattern[static NGINX_SEGMENT_MAX + 1])
{
	const char *parameters = memchr(segment, ';', size); /* such as ;jsessionid= */
	size_t used = 0;

	size = parameters ? (size_t)(parameters - segment) : size;
	if (memchr(segment, '@', size) || memmem(segment, size, "%40", 3))
		return is_only(pattern, NGINX_ANY_SEGMENT);
	if (size >= TOKEN_MIN && is_token(segment, size) && !starts_with_uuid(segment, size))
		return is_only(pattern, "{hash}");
	for (size_t at = 0; at < size;) {
		const char *replacement;
		size_t taken = next_piece(segment + at, size - at, &replacement);
		size_t given = replacement ? strlen(replacement) : taken;

		if (replacement && taken == size)
			return is_only(pattern, replacement);
		if (used + given > NGINX_SEGMENT_MAX)
			return is_only(pattern, NGINX_ANY_SEGMENT);
		memcpy(pattern + used, replacement ?: segment + at, given);
		used += given;
		at += taken;
	}
	pattern[used] = '\0';
	return used == 0 || strcmp(pattern, NGINX_ANY_SEGMENT) == 0;
}
