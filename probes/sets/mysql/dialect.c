/* How MySQL and MariaDB split text into tokens: their quotes, numbers, comments and operators. */
#include "probes/sets/mysql/dialect.h"

#include "probes/sql/scan.h"

enum {
	/* The two parts of sql_mode that move the end of a string. */
	READING_NO_BACKSLASH_ESCAPES = READING_FIRST_OWN,
	READING_ANSI_QUOTES = READING_FIRST_OWN << 1,
	/* Only rare readings have these. */
	READING_BRACKETS = READING_FIRST_OWN << 2,    /* sql_mode=MSSQL: [a name] */
	READING_NO_DOLLARS = READING_FIRST_OWN << 3,  /* before MySQL 8.1, and in MariaDB, $a$ is a name */
	READING_HIGH_SPACES = READING_FIRST_OWN << 4, /* Latin-1 and its kin have a no-break space */
	READING_SWE7 = READING_FIRST_OWN << 5,	      /* it has letters in the places of ` [ \ and others */
};

/* Every server in use runs a versioned comment with a number below this. */
#define VERSION_OF_ALL "50600"

/* The lexer's `state`. */
enum {
	IN_PLAIN_TEXT,
	IN_VERSIONED_COMMENT,
};

static const unsigned other_readings[] = {
	READING_NO_BACKSLASH_ESCAPES,
	READING_ANSI_QUOTES,
	READING_GBK,
	READING_GBK | READING_NO_BACKSLASH_ESCAPES,
	READING_GBK | READING_ANSI_QUOTES,
	READING_SJIS,
	READING_SJIS | READING_NO_BACKSLASH_ESCAPES,
	READING_SJIS | READING_ANSI_QUOTES,
	READING_BIG5,
	READING_BIG5 | READING_NO_BACKSLASH_ESCAPES,
	READING_BIG5 | READING_ANSI_QUOTES,
	0,
};

static const uint8_t *skip_string(struct sql_lexer *lexer, const uint8_t *opening)
{
	bool escapes = !(lexer->reading & READING_NO_BACKSLASH_ESCAPES) &&
		       !(*opening == '"' && (lexer->reading & READING_ANSI_QUOTES));
	const uint8_t *after = sql_skip_string(lexer, opening, escapes);

	/* A server that is too old for a versioned comment ends it even inside a string. */
	if (lexer->state == IN_VERSIONED_COMMENT && memmem(opening, after - opening, "*/", 2) &&
	    !(lexer->reading & READING_RARE) && !lexer->trusted_end &&
	    sql_find_closing(lexer, opening, escapes)) {
		lexer->rare_doubts |= READING_RARE;
		return sql_give_up(lexer, opening);
	}
	return after;
}

/* Returns NULL if the digits only begin a name, as in 2fa_codes. */
static const uint8_t *skip_number(const struct sql_lexer *lexer, const uint8_t *start)
{
	if (*start == '0') {
		uint8_t base = sql_byte_at(lexer, start, 1) | 0x20;

		if (base == 'x' || (base == 'b' && sql_digit_at(lexer, start, 2)))
			return sql_skip_word(lexer, start);
	}
	return sql_skip_decimal(lexer, start);
}

/* N'..', X'..', B'..', and a character set's name, as in _utf8mb4'..' and _binary 0x00. */
static const uint8_t *skip_prefixed_literal(struct sql_lexer *lexer, const uint8_t *start, const uint8_t *p)
{
	uint8_t letter = *start | 0x20;

	if (*start == '$' && !(lexer->reading & READING_NO_DOLLARS)) { /* around the body of a routine */
		p = sql_skip_dollar_string(lexer, start, p);
		lexer->rare_doubts |= p ? READING_NO_DOLLARS : 0;
		return p;
	}
	if (*start == '_') {
		while (p < lexer->end && sql_byte_classes[*p] == SQL_SPACE)
			p++;
		if (sql_byte_at(lexer, p, 0) == '0')
			return skip_number(lexer, p);
		if ((sql_byte_at(lexer, p, 0) | 0x20) == 'x' && sql_byte_at(lexer, p, 1) == '\'')
			p++;
		return sql_byte_classes[sql_byte_at(lexer, p, 0)] == SQL_QUOTE ? skip_string(lexer, p) : NULL;
	}
	if (p == start + 1 && sql_byte_at(lexer, p, 0) == '\'' &&
	    (letter == 'n' || letter == 'x' || letter == 'b'))
		return skip_string(lexer, p);
	return NULL;
}

