/*
 * One line on stderr for each message, from any thread. Control characters are escaped, so a message may
 * hold text from a watched program. Under the journal the line starts with its priority.
 */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <syslog.h>

#include "base/macros.h"

/* In place of a message that could not be put together. */
#define LOG_NO_MEMORY "out of memory, so a message is missing here"

/* Whether LOG_DEBUG messages are printed: SONDE_DEBUG is set in the environment. */
bool log_debugging(void);

void log_message(int priority, const char *format, ...) _printf_(2, 3);

#define log_error(...) log_message(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_message(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_message(LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_message(LOG_DEBUG, __VA_ARGS__)

/* Logs "MESSAGE: No such file or directory" as an error, and returns `error` as a negative errno. */
int log_errno(int error, const char *format, ...) _printf_(2, 3);
