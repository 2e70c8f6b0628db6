/*
 * This list is frozen. It is not the server's list and need not be: a word that is missing is merely printed
 * in lower case, while adding or removing one changes the digest of every statement that holds it.
 */
#include "probes/sql/keywords.h"

#include <endian.h>
#include <string.h>
#include <strings.h>

#include "probes/sql/operation.h"

/* Reserved, a reserved value, not reserved, a function. */
#define R(word, ...)                                                                                         \
	{                                                                                                    \
#word, .flags = KEYWORD_RESERVED, __VA_ARGS__                                                \
	}
#define V(word, ...)                                                                                         \
	{                                                                                                    \
#word, .flags = KEYWORD_RESERVED | KEYWORD_OPERAND, __VA_ARGS__                              \
	}
#define N(word, ...)                                                                                         \
	{                                                                                                    \
#word, .flags = 0, __VA_ARGS__                                                               \
	}
#define F(word, ...)                                                                                         \
	{                                                                                                    \
#word, .flags = KEYWORD_FUNCTION, __VA_ARGS__                                                \
	}
#define OP(name) .operation = SQL_OP_##name
#define ROLE(name) .role = ROLE_##name
#define LETTER(letter, ...)                                                                                  \
	[(letter) - 'A'] = (const struct sql_keyword[])                                                      \
	{                                                                                                    \
		__VA_ARGS__,                                                                                 \
		{                                                                                            \
			.name = ""                                                                           \
		}                                                                                            \
	}

