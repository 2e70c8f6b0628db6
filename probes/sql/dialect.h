/*
 * All that differs between one server's SQL and another's. A dialect builds its scanner from scan.h, its
 * keywords from keyword_list.h and its search for passwords from redact.h. tests/unit/dialect_test.c has a
 * small one.
 */
#pragma once

#include "probes/sql/keywords.h"
#include "probes/sql/lexer.h"

struct sql_dialect {
	/* Calls sql_scan_next() with the dialect's own rules. */
	struct sql_token (*next_token)(struct sql_lexer *lexer);
	/* The same for a reading with READING_RARE. Of its tokens, only where the literals are matters. */
	struct sql_token (*next_rare_token)(struct sql_lexer *lexer);
	/* The bytes that can open a string. Of text that proves invalid, nothing after the first is shown. */
	const char *string_quotes;
	bool quoted_names_keep_case;
	const sql_keyword_list *keywords;

	/* The flags of those readings that could change how this text is split. Nearly always none. */
	unsigned (*doubts)(const char *text, size_t length);
	/* The readings to try besides the default one, likeliest first. A zero ends them. */
	const unsigned *other_readings;

	/* Returns the first word after which a password may come, or NULL. It should err towards hiding. */
	const char *(*find_password_clause)(const char *text, const char *end);
	/*
	 * Asked at each keyword with ROLE_PASSWORD: whether `next` may be a password that lacks its quotes.
	 * If so, the shape ends here. `*in_clause` is the dialect's own memory, and is false as a statement
	 * starts.
	 */
	bool (*bare_password_follows)(const struct sql_keyword *keyword, struct sql_token next,
				      bool *in_clause);
	/*
	 * Asked when `shape` ends in a keyword with ROLE_HANDLE: whether the name `next` is that of a
	 * savepoint or a prepared statement. Programs make those up, so it is hidden. `lexer` is just past
	 * it.
	 */
	bool (*handle_follows)(const char *shape, size_t length, struct sql_token next,
			       struct sql_lexer lexer);
};

static inline struct sql_token sql_lexer_next(struct sql_lexer *lexer)
{
	return lexer->dialect->next_token(lexer);
}
