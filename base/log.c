#include "base/log.h"

#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"

bool log_debugging(void)
{
	return getenv("SONDE_DEBUG");
}

/* The variable is inherited, so it counts only if stderr still is the stream that it names. */
static bool stderr_is_journal(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat status;
	char ours[48];

	if (!stream || fstat(STDERR_FILENO, &status) < 0)
		return false;
	snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
	return strcmp(stream, ours) == 0;
}

static void write_line(int priority, const struct buffer *message)
{
	_cleanup_buffer_ struct buffer line = { 0 };

	if (stderr_is_journal())
		buffer_printf(&line, "<%d>", priority);
	else if (priority == LOG_WARNING)
		buffer_puts(&line, "warning: ");
	text_put_escaped(&line, message->data, message->size);
	buffer_putc(&line, '\n');
	fputs(message->failed || line.failed ? LOG_NO_MEMORY "\n" : buffer_string(&line), stderr);
}

void log_message(int priority, const char *format, ...)
{
	_cleanup_buffer_ struct buffer message = { 0 };
	va_list arguments;

	if (priority == LOG_DEBUG && !log_debugging())
		return;
	va_start(arguments, format);
	buffer_vprintf(&message, format, arguments);
	va_end(arguments);
	write_line(priority, &message);
}

int log_errno(int error, const char *format, ...)
{
	_cleanup_buffer_ struct buffer message = { 0 };
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(&message, format, arguments);
	va_end(arguments);
	buffer_printf(&message, ": %s", strerror(abs(error)));
	write_line(LOG_ERR, &message);
	return -abs(error);
}
