#include "config/ini_file.h"

#include <errno.h>
#include <iconv.h>
#include <ini.h>

#include "base/cleanup.h"
#include "config/ini_value.h"

#define UTF8_BOM "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
/* Longer than any valid key and than the part of a key that a message quotes, and within inih's line. */
#define KEY_BYTES_MAX 128

struct reader {
	const struct section *sections;
	const char *next, *end;
	int line;
	char section[INI_LINE_BYTES_MAX + 1];
	char *value;	    /* of the current line, as written */
	struct buffer seen; /* "\nSECTION\tKEY\tLINE" for each key so far */
	struct buffer cause;
	int error;
};

static void _printf_(2, 3) fail(struct reader *reader, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	buffer_vprintf(&reader->cause, format, arguments);
	va_end(arguments);
	reader->error = -EINVAL;
}

/* inih does not report a section that has no keys, so headers are read here. */
static void read_header(struct reader *reader, const char *header)
{
	const char *close = strchr(header, ']');
	char *name;

	if (!close || !ini_is_blank_or_comment(close + 1)) {
		fail(reader, "bad section header; write it as [name], on a line of its own");
		return;
	}
	snprintf(reader->section, sizeof(reader->section), "%.*s", (int)(close - header - 1), header + 1);
	name = ini_trim(reader->section);
	memmove(reader->section, name, strlen(name) + 1);
	reader->error = sections_check_name(reader->sections, reader->section, &reader->cause);
}

/* Copies the next line, which LF, CRLF or CR ends. Returns false at the end of the text, or on a fault. */
static bool next_line(struct reader *reader, char line[static INI_LINE_BYTES_MAX + 1])
{
	const char *start = reader->next;
	size_t size = 0;

	if (reader->error || start == reader->end)
		return false;
	reader->line++;
	while (start + size < reader->end && start[size] != '\n' && start[size] != '\r')
		size++;
	reader->next = start + size;
	if (reader->next < reader->end && *reader->next == '\r')
		reader->next++;
	if (reader->next < reader->end && *reader->next == '\n')
		reader->next++;

	if (size > INI_LINE_BYTES_MAX) {
		fail(reader, "the line is too long: %zu bytes, and the limit is %d (8 KiB); shorten it", size,
		     INI_LINE_BYTES_MAX);
		return false;
	}
	if (memchr(start, '\0', size)) {
		fail(reader, "the line holds a NUL byte; save the file as UTF-8 text");
		return false;
	}
	memcpy(line, start, size);
	line[size] = '\0';
	for (char *space; (space = strstr(line, NO_BREAK_SPACE));)
		memset(space, ' ', strlen(NO_BREAK_SPACE));
	return true;
}

static int on_key(void *user, const char *section _unused_, const char *key, const char *empty _unused_)
{
	struct reader *reader = user;
	_cleanup_buffer_ struct buffer entry = { 0 };
	const char *value = ini_value_clean(reader->value), *first;

	buffer_printf(&entry, "\n%s\t%s\t", reader->section, key);
	first = strcasestr(buffer_string(&reader->seen), buffer_string(&entry));
	if (!*reader->section)
		fail(reader, "the key \"%.80s\" comes before any section; put a [section] line above it",
		     key);
	else if (first)
		fail(reader, "the key \"%.80s\" is given twice in [%s], first on line %ld; remove one", key,
		     reader->section, strtol(first + entry.size, NULL, 10));
	else if (!value)
		fail(reader, "the value of \"%.80s\" opens a quote; close it or remove it", key);
	else
		reader->error = sections_set(reader->sections, reader->section, key, value, &reader->cause);
	buffer_printf(&reader->seen, "%s%d", buffer_string(&entry), reader->line);
	return !reader->error;
}

/*
 * What inih does to a value is fixed when a distribution builds it. By default it cuts a line at 200 bytes,
 * finds a comment even between quotes, and joins an indented line to the one before. So it gets one line at a
 * time, without the value, and on_key() takes the value from the whole line.
 */
