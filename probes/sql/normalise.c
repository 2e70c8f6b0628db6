/*
 * No literal may get through, yet in 'C:\', 'secret' the end of the first string depends on the session's
 * settings. So a text that is in doubt is read in each way that could apply. A wrong reading nearly always
 * runs into something that is not SQL and drops out; where several remain, only what they agree on is shown.
 */
#include "probes/sql/normalise.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "probes/sql/shape.h"

/* Shortens the shape to the whole words that it shares with the one in `scratch`. True if they differ. */
static bool keep_agreed(struct sql_shape *shape, size_t other_length)
{
	size_t same = 0;

	while (same < shape->length && same < other_length && shape->text[same] == shape->scratch[same])
		same++;
	if (same == shape->length && same == other_length)
		return false;
	if (same < shape->length)
		while (same > 0 && shape->text[same] != ' ')
			same--;
	shape->length = same;
	return true;
}

/* Returns the next of the readings at `*cursor` that only has flags which are in doubt, or 0. */
static unsigned next_reading(const unsigned **cursor, unsigned doubts)
{
	while (doubts && **cursor) {
		unsigned reading = *(*cursor)++;

		if (!(reading & ~doubts))
			return reading;
	}
	return 0;
}

/* Returns false if the text is valid in no reading, with the length that all of them trust in *trusted. */
static bool read_every_way(const struct sql_dialect *dialect, struct sql_shape *shape, const char *text,
			   size_t length, bool truncated, size_t *trusted)
{
	const unsigned *others = dialect->other_readings;
	unsigned doubts = dialect->doubts(text, length), reading = 0;
	bool found = false, disagreed = false;

	*trusted = length;
	do {
		struct sql_lexer lexer = sql_lexer_start(dialect, text, length, truncated, reading);
		enum sql_operation operation;
		size_t written = sql_write_shape(&lexer, found ? shape->scratch : shape->text, &operation);

		if (lexer.trusted_end) {
			if ((size_t)(lexer.trusted_end - lexer.start) < *trusted)
				*trusted = lexer.trusted_end - lexer.start;
		} else if (found) {
			disagreed |= keep_agreed(shape, written);
		} else {
			shape->length = written;
			shape->operation = operation;
			found = true;
		}
	} while ((reading = next_reading(&others, doubts)));
	if (disagreed)
		shape->length = stpcpy(shape->text + shape->length, SQL_CUT_MARK) - shape->text;
	return found;
}

void sql_normalise(const struct sql_dialect *dialect, struct sql_shape *shape, const char *text,
		   size_t length, bool truncated)
{
	size_t trusted;

	if (length > SQL_TEXT_MAX) {
		length = SQL_TEXT_MAX;
		truncated = true;
	}
	if (!read_every_way(dialect, shape, text, length, truncated, &trusted)) {
		struct sql_lexer lexer = sql_lexer_start(dialect, text, trusted, true, 0);

		shape->length = sql_write_shape(&lexer, shape->text, &shape->operation);
	}
	shape->text[shape->length] = '\0';
	shape->digest = XXH3_64bits(shape->text, shape->length);
}

void sql_digest_format(uint64_t digest, char out[static SQL_DIGEST_SIZE])
{
	for (int i = SQL_DIGEST_SIZE - 2; i >= 0; i--, digest >>= 4)
		out[i] = "0123456789abcdef"[digest & 0xf];
	out[SQL_DIGEST_SIZE - 1] = '\0';
}
