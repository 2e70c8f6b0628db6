/*
 * A growing byte string. A zeroed struct is an empty buffer. Appending cannot fail: when memory runs out
 * the buffer is marked `failed` and stops growing, so a writer checks once, at the end.
 */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/macros.h"

struct buffer {
	char *data;
	size_t size;
	size_t capacity;
	bool failed;
};

void buffer_free(struct buffer *buffer);
#define _cleanup_buffer_ __attribute__((cleanup(buffer_free)))

/* Makes room for `more` bytes and a terminator. */
bool buffer_grow(struct buffer *buffer, size_t more);

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
	if (size == 0 || (buffer->capacity - buffer->size <= size && !buffer_grow(buffer, size)))
		return;
	memcpy(buffer->data + buffer->size, data, size);
	buffer->size += size;
}

static inline void buffer_puts(struct buffer *buffer, const char *text)
{
	buffer_append(buffer, text, strlen(text));
}

static inline void buffer_putc(struct buffer *buffer, char c)
{
	buffer_append(buffer, &c, 1);
}

void buffer_repeat(struct buffer *buffer, char c, size_t count);
void buffer_put_uint(struct buffer *buffer, uint64_t value);
void buffer_put_int(struct buffer *buffer, int64_t value);
/* The shortest text that reads back as the same value. */
void buffer_put_double(struct buffer *buffer, double value);
void buffer_printf(struct buffer *buffer, const char *format, ...) _printf_(2, 3);
void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments) _printf_(2, 0);

/* The contents as a C string, valid until the next append. Never NULL. */
const char *buffer_string(struct buffer *buffer);

/* Appends a whole file. Returns a negative errno, and -EFBIG for a file of more than `limit` bytes. */
int buffer_read_file(struct buffer *buffer, const char *path, size_t limit);
int buffer_read_fd(struct buffer *buffer, int fd, size_t limit);

#define UINT_TEXT_SIZE 21

/* Writes `value` in decimal at the end of `text`, terminated, and returns its first digit. */
static inline char *uint_text(char text[static UINT_TEXT_SIZE], uint64_t value)
{
	char *digit = text + UINT_TEXT_SIZE - 1;

	*digit = '\0';
	do
		*--digit = (char)('0' + value % 10);
	while (value /= 10);
	return digit;
}
