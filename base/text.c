#include "base/text.h"

#define REPLACEMENT "\xef\xbf\xbd"

size_t utf8_decode(const char *text, size_t size, uint32_t *character)
{
	static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const unsigned char *bytes = (const unsigned char *)text;
	size_t length;
	uint32_t c;

	if (size == 0)
		return 0;
	if (bytes[0] < 0x80) {
		*character = bytes[0];
		return 1;
	}
	length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > size)
		return 0;
	c = bytes[0] & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		c = c << 6 | (bytes[i] & 0x3f);
	}
	if (c < smallest[length] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
		return 0;
	*character = c;
	return length;
}

size_t utf8_prefix(const char *text, size_t size, size_t limit)
{
	size_t end = limit;

	if (size <= limit)
		return size;
	while (end > 0 && limit - end < 3 && (text[end] & 0xc0) == 0x80)
		end--;
	return end;
}

/* Characters that move the cursor, start an escape sequence, or reorder the text around them. */
static bool is_control(uint32_t c)
{
	return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
	       (c >= 0x2066 && c <= 0x2069);
}

/* Copies the leading bytes that need no escaping anywhere, and returns their number. */
static size_t put_plain(struct buffer *out, const char *text, size_t size)
{
	size_t plain = 0;

	while (plain < size && text[plain] >= ' ' && text[plain] < 0x7f && text[plain] != '\\' &&
	       text[plain] != '"')
		plain++;
	buffer_append(out, text, plain);
	return plain;
}

/* Calls `put` for each character that is not plain ASCII. `length` is 0 for an invalid byte. */
static void put_each(struct buffer *out, const char *text, size_t size,
		     void (*put)(struct buffer *out, const char *bytes, size_t length, uint32_t c))
{
	for (size_t i = put_plain(out, text, size); i < size; i += put_plain(out, text + i, size - i)) {
		uint32_t c = 0;
		size_t length = utf8_decode(text + i, size - i, &c);

		put(out, text + i, length, c);
		i += MAX(length, 1);
	}
}

static void put_utf8(struct buffer *out, const char *bytes, size_t length, uint32_t c _unused_)
{
	if (length)
		buffer_append(out, bytes, length);
	else
		buffer_puts(out, REPLACEMENT);
}

void text_put_utf8(struct buffer *out, const char *text, size_t size)
{
	put_each(out, text, size, put_utf8);
}

/* The escapes that C and JSON share. */
static bool put_short_escape(struct buffer *out, uint32_t c)
{
	const char *escape = c == '\\'	 ? "\\\\"
			     : c == '\n' ? "\\n"
			     : c == '\r' ? "\\r"
			     : c == '\t' ? "\\t"
					 : NULL;

	if (escape)
		buffer_puts(out, escape);
	return escape;
}

static void put_escaped(struct buffer *out, const char *bytes, size_t length, uint32_t c)
{
	if (put_short_escape(out, c))
		return;
	if (length && !is_control(c)) {
		buffer_append(out, bytes, length);
		return;
	}
	for (size_t i = 0; i < MAX(length, 1); i++)
		buffer_printf(out, "\\x%02x", (unsigned char)bytes[i]);
}

/* Whether a single backslash before this text, once that is escaped, would read as the start of an escape. */
static bool continues_escape(const char *text, size_t size)
{
	uint32_t c = 0;

	return size &&
	       (!utf8_decode(text, size, &c) || is_control(c) || (c < 0x80 && strchr("\\nrtx", (int)c)));
}

void text_put_escaped(struct buffer *out, const char *text, size_t size)
{
	for (const char *backslash; size && (backslash = memchr(text, '\\', size)); text = backslash + 1) {
		put_each(out, text, backslash - text, put_escaped);
		size -= backslash + 1 - text;
		buffer_puts(out, continues_escape(backslash + 1, size) ? "\\\\" : "\\");
	}
	put_each(out, text, size, put_escaped);
}

static void put_json(struct buffer *out, const char *bytes, size_t length, uint32_t c)
{
	if (put_short_escape(out, c))
		return;
	if (c == '"')
		buffer_puts(out, "\\\"");
	else if (length && is_control(c))
		buffer_printf(out, "\\u%04x", c);
	else
		put_utf8(out, bytes, length, c);
}

void text_put_json(struct buffer *out, const char *text, size_t size)
{
	buffer_putc(out, '"');
	put_each(out, text, size, put_json);
	buffer_putc(out, '"');
}

void text_put_markup(struct buffer *out, const char *text, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (strchr("<>&\"'", text[i]))
			buffer_printf(out, "&#%d;", text[i]);
		else
			buffer_putc(out, text[i]);
	}
}

void text_put_html(struct buffer *out, const char *text, size_t size)
{
	_cleanup_buffer_ struct buffer escaped = { 0 };

	text_put_escaped(&escaped, text, size);
	text_put_markup(out, escaped.data, escaped.size);
}

static void put_scaled(struct buffer *out, double value, double step, const char *const *units)
{
	const char *const *unit = units;

	for (; value >= 999.5 && unit[1]; unit++)
		value /= step;
	buffer_printf(out, "%.*f%s",
		      unit == units || value >= 99.95 ? 0
		      : value >= 9.995		      ? 1
						      : 2,
		      value, *unit);
}

void text_put_duration(struct buffer *out, uint64_t ns)
{
	put_scaled(out, (double)ns, 1000, (const char *const[]){ "ns", "us", "ms", "s", NULL });
}

void text_put_size(struct buffer *out, uint64_t bytes)
{
	put_scaled(out, (double)bytes, 1024, (const char *const[]){ "B", "K", "M", "G", "T", NULL });
}
