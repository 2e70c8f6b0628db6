/* Small macros that every folder uses. */
#pragma once

#include <sys/param.h> /* MIN and MAX */

#define ELEMENTSOF(array) (sizeof(array) / sizeof((array)[0]))

#define _printf_(string, first) __attribute__((format(printf, string, first)))
#define _unused_ __attribute__((unused))
