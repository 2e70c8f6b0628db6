/*
 * No literal may get through, yet in 'C:\', 'secret' the end of the first string depends on the session's
 * settings. So a text that is in doubt is read in each way that could apply. A wrong reading nearly always
 * runs into something that is not SQL and drops out; where several remain, only what they agree on is shown.
 * Last, the shape is cut where a rare reading finds a literal in it.
 */
#include "probes/sql/normalise.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/macros.h"
#include "probes/sql/rare.h"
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

/* Writes the shape of the text before `end` alone. */
static size_t write_start(struct sql_lexer lexer, const uint8_t *end, char out[static SQL_SHAPE_SIZE],
			  enum sql_operation *operation)
{
	lexer.end = end;
	lexer.truncated = true;
	return sql_write_shape(&lexer, out, operation);
}

/* `first` is a lexer at the start of the text, in the default reading. */
static void read_every_way(struct sql_shape *shape, struct sql_lexer first)
{
	const unsigned *others = first.dialect->other_readings;
	unsigned doubts = first.dialect->doubts((const char *)first.start, first.end - first.start);
	const uint8_t *trusted_end = first.end, *safe_end = first.end;
	bool found = false, disagreed = false;
	struct sql_lexer shown = first;
	enum sql_operation operation;
	struct sql_rare_readings rare;
	unsigned reading = 0;

	rare.count = 0;
	do {
		struct sql_lexer lexer = first;
		size_t written;

		lexer.reading = reading;
		written = sql_write_shape(&lexer, found ? shape->scratch : shape->text, &operation);
		if (lexer.trusted_end) {
			trusted_end = MIN(trusted_end, lexer.trusted_end);
		} else if (found) {
			disagreed |= keep_agreed(shape, written);
		} else {
			shape->length = written;
			shape->operation = operation;
			shown.reading = reading;
			found = true;
		}
		if (lexer.unsure_from) {
			safe_end = MIN(safe_end, lexer.unsure_from);
			/* Whatever came of the rest, this reading may be right up to there. */
			lexer.rare_doubts |= READING_RARE;
		}
		if (lexer.rare_doubts | doubts / READING_END)
			sql_rare_add(&rare, reading, lexer.rare_doubts | doubts / READING_END);
	} while ((reading = next_reading(&others, doubts)));

	shown.end = found ? safe_end : MIN(safe_end, trusted_end);
	shown.truncated |= !found || shown.end < first.end;
	safe_end = rare.count ? sql_rare_check(&rare, doubts / READING_END, &first, &shown) : shown.end;
	if (disagreed) {
		if (safe_end < first.end)
			keep_agreed(shape, write_start(shown, safe_end, shape->scratch, &operation));
		shape->length = stpcpy(shape->text + shape->length, SQL_CUT_MARK) - shape->text;
	} else if (!found || safe_end < first.end) {
		shape->length =
			write_start(shown, safe_end, shape->text, found ? &operation : &shape->operation);
	}
}

void sql_normalise(const struct sql_dialect *dialect, struct sql_shape *shape, const char *text,
		   size_t length, bool truncated)
{
	read_every_way(shape, sql_lexer_start(dialect, text, MIN(length, SQL_TEXT_MAX),
					      truncated || length > SQL_TEXT_MAX, 0));
	shape->text[shape->length] = '\0';
	shape->digest = XXH3_64bits(shape->text, shape->length);
}

void sql_digest_format(uint64_t digest, char out[static SQL_DIGEST_SIZE])
{
	for (int i = SQL_DIGEST_SIZE - 2; i >= 0; i--, digest >>= 4)
		out[i] = "0123456789abcdef"[digest & 0xf];
	out[SQL_DIGEST_SIZE - 1] = '\0';
}
