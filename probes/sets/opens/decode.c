#include "probes/sets/opens/decode.h"

#include <fcntl.h>
#include <fnmatch.h>

#include "probes/host/path.h"

/* The kernel's value; glibc makes it 0 on 64-bit systems. */
#ifdef __aarch64__
#define KERNEL_O_LARGEFILE 0400000
#else
#define KERNEL_O_LARGEFILE 0100000
#endif

const char *opens_name(const struct opens_event *event, size_t size)
{
	size_t name_size = event->header.name_size;

	return name_size && size >= OPENS_TEXT_OFFSET + name_size && !event->text[name_size - 1] ? event->text
												 : NULL;
}

bool opens_full_path(const struct opens_event *event, size_t size, struct buffer *path)
{
	const char *name = opens_name(event, size);
	size_t name_size = event->header.name_size;

	path->size = 0;
	if (!name || !*name)
		return false;
	if (event->header.marks & OPENS_RELATIVE) {
		if (!(event->header.marks & OPENS_DIRECTORY_WHOLE) ||
		    size < OPENS_TEXT_OFFSET + name_size + event->directory_size)
			return false;
		path_put_names(path, name + name_size, event->directory_size, true);
	}
	path_extend(path, name, name_size - 1);
	return !path->failed;
}

void opens_real_path(const struct opens_event *event, size_t size, struct buffer *path)
{
	size_t at;

	path->size = 0;
	if (size < OPENS_TEXT_OFFSET)
		return;
	at = event->header.name_size + event->directory_size;
	if (size >= OPENS_TEXT_OFFSET + at)
		path_put_names(path, event->text + at, size - OPENS_TEXT_OFFSET - at, true);
	if (path->failed)
		buffer_free(path);
}

void opens_put_flags(struct buffer *out, uint64_t flags)
{
	static const char *const modes[] = { "O_RDONLY", "O_WRONLY", "O_RDWR", "O_ACCMODE" };
	/* O_TMPFILE and O_SYNC each include a later one. */
	static const struct {
		uint64_t bits;
		const char *name;
	} names[] = {
		{ O_CREAT, "O_CREAT" },
		{ O_EXCL, "O_EXCL" },
		{ O_NOCTTY, "O_NOCTTY" },
		{ O_TRUNC, "O_TRUNC" },
		{ O_APPEND, "O_APPEND" },
		{ O_NONBLOCK, "O_NONBLOCK" },
		{ O_SYNC, "O_SYNC" },
		{ O_DSYNC, "O_DSYNC" },
		{ O_ASYNC, "O_ASYNC" },
		{ O_DIRECT, "O_DIRECT" },
		{ KERNEL_O_LARGEFILE, "O_LARGEFILE" },
		{ O_TMPFILE, "O_TMPFILE" },
		{ O_DIRECTORY, "O_DIRECTORY" },
		{ O_NOFOLLOW, "O_NOFOLLOW" },
		{ O_NOATIME, "O_NOATIME" },
		{ O_CLOEXEC, "O_CLOEXEC" },
		{ O_PATH, "O_PATH" },
	};

	buffer_puts(out, modes[flags & O_ACCMODE]);
	flags &= ~(uint64_t)O_ACCMODE;
	for (size_t i = 0; flags && i < ELEMENTSOF(names); i++) {
		if ((flags & names[i].bits) != names[i].bits)
			continue;
		buffer_putc(out, '|');
		buffer_puts(out, names[i].name);
		flags &= ~names[i].bits;
	}
	if (flags)
		buffer_printf(out, "|%#jx", (uintmax_t)flags);
}

bool opens_watch_matches(const char *pattern, const char *path)
{
	/* Most paths differ early from the pattern's plain beginning, which is far cheaper to find out. */
	for (; *pattern == *path && *pattern && !strchr("*?[\\", *pattern); pattern++)
		path++;
	if (!*pattern)
		return !*path;
	return strchr("*?[\\", *pattern) && fnmatch(pattern, path, 0) == 0;
}