/* NULL if there is none. */
static const uint8_t *after_closing_mark(const struct sql_lexer *lexer, const uint8_t *p)
{
	const uint8_t *mark = memmem(p, lexer->end - p, "*/", 2);

	return mark ? mark + 2 : NULL;
}

/* The end of a versioned comment that the server passes over, or NULL. It may hold comments, one deep. */
static const uint8_t *after_unrun_comment(const struct sql_lexer *lexer, const uint8_t *p)
{
	for (const uint8_t *end, *inner; p && (end = after_closing_mark(lexer, p));
	     p = after_closing_mark(lexer, inner + 2)) {
		inner = memmem(p, end - 1 - p, "/*", 2);
		if (!inner)
			return end;
	}
	return NULL;
}

/*
 * One server runs this comment and another passes over it. To MySQL, one with an "M" is a plain comment,
 * which does not nest. Unless all of them go on from one place, the text after the first closing mark is in
 * doubt.
 */
static void doubt_comment(struct sql_lexer *lexer, const uint8_t *code, bool mariadb_only)
{
	const uint8_t *first, *end;

	if (lexer->unsure_from) {
		lexer->rejoin = NULL;
		return;
	}
	first = after_closing_mark(lexer, code);
	end = after_unrun_comment(lexer, code);
	sql_doubt_rest(lexer, first ?: lexer->end);
	if (lexer->state == IN_PLAIN_TEXT && (end == first || !mariadb_only))
		lexer->rejoin = end;
}

/* The servers run what a versioned comment holds, so only its opening is skipped. */
static const uint8_t *skip_block_comment(struct sql_lexer *lexer, const uint8_t *start)
{
	bool mariadb_only = sql_byte_at(lexer, start, 2) == 'M';
	const uint8_t *version, *code, *end;
	size_t digits;

	if (sql_byte_at(lexer, start, 2 + mariadb_only) != '!')
		return sql_skip_block_comment(lexer, start, false);
	version = start + 3 + mariadb_only;
	code = sql_skip_digits(lexer, version);
	digits = code - version;

	/* Dumps use version 99999 for what no server is to run, and MariaDB's use M!999999. */
	if (digits >= 5 && memcmp(version, "99999", 5) == 0) {
		end = after_unrun_comment(lexer, code);
		if (mariadb_only && (digits == 5 || end != after_closing_mark(lexer, code)))
			sql_doubt_rest(lexer, start);
		return end ?: lexer->truncated ? lexer->end : sql_give_up(lexer, start);
	}
	if (mariadb_only || digits > 5 || (digits == 5 && memcmp(version, VERSION_OF_ALL, 5) >= 0))
		doubt_comment(lexer, code, mariadb_only);
	lexer->state = IN_VERSIONED_COMMENT;
	return digits < 5 ? version : code;
}

/* Returns NULL if no comment starts at `p`. */
static const uint8_t *skip_comment(struct sql_lexer *lexer, const uint8_t *p)
{
	uint8_t next = sql_byte_at(lexer, p, 1);

	if (*p == '#' ||
	    (*p == '-' && next == '-' && sql_byte_classes[sql_byte_at(lexer, p, 2)] == SQL_SPACE))
		return memchr(p, '\n', lexer->end - p) ?: lexer->end;
	/* Which of these bytes are space or control characters depends on the character set. */
	if (*p == '-' && next == '-' && sql_byte_at(lexer, p, 2) >= 0x80)
		sql_doubt_rest(lexer, p);
	if (*p == '/' && next == '*')
		return skip_block_comment(lexer, p);
	if (*p == '*' && next == '/' &&
	    (lexer->state == IN_VERSIONED_COMMENT || sql_byte_at(lexer, p, 2) != '*')) {
		if (lexer->state == IN_VERSIONED_COMMENT && lexer->rejoin == p + 2)
			lexer->unsure_from = NULL;
		lexer->state = IN_PLAIN_TEXT;
		return p + 2;
	}
	return NULL;
}

static size_t symbol_length(const struct sql_lexer *lexer, const uint8_t *p)
{
	uint8_t second = sql_byte_at(lexer, p, 1);

	switch (*p) {
	case '<':
		if (second == '=')
			return sql_byte_at(lexer, p, 2) == '>' ? 3 : 2;
		return 1 + (second == '<' || second == '>');
	case '>':
		return 1 + (second == '>' || second == '=');
	case '-':
		return second != '>' ? 1 : sql_byte_at(lexer, p, 2) == '>' ? 3 : 2;
	case '!':
	case ':':
		return 1 + (second == '=');
	case '|':
	case '&':
		return 1 + (second == *p);
	default:
		return 1;
	}
}

