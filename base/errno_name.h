/* The names of errno values. */
#pragma once

#define ERRNO_MAX 4095

/* "ENOENT" for 2 or -2; "EUNKNOWN" for a number with no name. The text is static. */
const char *errno_name(int error);

/* The positive value for "ENOENT", "enoent" or "2", or 0 if there is none. */
int errno_from_name(const char *name);
