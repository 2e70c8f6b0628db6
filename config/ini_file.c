#include "config/ini_file.h"

#include <errno.h>
#include <iconv.h>

/* Debian's inih always passes the line number; the header has to be told. */
#define INI_HANDLER_LINENO 1
#include <ini.h>

#include "base/cleanup.h"
#include "config/ini_value.h"

#define UTF8_BOM "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

struct reader {
	const struct section *sections;
	const char *next, *end;
	int line;
	char section[INI_LINE_BYTES_MAX + 1]; /* inih cuts its own copy short */
	struct buffer seen;		      /* "\nSECTION\tKEY\tLINE" for each key so far */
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

/* Hands inih one whole line, ended by LF, CRLF or CR. inih would split a long one and read on. */
static char *read_line(char *line, int room, void *stream)
{
	struct reader *reader = stream;
	const char *start = reader->next;
	size_t size = 0;

	if (reader->error || start == reader->end)
		return NULL;
	reader->line++;
	while (start + size < reader->end && start[size] != '\n' && start[size] != '\r')
		size++;
	reader->next = start + size;
	if (reader->next < reader->end && *reader->next == '\r')
		reader->next++;
	if (reader->next < reader->end && *reader->next == '\n')
		reader->next++;

	if (size > INI_LINE_BYTES_MAX || size >= (size_t)room) {
		fail(reader, "the line is too long: %zu bytes, and the limit is %d (8 KiB); shorten it", size,
		     INI_LINE_BYTES_MAX);
		return NULL;
	}
	if (memchr(start, '\0', size)) {
		fail(reader, "the line holds a NUL byte; save the file as UTF-8 text");
		return NULL;
	}
	memcpy(line, start, size);
	line[size] = '\0';
	for (char *space; (space = strstr(line, NO_BREAK_SPACE));)
		memset(space, ' ', strlen(NO_BREAK_SPACE));
	start = line + strspn(line, INI_BLANKS);
	if (*start == '[')
		read_header(reader, start);
	else if (!ini_is_blank_or_comment(start) && !strpbrk(start, "=:"))
		fail(reader, "\"%.80s\" has no \"=\"; write KEY = VALUE, or start a comment with \";\"",
		     start);
	return reader->error ? NULL : line;
}

static int on_key(void *user, const char *section _unused_, const char *key, const char *text,
		  int line _unused_)
{
	struct reader *reader = user;
	_cleanup_buffer_ struct buffer entry = { 0 };
	_cleanup_free_ char *copy = strdup(text);
	const char *value = copy ? ini_value_clean(copy) : NULL, *first;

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
	int bad_line;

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

	/* Debian's inih takes its options as variables. Comments and quotes are left to ini_value_clean(). */
	ini_max_line = INI_LINE_BYTES_MAX + 4;
	ini_allow_multiline = false;
	ini_allow_inline_comments = false;
	ini_allow_bom = false;
	ini_stop_on_first_error = true;
	bad_line = ini_parse_stream(read_line, &reader, on_key, &reader);
	if (bad_line && !reader.error)
		fail(&reader, "cannot read this line; write KEY = VALUE");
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
