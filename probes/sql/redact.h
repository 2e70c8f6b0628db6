/* Hides the passwords of account statements in text that is otherwise shown as it was sent. */
#pragma once

#include "probes/sql/normalise.h"

/*
 * Returns false, and leaves `out` alone, if the statement carries no password.
 *
 * Otherwise out->text and out->length are what to show instead: the text as sent up to the password's
 * clause, and its shape from there on. The rest of `out` means nothing. The server's error text for such a
 * statement must be withheld too, because a syntax error quotes the statement.
 */
bool sql_redact(struct sql_shape *out, const char *text, size_t length, bool truncated);
