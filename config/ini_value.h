/* The quotes and comments around a value in an INI file. */
#pragma once

#include "base/buffer.h"

#define INI_BLANKS " \t\v\f"

char *ini_trim(char *text);
bool ini_is_blank_or_comment(const char *text);

/* Removes a trailing comment, and quotes that enclose the whole value. NULL if a quote is not closed. */
char *ini_value_clean(char *value);

/* Writes a value, in quotes if it would not read back without them. */
void ini_value_put(struct buffer *out, const char *value);
