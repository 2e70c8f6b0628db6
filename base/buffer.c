#include "base/buffer.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"

void buffer_free(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){ 0 };
}

bool buffer_grow(struct buffer *buffer, size_t more)
{
	size_t capacity;
	char *data;

	if (buffer->capacity - buffer->size > more)
		return true;
	if (buffer->failed)
		return false;
	capacity = MAX(MAX(buffer->capacity * 2, buffer->size + more + 1), 128);
	data = realloc(buffer->data, capacity);
	if (!data) {
		buffer->failed = true;
		return false;
	}
	buffer->data = data;
	buffer->capacity = capacity;
	return true;
}

void buffer_repeat(struct buffer *buffer, char c, size_t count)
{
	if (!buffer_grow(buffer, count))
		return;
	memset(buffer->data + buffer->size, c, count);
	buffer->size += count;
}

void buffer_put_uint(struct buffer *buffer, uint64_t value)
{
	char text[UINT_TEXT_SIZE];
	const char *first = uint_text(text, value);

	buffer_append(buffer, first, text + UINT_TEXT_SIZE - 1 - first);
}

void buffer_put_int(struct buffer *buffer, int64_t value)
{
	if (value < 0)
		buffer_putc(buffer, '-');
	buffer_put_uint(buffer, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void buffer_put_double(struct buffer *buffer, double value)
{
	char text[32];

	for (int digits = 15; digits <= 17; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, value);
		if (strtod(text, NULL) == value)
			break;
	}
	buffer_puts(buffer, text);
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
	va_list copy;
	int size;

	va_copy(copy, arguments);
	size = vsnprintf(NULL, 0, format, copy);
	va_end(copy);
	if (size <= 0 || !buffer_grow(buffer, size))
		return;
	vsnprintf(buffer->data + buffer->size, size + 1, format, arguments);
	buffer->size += size;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(buffer, format, arguments);
	va_end(arguments);
}

const char *buffer_string(struct buffer *buffer)
{
	if (!buffer->data)
		return "";
	buffer->data[buffer->size] = '\0';
	return buffer->data;
}

int buffer_read_file(struct buffer *buffer, const char *path, size_t limit)
{
	_cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	return fd < 0 ? -errno : buffer_read_fd(buffer, fd, limit);
}

int buffer_read_fd(struct buffer *buffer, int fd, size_t limit)
{
	size_t start = buffer->size;

	for (;;) {
		ssize_t size;

		if (!buffer_grow(buffer, 4096))
			return -ENOMEM;
		size = read(fd, buffer->data + buffer->size, buffer->capacity - buffer->size - 1);
		if (size <= 0)
			return size < 0 ? -errno : 0;
		buffer->size += size;
		if (buffer->size - start > limit)
			return -EFBIG;
	}
}
