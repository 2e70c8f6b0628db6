/* The SQL of PostgreSQL. */
#pragma once

#include "probes/sql/dialect.h"

extern const struct sql_dialect postgres_dialect;

/* Its parts that have files of their own. */
extern const sql_keyword_list postgres_keywords;
const char *postgres_find_password_clause(const char *text, const char *end);
bool postgres_bare_password_follows(const struct sql_keyword *keyword, struct sql_token next,
				    bool *in_clause);
bool postgres_handle_follows(const char *shape, size_t length, struct sql_token next, struct sql_lexer lexer);
