/* The SQL of MySQL and MariaDB. */
#pragma once

#include "probes/sql/dialect.h"

extern const struct sql_dialect mysql_dialect;

/* Its parts that have files of their own. */
extern const sql_keyword_list mysql_keywords;
const char *mysql_find_password_clause(const char *text, const char *end);
bool mysql_bare_password_follows(const struct sql_keyword *keyword, struct sql_token next, bool *in_clause);
bool mysql_handle_follows(const char *shape, size_t length, struct sql_token next, struct sql_lexer lexer);
