#include "probes/sql/rare.h"

#include "base/macros.h"

static void add(struct sql_rare_readings *rare, unsigned reading)
{
	for (size_t i = 0; i < rare->count; i++)
		if (rare->readings[i] == reading)
			return;
	if (rare->count < SQL_RARE_READINGS_MAX)
		rare->readings[rare->count++] = reading;
}

void sql_rare_add(struct sql_rare_readings *rare, unsigned reading, unsigned doubts)
{
	doubts &= ~(reading & READING_TWO_BYTES ? reading | READING_TWO_BYTES : reading);
	for (; doubts; doubts &= doubts - 1)
		add(rare, reading | READING_RARE | (doubts & -doubts));
}

static bool tells_nothing(struct sql_token token)
{
	return token.kind == TOKEN_LITERAL ||
	       (token.kind == TOKEN_SYMBOL &&
		(*token.start == ',' || *token.start == '(' || *token.start == ')'));
}

/* The start of the first token of `shown` that gives away a part of a literal of `other`. */
static const uint8_t *find_conflict(struct sql_lexer shown, struct sql_lexer other)
{
	struct sql_token mine = sql_lexer_next(&shown), theirs = other.dialect->next_rare_token(&other);

	while (mine.kind != TOKEN_END && theirs.kind != TOKEN_END) {
		if (theirs.kind != TOKEN_LITERAL || other.at <= mine.start)
			theirs = other.dialect->next_rare_token(&other);
		else if (tells_nothing(mine) || shown.at <= theirs.start)
			mine = sql_lexer_next(&shown);
		else
			return mine.start;
	}
	return shown.end;
}

static const uint8_t *first_quote(const uint8_t *p, const uint8_t *end)
{
	while (p < end && sql_byte_classes[*p] != SQL_QUOTE && *p != '`')
		p++;
	return p;
}

const uint8_t *sql_rare_check(struct sql_rare_readings *rare, unsigned doubts, const struct sql_lexer *whole,
			      const struct sql_lexer *shown)
{
	const uint8_t *safe_end = shown->end;
	size_t tokens = 0;

	for (size_t i = 0; i < rare->count; i++) {
		struct sql_lexer start = *whole, lexer;

		if (rare->count == SQL_RARE_READINGS_MAX || tokens > SQL_RARE_TOKENS_MAX)
			return first_quote(whole->start, safe_end);
		start.reading = rare->readings[i];
		for (lexer = start; lexer.dialect->next_rare_token(&lexer).kind != TOKEN_END;)
			tokens++;
		if (lexer.unsure_from)
			safe_end = MIN(safe_end, lexer.unsure_from);
		if (!lexer.trusted_end || lexer.unsure_from) {
			const uint8_t *conflict = find_conflict(*shown, start);

			safe_end = MIN(safe_end, conflict);
		}
		sql_rare_add(rare, lexer.reading, lexer.rare_doubts | doubts);
	}
	return safe_end;
}
