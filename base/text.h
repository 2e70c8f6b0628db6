/* Text from watched programs is any bytes. These make it safe for each place that it can end up in. */
#pragma once

#include "base/buffer.h"

/* The length of the valid UTF-8 character at `text`, or 0 if there is none. */
size_t utf8_decode(const char *text, size_t size, uint32_t *character);

/* The longest prefix of at most `limit` bytes that does not end inside a character. */
size_t utf8_prefix(const char *text, size_t size, size_t limit);

/* Valid UTF-8: each byte that is not part of a character becomes U+FFFD. */
void text_put_utf8(struct buffer *out, const char *text, size_t size);

/*
 * For terminals and logs: control characters and invalid bytes become \n, \r, \t or \x1b. A backslash is
 * doubled only before one of \ n r t x, so \.php$ stays as it is, and no two texts come out the same.
 */
void text_put_escaped(struct buffer *out, const char *text, size_t size);

/* A JSON string with its quotes. Invalid bytes become U+FFFD. */
void text_put_json(struct buffer *out, const char *text, size_t size);

/* As text_put_escaped(), then safe as HTML text or a quoted attribute. */
void text_put_html(struct buffer *out, const char *text, size_t size);
/* Only the second step, for text that has had the first. */
void text_put_markup(struct buffer *out, const char *text, size_t size);

/* "250us", "1.20ms", "3.05s": three digits, for people. */
void text_put_duration(struct buffer *out, uint64_t ns);

/* "512B", "4.00K", "1.50G": three digits, for people. */
void text_put_size(struct buffer *out, uint64_t bytes);