/* The dot of ".5", as opposed to that of "db.2fa_codes". */
static bool starts_fraction(const struct sql_lexer *lexer, const uint8_t *p)
{
	return *p == '.' && sql_digit_at(lexer, p, 1) &&
	       (p == lexer->start || !(sql_is_word_byte(p[-1]) || p[-1] == '`'));
}

/* For a symbol that in some character sets would be part of the word before it. */
static void doubt_word_end(struct sql_lexer *lexer, const uint8_t *p)
{
	if (p > lexer->start && sql_is_word_byte(p[-1]))
		lexer->rare_doubts |= p[-1] < 0x80 ? READING_SWE7 : sql_first_bytes[p[-1]];
}

/* Outside a string there is only \N, for NULL. */
static const uint8_t *skip_backslash(struct sql_lexer *lexer, const uint8_t *p)
{
	doubt_word_end(lexer, p);
	if (sql_byte_at(lexer, p, 1) != 'N')
		return sql_give_up(lexer, p);
	if (!sql_is_word_byte(sql_byte_at(lexer, p, 2)) || (lexer->reading & READING_RARE))
		return p + 2;
	lexer->rare_doubts |= READING_RARE;
	return sql_give_up(lexer, p);
}

static enum sql_token_kind scan_symbol(struct sql_lexer *lexer, const uint8_t *p)
{
	switch (*p) {
	case '[':
		doubt_word_end(lexer, p);
		lexer->rare_doubts |= READING_BRACKETS;
		lexer->at = p + 1;
		return TOKEN_SYMBOL;
	case '`':
		doubt_word_end(lexer, p);
		lexer->at = sql_skip_quoted_name(lexer, p);
		return TOKEN_QUOTED_NAME;
	case '@':
		lexer->at = p + 1 + (sql_byte_at(lexer, p, 1) == '@');
		return TOKEN_SIGIL;
	case '?':
		lexer->at = p + 1;
		return TOKEN_LITERAL;
	case '\\':
		lexer->at = skip_backslash(lexer, p);
		return TOKEN_LITERAL;
	default:
		if (starts_fraction(lexer, p)) {
			lexer->at = skip_number(lexer, p);
			return TOKEN_LITERAL;
		}
		lexer->at = p + symbol_length(lexer, p);
		return TOKEN_SYMBOL;
	}
}

static enum sql_token_kind scan(struct sql_lexer *lexer, const uint8_t *p)
{
	const uint8_t *literal_end;

	switch (sql_byte_classes[*p]) {
	case SQL_LETTER:
		lexer->at = sql_skip_word(lexer, p);
		literal_end = skip_prefixed_literal(lexer, p, lexer->at);
		lexer->at = literal_end ?: lexer->at;
		return literal_end ? TOKEN_LITERAL : TOKEN_WORD;
	case SQL_DIGIT:
		literal_end = skip_number(lexer, p);
		lexer->at = literal_end ?: sql_skip_word(lexer, p);
		return literal_end ? TOKEN_LITERAL : TOKEN_WORD;
	case SQL_QUOTE:
		lexer->at = skip_string(lexer, p);
		return TOKEN_LITERAL;
	default:
		return scan_symbol(lexer, p);
	}
}

/* Flattened, since the rare scanner calls the same functions, which would keep them from being inlined. */
__attribute__((flatten)) static struct sql_token next_token(struct sql_lexer *lexer)
{
	return sql_scan_next(lexer, skip_comment, scan);
}

/* "]]" stands for "]". */
static const uint8_t *skip_bracketed_name(struct sql_lexer *lexer, const uint8_t *opening)
{
	doubt_word_end(lexer, opening);
	for (const uint8_t *p = opening + 1; p < lexer->end; p += 1 + sql_starts_pair(lexer, p)) {
		if (*p != ']')
			continue;
		lexer->rare_doubts |= sql_first_bytes[p[-1]];
		if (sql_byte_at(lexer, ++p, 0) != ']')
			return p;
	}
	return lexer->end;
}

static bool is_high_space(uint8_t byte)
{
	return byte == 0xa0 || byte == 0xff;
}

/* Ends the word at `start` at its first no-break space, which may leave a number. */
static enum sql_token_kind split_word(struct sql_lexer *lexer, const uint8_t *start)
{
	struct sql_lexer part = *lexer;