static void read_assignment(struct reader *reader, char *line)
{
	char *separator = strpbrk(line, "=:"), head[KEY_BYTES_MAX + sizeof(" ...=")];

	if (!separator) {
		fail(reader, "\"%.80s\" has no \"=\"; write KEY = VALUE, or start a comment with \";\"",
		     line);
		return;
	}
	*separator = '\0';
	reader->value = ini_trim(separator + 1);
	line = ini_trim(line);
	/* The blank keeps inih from looking for a byte order mark, and the dots keep a cut key invalid. */
	snprintf(head, sizeof(head), " %.*s%s=", KEY_BYTES_MAX, line,
		 strlen(line) > KEY_BYTES_MAX ? "..." : "");
	if (ini_parse_string(head, on_key, reader) != 0 && !reader->error)
		fail(reader, "cannot read this line; write KEY = VALUE");
}

/* Windows editors call this "Unicode". */
static bool convert_utf16(const char *text, size_t size, struct buffer *out)
{
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	size_t room = size * 2;
	char *in = (char *)text, *to;
	bool done;

	if (converter == (iconv_t)-1)
		return false;
	done = buffer_grow(out, room);
	to = out->data;
	done = done && iconv(converter, &in, &size, &to, &room) != (size_t)-1;
	out->size = to - out->data;
	iconv_close(converter);
	return done;
}

int ini_read_text(const struct section *sections, const char *name, const char *text, size_t size,
		  struct buffer *error)
{
	_cleanup_buffer_ struct buffer converted = { 0 };
	struct reader reader = { .sections = sections };
	char line[INI_LINE_BYTES_MAX + 1];

	if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0)) {
		if (!convert_utf16(text, size, &converted)) {
			buffer_printf(error, "%s:1: the file is not valid UTF-16; save it as UTF-8", name);
			return -EINVAL;
		}
		text = converted.data;
		size = converted.size;
	}
	reader.next = size >= 3 && memcmp(text, UTF8_BOM, 3) == 0 ? text + 3 : text;
	reader.end = text + size;

	while (next_line(&reader, line)) {
		char *start = line + strspn(line, INI_BLANKS);

		if (*start == '[')
			read_header(&reader, start);
		else if (!ini_is_blank_or_comment(start))
			read_assignment(&reader, start);
	}
	if (reader.error)
		buffer_printf(error, "%s:%d: %s", name, reader.line, buffer_string(&reader.cause));
	buffer_free(&reader.seen);
	buffer_free(&reader.cause);
	return reader.error;
}

int ini_read_file(const struct section *sections, const char *path, struct buffer *error)
{
	_cleanup_buffer_ struct buffer text = { 0 };
	int r = buffer_read_file(&text, path, INI_FILE_BYTES_MAX);

	if (r < 0) {
		buffer_printf(error, "%s: cannot read the file: %s", path,
			      r == -EFBIG ? "it is larger than 1 MiB" : strerror(-r));
		return r;
	}
	return ini_read_text(sections, path, buffer_string(&text), text.size, error);
}

static int is_drop_in(const struct dirent *entry)
{
	const char *dot = strrchr(entry->d_name, '.');

	return entry->d_name[0] != '.' && dot && strcmp(dot, ".ini") == 0;
}

int ini_read_directory(const struct section *sections, const char *directory, struct buffer *error)
{
	struct dirent **entries;
	int count = scandir(directory, &entries, is_drop_in, alphasort), r = 0;

	if (count < 0) {
		r = errno == ENOENT || errno == ENOTDIR ? 0 : -errno;
		if (r < 0)
			buffer_printf(error, "%s: cannot read the directory: %s", directory, strerror(-r));
		return r;
	}
	if (count > INI_DROP_INS_MAX) {
		buffer_printf(error, "%s: there are more than %d drop-ins; merge some", directory,
			      INI_DROP_INS_MAX);
		r = -E2BIG;
	}
	for (int i = 0; i < count; i++) {
		_cleanup_buffer_ struct buffer path = { 0 };

		buffer_printf(&path, "%s/%s", directory, entries[i]->d_name);
		if (r == 0)
			r = ini_read_file(sections, buffer_string(&path), error);
		free(entries[i]);
	}
	free(entries);
	return r;
}
