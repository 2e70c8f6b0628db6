#include "config/ini_value.h"

static const char *const quotes[][2] = {
	{ "\"", "\"" },
	{ "'", "'" },
	{ "\xe2\x80\x9c", "\xe2\x80\x9d" },
	{ "\xe2\x80\x98", "\xe2\x80\x99" },
};

char *ini_trim(char *text)
{
	size_t size;

	text += strspn(text, INI_BLANKS);
	for (size = strlen(text); size && strchr(INI_BLANKS, text[size - 1]);)
		text[--size] = '\0';
	return text;
}

bool ini_is_blank_or_comment(const char *text)
{
	return strchr(";#", text[strspn(text, INI_BLANKS)]);
}

char *ini_value_clean(char *value)
{
	for (size_t i = 0; i < ELEMENTSOF(quotes); i++) {
		size_t size = strlen(quotes[i][0]);
		char *close;

		if (strncmp(value, quotes[i][0], size) != 0)
			continue;
		close = strstr(value + size, quotes[i][1]);
		if (!close)
			return NULL;
		if (ini_is_blank_or_comment(close + size)) {
			*close = '\0';
			return value + size;
		}
	}
	for (char *c = value; *c; c++) {
		if (strchr(";#", *c) && (c == value || strchr(INI_BLANKS, c[-1]))) {
			*c = '\0';
			break;
		}
	}
	return ini_trim(value);
}

static bool reads_back(const char *open, const char *value, const char *close)
{
	_cleanup_buffer_ struct buffer text = { 0 };
	const char *read;

	buffer_printf(&text, " %s%s%s", open, value, close);
	read = text.data ? ini_value_clean(ini_trim(text.data)) : NULL;
	return read && strcmp(read, value) == 0;
}

void ini_value_put(struct buffer *out, const char *value)
{
	size_t i = 0;

	if (reads_back("", value, "")) {
		buffer_puts(out, value);
		return;
	}
	while (i + 1 < ELEMENTSOF(quotes) && !reads_back(quotes[i][0], value, quotes[i][1]))
		i++;
	buffer_printf(out, "%s%s%s", quotes[i][0], value, quotes[i][1]);
}
