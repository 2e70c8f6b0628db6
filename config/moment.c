#include "config/moment.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "config/quantity.h"

#define TEXT_BYTES_MAX 64
#define LAST_SECOND INT64_C(9000000000) /* in 2255; later ones overflow */

static bool take_word(const char **text, const char *word)
{
	if (strncasecmp(*text, word, strlen(word)) != 0)
		return false;
	*text += strlen(word);
	*text += strspn(*text, " ");
	return true;
}

/* One number and its unit: "2h", "1.5 hours". */
static bool take_span(const char **text, uint64_t *ns)
{
	static const struct {
		const char *name, *unit;
	} units[] = { { "seconds", "s" }, { "secs", "s" }, { "minutes", "m" }, { "mins", "m" },
		      { "hours", "h" },	  { "hrs", "h" },  { "days", "d" } };
	int digits = (int)strspn(*text, "0123456789.");
	const char *name = *text + digits + strspn(*text + digits, " ");
	char quantity[TEXT_BYTES_MAX + 2];
	size_t length = 0;

	while (isalpha((unsigned char)name[length]))
		length++;
	for (size_t i = 0; length && i < ELEMENTSOF(units); i++) {
		if (strncasecmp(name, units[i].name, length) != 0)
			continue;
		snprintf(quantity, sizeof(quantity), "%.*s%s", digits, *text, units[i].unit);
		*text = name + length + strspn(name + length, " ");
		return quantity_parse(SETTING_DURATION, quantity, ns) == 0;
	}
	return false;
}

/* "2h ago", "-1h30m" or "15m". */
static bool parse_ago(const char *text, uint64_t now_ns, uint64_t *ns)
{
	uint64_t span_ns;

	text += *text == '-';
	*ns = now_ns;
	do {
		if (!take_span(&text, &span_ns))
			return false;
		*ns -= MIN(*ns - 1, span_ns);
	} while (isdigit((unsigned char)*text));
	take_word(&text, "ago");
	return !*text;
}

static const char *take_fraction(const char *text, uint64_t *ns)
{
	uint64_t unit = NS_PER_S;

	if (*text != '.' || !isdigit((unsigned char)text[1]))
		return text;
	for (text++; isdigit((unsigned char)*text); text++) {
		unit /= 10;
		*ns += (*text - '0') * unit;
	}
	return text;
}

/* strptime() leaves what it has read behind when it fails. */
static bool take_format(const char **text, const char *format, struct tm *parts)
{
	struct tm tried = *parts;
	const char *end = strptime(*text, format, &tried);

	if (end) {
		*text = end;
		*parts = tried;
	}
	return end;
}

/* Returns false if the text names no day, or one that the calendar lacks. */
static bool take_day(const char **text, struct tm *parts, int *days)
{
	const char *rest = *text;
	struct tm day = *parts;

	*days = take_word(text, "yesterday") ? -1 : 0;
	if (*days || take_word(text, "today"))
		return true;
	if (!take_format(&rest, "%Y-%m-%d", &day))
		return false;
	*parts = day;
	timegm(&day);
	if (day.tm_mday != parts->tm_mday)
		return false;
	*text = rest + (rest[0] && rest[1] && strchr("Tt ", *rest));
	return true;
}

static time_t seconds_of(struct tm parts, int days, bool zoned)
{
	long offset = parts.tm_gmtoff;

	parts.tm_mday += days;
	parts.tm_isdst = -1;
	return zoned ? timegm(&parts) - offset : mktime(&parts);
}

static bool parse_calendar(const char *text, uint64_t now_ns, uint64_t after_ns, uint64_t *ns)
{
	time_t now = (time_t)(now_ns / NS_PER_S), after = (time_t)(after_ns / NS_PER_S), second;
	bool dated, timed, zoned;
	struct tm parts;
	int days;

	localtime_r(after && isdigit((unsigned char)*text) ? &after : &now, &parts);
	parts.tm_hour = parts.tm_min = parts.tm_sec = 0;
	*ns = 0;
	dated = take_day(&text, &parts, &days);
	timed = take_format(&text, "%H:%M", &parts);
	if (timed && take_format(&text, ":%S", &parts))
		text = take_fraction(text, ns);
	text += strspn(text, " ");
	zoned = timed && (take_word(&text, "UTC") || take_word(&text, "Z"));
	parts.tm_gmtoff = 0;
	zoned = zoned || (timed && take_format(&text, "%z", &parts));
	if (*text || !(dated || timed))
		return false;

	/* In another zone, today may be a day or two from ours. */
	if (!dated && after)
		for (days = -2; seconds_of(parts, days, zoned) * NS_PER_S + *ns <= after_ns && days < 3;)
			days++;
	else if (!dated)
		for (days = 2; seconds_of(parts, days, zoned) > now;)
			days--;
	second = seconds_of(parts, days, zoned);
	*ns = MAX(*ns + (uint64_t)MIN(MAX(second, 0), LAST_SECOND) * NS_PER_S, 1);
	return true;
}

int moment_parse(const char *text, uint64_t now_ns, uint64_t after_ns, uint64_t *ns)
{
	if (strlen(text) > TEXT_BYTES_MAX)
		return -EINVAL;
	*ns = now_ns;
	if (*text == '@')
		return quantity_parse(SETTING_DURATION, text + 1, ns) == 0 && *ns ? 0 : -EINVAL;
	return strcasecmp(text, "now") == 0 || parse_ago(text, now_ns, ns) ||
			       parse_calendar(text, now_ns, after_ns, ns)
		       ? 0
		       : -EINVAL;
}
