#include <stdlib.h>

#include "base/address.h"
#include "base/errno_name.h"
#include "base/text.h"
#include "tests/unit/unit.h"

static void check(void (*put)(struct buffer *, const char *, size_t), const char *text, const char *expected)
{
	_cleanup_buffer_ struct buffer out = { 0 };

	put(&out, text, strlen(text));
	assert_string_equal(buffer_string(&out), expected);
}

TEST(invalid_utf8_is_replaced)
{
	check(text_put_utf8, "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x90\x9d\n",
	      "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x90\x9d\n");
	check(text_put_utf8, "\xc0\xaf", "\ufffd\ufffd");		      /* overlong */
	check(text_put_utf8, "\xed\xa0\x80", "\ufffd\ufffd\ufffd");	      /* a surrogate */
	check(text_put_utf8, "\xf4\x90\x80\x80", "\ufffd\ufffd\ufffd\ufffd"); /* past U+10FFFF */
	check(text_put_utf8, "x\xe2\x82", "x\ufffd\ufffd");		      /* cut short */
	assert_int_equal(utf8_prefix("a\xe2\x82\xac", 4, 3), 1);
	assert_int_equal(utf8_prefix("a\xe2\x82\xac", 4, 4), 4);
}

TEST(hostile_text_stays_text)
{
	check(text_put_escaped, "\x1b[0m\r\\\x7f\xff\xc3\xa9", "\\x1b[0m\\r\\\\\\x7f\\xff\xc3\xa9");
	check(text_put_escaped, "\xe2\x80\xae", "\\xe2\\x80\\xae");
	check(text_put_json, "\"\\\n\x01\xff\xe2\x80\xa8", "\"\\\"\\\\\\n\\u0001\ufffd\\u2028\"");
	check(text_put_html, "<a b='&\">", "&#60;a b=&#39;&#38;&#34;&#62;");
}

TEST(a_backslash_is_doubled_only_where_it_would_start_an_escape)
{
	check(text_put_escaped, "\\.php$ ^/\\d+\\w\\\xc3\xa9\\", "\\.php$ ^/\\d+\\w\\\xc3\xa9\\");
	check(text_put_escaped, "\\n\n\\\n\\x1b\\\\.", "\\\\n\\n\\\\\\n\\\\x1b\\\\\\.");
}

/* Reads escaped text as the manual says to. */
static void unescape(struct buffer *out, const char *text)
{
	static const char letters[] = "\\nrt", meanings[] = "\\\n\r\t";

	while (*text) {
		const char *letter = text[0] == '\\' && text[1] ? strchr(letters, text[1]) : NULL;

		if (letter) {
			buffer_putc(out, meanings[letter - letters]);
			text += 2;
		} else if (text[0] == '\\' && text[1] == 'x') {
			buffer_putc(out, (char)strtol((char[]){ text[2], text[3], 0 }, NULL, 16));
			text += 4;
		} else {
			buffer_putc(out, *text++);
		}
	}
}

TEST(every_short_text_can_be_read_back)
{
	static const char bytes[] = "\\nrtx1.\n\0\xc2\x85\xa9";
	const size_t base = sizeof(bytes) - 1;
	_cleanup_buffer_ struct buffer shown = { 0 }, read = { 0 };
	char text[5];

	for (size_t number = 0; number < base * base * base * base * base; number++) {
		for (size_t i = 0, rest = number; i < sizeof(text); i++, rest /= base)
			text[i] = bytes[rest % base];
		shown.size = read.size = 0;
		text_put_escaped(&shown, text, sizeof(text));
		unescape(&read, buffer_string(&shown));
		assert_int_equal(read.size, sizeof(text));
		assert_memory_equal(read.data, text, sizeof(text));
	}
}

TEST(durations_and_sizes_have_three_digits)
{
	_cleanup_buffer_ struct buffer out = { 0 };
	const uint64_t durations[] = { 0, 999, 1200, 999600, 45600000, 3000000000000 };

	for (size_t i = 0; i < ELEMENTSOF(durations); i++) {
		text_put_duration(&out, durations[i]);
		buffer_putc(&out, ' ');
	}
	text_put_size(&out, 3 << 19);
	assert_string_equal(buffer_string(&out), "0ns 999ns 1.20us 1.00ms 45.6ms 3000s 1.50M");
}

TEST(errno_names_go_both_ways)
{
	assert_string_equal(errno_name(-2), "ENOENT");
	assert_string_equal(errno_name(512), "ERESTARTSYS");
	assert_string_equal(errno_name(4000), "EUNKNOWN");
	assert_int_equal(errno_from_name("eacces"), 13);
	assert_int_equal(errno_from_name("13"), 13);
	assert_int_equal(errno_from_name("EUNKNOWN"), 0);
	assert_int_equal(errno_from_name("5000"), 0);
}

TEST(addresses)
{
	const char *const good[][2] = {
		{ "127.0.0.1:1", "127.0.0.1:1" },
		{ "LocalHost:80", "127.0.0.1:80" },
		{ "[::1]:9", "[::1]:9" },
		{ ":9", "[::]:9" },
	};
	const char *const bad[] = { "",		  "80",	    "1.2.3.4", "1.2.3.4:", "1.2.3.4:65536",
				    "1.2.3.4:8x", "::1:80", "[:1",     "host:80" };
	_cleanup_buffer_ struct buffer out = { 0 };
	union address address;

	for (size_t i = 0; i < ELEMENTSOF(good); i++, out.size = 0) {
		assert_true(address_parse(good[i][0], &address, &out));
		address_format(&address, &out);
		assert_string_equal(buffer_string(&out), good[i][1]);
		assert_int_equal(address_is_loopback(&address), i < 3);
	}
	for (size_t i = 0; i < ELEMENTSOF(bad); i++)
		assert_false(address_parse(bad[i], &address, &out));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(invalid_utf8_is_replaced),
		cmocka_unit_test(hostile_text_stays_text),
		cmocka_unit_test(a_backslash_is_doubled_only_where_it_would_start_an_escape),
		cmocka_unit_test(every_short_text_can_be_read_back),
		cmocka_unit_test(durations_and_sizes_have_three_digits),
		cmocka_unit_test(errno_names_go_both_ways),
		cmocka_unit_test(addresses),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
