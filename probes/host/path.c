#include "probes/host/path.h"

void path_put_names(struct buffer *out, const char *names, size_t size, bool whole)
{
	if (!whole)
		buffer_puts(out, "...");
	if (size == 0)
		buffer_putc(out, '/');
	while (size > 0) {
		const char *previous = memrchr(names, '\0', size - 1);
		size_t start = previous ? previous + 1 - names : 0;

		buffer_putc(out, '/');
		buffer_append(out, names + start, size - 1 - start);
		size = start;
	}
}

void path_extend(struct buffer *path, const char *name, size_t size)
{
	const char *end = name + size;

	if (path->size == 1)
		path->size = 0;
	while (name < end) {
		const char *slash = memchr(name, '/', end - name);
		size_t length = (slash ? slash : end) - name;

		if (length == 2 && name[0] == '.' && name[1] == '.') {
			const char *last = path->size ? memrchr(path->data, '/', path->size) : NULL;

			if (last)
				path->size = last - path->data;
		} else if (length > 1 || (length == 1 && name[0] != '.')) {
			buffer_putc(path, '/');
			buffer_append(path, name, length);
		}
		name += length + (slash != NULL);
	}
	if (path->size == 0)
		buffer_putc(path, '/');
}