	for (part.end = start; part.end < lexer->end && sql_is_word_byte(*part.end); part.end++) {
		if (!is_high_space(*part.end))
			continue;
		lexer->at = part.end + (part.end == start);
		return sql_digit_at(&part, start, 0) && skip_number(&part, start) ? TOKEN_LITERAL
										  : TOKEN_WORD;
	}
	return TOKEN_END;
}

static enum sql_token_kind scan_rarely(struct sql_lexer *lexer, const uint8_t *p)
{
	enum sql_token_kind kind;

	if (*p == '[' && (lexer->reading & READING_BRACKETS)) {
		lexer->at = skip_bracketed_name(lexer, p);
		return TOKEN_QUOTED_NAME;
	}
	if ((lexer->reading & READING_HIGH_SPACES) && (kind = split_word(lexer, p)) != TOKEN_END)
		return kind;
	kind = scan(lexer, p);
	if (kind == TOKEN_WORD && (lexer->reading & READING_SWE7))
		while (lexer->at < lexer->end &&
		       (sql_is_word_byte(*lexer->at) || (*lexer->at && strchr("[\\]^`{}~", *lexer->at))))
			lexer->at++;
	return kind;
}

static struct sql_token next_rare_token(struct sql_lexer *lexer)
{
	return sql_scan_next(lexer, skip_comment, scan_rarely);
}

/* Whether the bytes before `at` end in a whole UTF-8 character. */
static bool follows_utf8(const uint8_t *start, const uint8_t *at)
{
	const uint8_t *lead = at - 1;

	while (lead > start && at - lead < 4 && (*lead & 0xc0) == 0x80)
		lead--;
	return *lead >= 0xc2 && *lead <= 0xf4 && at - lead == (*lead < 0xe0 ? 2 : *lead < 0xf0 ? 3 : 4);
}

static bool is_ascii(const uint8_t *text, size_t length)
{
	uint64_t bits = 0, eight;
	size_t i = 0;

	for (; i + sizeof(eight) <= length; i += sizeof(eight)) {
		memcpy(&eight, text + i, sizeof(eight));
		bits |= eight;
	}
	for (; i < length; i++)
		bits |= text[i];
	return !(bits & UINT64_C(0x8080808080808080));
}

/* The character sets in which the byte at `at` is the second half of a character. */
static unsigned ends_pair_in(const uint8_t *start, const uint8_t *at)
{
	unsigned sets = READING_TWO_BYTES, odd = 0;

	/* It is so after an odd number of bytes that can each be a first half. */
	for (size_t count = 1; sets && at > start; count++) {
		sets &= sql_first_bytes[*--at];
		odd = count % 2 ? odd | sets : odd & ~sets;
	}
	return odd;
}

/* Whether a number touches this byte, and that is no part of a UTF-8 character. */
static bool may_part_number(const uint8_t *start, const uint8_t *end, const uint8_t *at)
{
	return ((at > start && sql_byte_classes[at[-1]] == SQL_DIGIT) ||
		(at + 1 < end && sql_byte_classes[at[1]] == SQL_DIGIT)) &&
	       !follows_utf8(start, at + 1);
}

static unsigned find_doubts(const char *text, size_t length)
{
	const uint8_t *start = (const uint8_t *)text, *end = start + length;
	unsigned doubts = sql_backslash_doubts(text, length, READING_NO_BACKSLASH_ESCAPES,
					       READING_NO_BACKSLASH_ESCAPES | READING_ANSI_QUOTES);

	if (is_ascii(start, length))
		return doubts;
	/* A backtick, too, may be the second half of a character. After one of UTF-8 it hardly ever is. */
	for (const uint8_t *p = start; (p = memchr(p, '`', end - p)); p++) {
		unsigned sets = ends_pair_in(start, p);

		doubts |= sets && follows_utf8(start, p) ? SQL_RARELY(sets) : sets;
	}
	for (const char *space = "\xa0\xff"; *space; space++)
		for (const uint8_t *p = start; (p = memchr(p, *space, end - p)); p++)
			if (may_part_number(start, end, p))
				return doubts | SQL_RARELY(READING_HIGH_SPACES);
	return doubts;
}

const struct sql_dialect mysql_dialect = {
	.next_token = next_token,
	.next_rare_token = next_rare_token,
	.string_quotes = "'\"",
	.keywords = &mysql_keywords,
	.doubts = find_doubts,
	.other_readings = other_readings,
	.find_password_clause = mysql_find_password_clause,
	.bare_password_follows = mysql_bare_password_follows,
	.handle_follows = mysql_handle_follows,
};