/* clang-format off */
static const struct sql_keyword *const by_letter['Z' - 'A' + 1] = {
	LETTER('A', F(ABS), R(ADD), R(ALL), R(ALTER, OP(ALTER)), R(ANALYZE, OP(ANALYZE)), R(AND),
		R(AS), R(ASC), F(AVG)),
	LETTER('B', N(BEGIN, OP(BEGIN)), R(BETWEEN), R(BINARY), R(BY, ROLE(BY))),
	LETTER('C', R(CALL, OP(CALL)), R(CASCADE), R(CASE), F(CAST), R(CHANGE), R(CHARACTER),
		R(CHECK), F(COALESCE), R(COLLATE), R(COLUMN), N(COMMIT, OP(COMMIT)), F(CONCAT),
		R(CONSTRAINT), F(CONVERT), F(COUNT), R(CREATE, OP(CREATE)), R(CROSS), V(CURRENT_DATE),
		V(CURRENT_TIME), V(CURRENT_TIMESTAMP), V(CURRENT_USER)),
	LETTER('D', R(DATABASE), R(DATABASES), F(DATE), N(DEALLOCATE, OP(DEALLOCATE)),
		R(DEFAULT, ROLE(DEFAULT)), R(DELETE, OP(DELETE)), R(DESC, OP(EXPLAIN)),
		R(DESCRIBE, OP(EXPLAIN)), R(DISTINCT), R(DIV), N(DO, OP(DO)), R(DROP, OP(DROP)),
		N(DUPLICATE, ROLE(DUPLICATE))),
	LETTER('E', R(ELSE), N(END), N(ESCAPE), R(EXCEPT), N(EXECUTE, OP(EXECUTE)), R(EXISTS),
		R(EXPLAIN, OP(EXPLAIN))),
	LETTER('F', V(FALSE, ROLE(CONSTANT)), N(FLUSH, OP(FLUSH)), R(FOR), R(FORCE), R(FOREIGN),
		R(FROM)),
	LETTER('G', N(GLOBAL), R(GRANT, OP(GRANT)), F(GREATEST), R(GROUP), F(GROUP_CONCAT)),
	LETTER('H', R(HAVING)),
	LETTER('I', N(IDENTIFIED, ROLE(IDENTIFIED)),
		R(IF), F(IFNULL), R(IGNORE), R(IN, ROLE(IN)), R(INDEX),
		R(INFILE), R(INNER), R(INSERT, OP(INSERT)), R(INTERSECT), R(INTERVAL), R(INTO),
		R(IS, ROLE(KEEPS_CONSTANT))),
	LETTER('J', R(JOIN)),
	LETTER('K', R(KEY), R(KILL, OP(KILL))),
	LETTER('L', F(LAST_INSERT_ID), F(LEAST), R(LEFT), F(LENGTH), R(LIKE), R(LIMIT),
		R(LOAD, OP(LOAD)), N(LOCAL), R(LOCK, OP(LOCK)), F(LOWER)),
	LETTER('M', F(MAX), F(MIN), R(MOD)),
	LETTER('N', N(NAMES), R(NATURAL), R(NOT, ROLE(KEEPS_CONSTANT)), F(NOW),
		V(NULL, ROLE(CONSTANT)), F(NULLIF)),
	LETTER('O', N(OFFSET), R(ON), R(OPTIMIZE, OP(OPTIMIZE)), R(OR), R(ORDER), R(OUTER),
		R(OVER)),
	LETTER('P', R(PARTITION), N(PREPARE, OP(PREPARE)), R(PRIMARY), R(PROCEDURE)),
	LETTER('R', F(RAND), R(READ), R(RECURSIVE), R(REFERENCES), R(REGEXP),
		R(RELEASE, OP(SAVEPOINT)), R(RENAME, OP(RENAME)), F(REPEAT), R(REPLACE, OP(REPLACE)),
		R(RETURN), R(RETURNING), R(REVOKE, OP(REVOKE)), R(RIGHT), R(RLIKE),
		N(ROLLBACK, OP(ROLLBACK)), F(ROUND), N(ROW, ROLE(ROW))),
	LETTER('S', N(SAVEPOINT, OP(SAVEPOINT)), R(SELECT, ROLE(SUBQUERY), OP(SELECT)), N(SESSION),
		R(SET, ROLE(KEEPS_CONSTANT), OP(SET)), R(SHOW, OP(SHOW)), F(SLEEP), N(START, ROLE(START)),
		R(STRAIGHT_JOIN), F(SUBSTRING), F(SUM)),
	LETTER('T', R(TABLE, OP(SELECT)), N(TABLES), N(TEMPORARY), R(THEN), R(TO),
		N(TRANSACTION, ROLE(TRANSACTION)), R(TRIGGER), V(TRUE, ROLE(CONSTANT)),
		N(TRUNCATE, OP(TRUNCATE))),
	LETTER('U', R(UNION), R(UNIQUE), R(UNLOCK, OP(UNLOCK)), R(UPDATE, OP(UPDATE)), F(UPPER),
		R(USE, OP(USE)), R(USING)),
	LETTER('V', F(VALUE, ROLE(VALUES)), R(VALUES, ROLE(VALUES), OP(SELECT)), N(VARIABLES),
		N(VIEW)),
	LETTER('W', R(WHEN), R(WHERE), R(WITH, ROLE(WITH)), R(WRITE)),
	LETTER('X', N(XA, OP(XA)), R(XOR)),
};
/* clang-format on */

const struct sql_keyword *sql_keyword_find(const uint8_t *word, size_t length)
{
	const uint8_t to_upper = (uint8_t)~0x20;
	const struct sql_keyword *keyword;
	unsigned letter = (word[0] & to_upper) - 'A';
	uint64_t head = 0;

	if (length < 2 || length >= sizeof(keyword->name) || letter > 'Z' - 'A' || !by_letter[letter])
		return NULL;

	/* Eight bytes in one comparison settle nearly every word. */
	for (size_t i = 0; i < length && i < sizeof(head); i++)
		head |= (uint64_t)(word[i] & to_upper) << (8 * i);
	head = htole64(head);

	for (keyword = by_letter[letter]; keyword->name[0]; keyword++) {
		if (memcmp(keyword->name, &head, sizeof(head)) != 0 || keyword->name[length])
			continue;
		if (length <= sizeof(head) || strncasecmp(keyword->name, (const char *)word, length) == 0)
			return keyword;
	}
	return NULL;
}
