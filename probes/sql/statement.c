#include "probes/sql/statement.h"

#include "base/text.h"
#include "probes/sql/redact.h"

#define GAP " ... "
#define GAP_LENGTH (sizeof(GAP) - 1)

/* Appends up to `room` bytes from the start of `text`, in whole words unless that halves them, and a gap. */
static char *put_piece(char *out, const char *text, size_t room)
{
	const char *space = memrchr(text + room / 2, ' ', room - room / 2 + 1);
	size_t length = space ? (size_t)(space - text) : utf8_prefix(text, room + 1, room);

	memmove(out, text, length);
	return mempcpy(out + length, GAP, GAP_LENGTH);
}

/* Where the last `room` bytes before `end` start, in whole words unless that halves them. */
static const char *last_piece(const char *end, size_t room)
{
	const char *start = end - room, *space = memchr(start - 1, ' ', room / 2 + 1);

	while (start < end && (*start & 0xc0) == 0x80)
		start++;
	return space ? space + 1 : start;
}

static long count_bytes(const char *p, const char *end, char byte)
{
	long count = 0;

	for (; (p = memchr(p, byte, end - p)); p++)
		count++;
	return count;
}

/* The first FROM that is in no parentheses, or NULL. */
static const char *find_from(const char *text, const char *end)
{
	long depth = 0;

	/* Only keywords have capitals, so there are few to look at. */
	for (const char *p = text + 1; (p = memchr(p, 'F', end - p)) && end - p > 4; p++) {
		if (memcmp(p - 1, " FROM ", strlen(" FROM ")) != 0)
			continue;
		depth += count_bytes(text, p, '(') - count_bytes(text, p, ')');
		/* In a text that was abridged before, the gap may hold the closing parentheses. */
		if (depth == 0 ||
		    (p - text >= (long)GAP_LENGTH && memcmp(p - GAP_LENGTH, GAP, GAP_LENGTH) == 0))
			return p;
		text = p;
	}
	return NULL;
}

size_t sql_abridge(char *out, const char *text, size_t length, size_t limit)
{
	const char *end = text + length, *from, *tail;
	size_t piece = limit / 4;
	char *at;

	if (limit < 2 * GAP_LENGTH) {
		memset(out, '.', MIN(limit, 3));
		return MIN(limit, 3);
	}
	from = piece > 4 * GAP_LENGTH ? find_from(text, end) : NULL;
	if (from && from < text + piece + GAP_LENGTH) {
		at = put_piece(out, text, from - text + piece);
	} else {
		at = put_piece(out, text, piece);
		if (from && from < end - (limit - (at - out)))
			at = put_piece(at, from, piece);
	}
	tail = last_piece(end, limit - (at - out));
	memmove(at, tail, end - tail);
	return at - out + (end - tail);
}

const struct sql_statement *sql_read_statement(struct sql_reader *reader, const char *text, size_t length,
					       bool truncated)
{
	struct sql_statement *statement = &reader->statement;
	struct sql_shape *shape = &reader->shape;
	const struct sql_recent_shape *recent = NULL;

	if (reader->raw || truncated)
		sql_normalise(reader->dialect, shape, text, length, truncated);
	else
		recent = sql_recall_or_normalise(&reader->recent, reader->dialect, shape, text, length);
	*statement = (struct sql_statement){
		.digest = recent ? recent->digest : shape->digest,
		.operation = recent ? recent->operation : shape->operation,
		.truncated = truncated,
	};
	statement->has_password = reader->raw && sql_redact(reader->dialect, shape, text, length, truncated);
	if (!reader->raw || statement->has_password) {
		text = recent ? recent->text : shape->text;
		length = recent ? recent->length : shape->length;
	}
	if (length > reader->max_shown) {
		length = sql_abridge(shape->text, text, length, reader->max_shown);
		text = shape->text;
	}
	statement->text = text;
	statement->length = length;
	return statement;
}

const char *sql_statement_shape(struct sql_reader *reader, const struct sql_statement *statement,
				size_t *ret_length)
{
	if (!reader->raw) {
		*ret_length = statement->length;
		return statement->text;
	}
	sql_normalise(reader->dialect, &reader->second_shape, statement->text, statement->length,
		      statement->truncated);
	*ret_length = reader->second_shape.length;
	return reader->second_shape.text;
}
