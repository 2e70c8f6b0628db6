#include "config/quantity.h"

#include <ctype.h>
#include <errno.h>

#include "base/clock.h"

struct unit {
	uint64_t factor;
	const char *names[7]; /* the first is the one that we write */
};

/* Largest first. */
static const struct unit number_units[] = { { 1, { "" } }, { 0 } };
static const struct unit size_units[] = {
	{ 1 << 30, { "G", "GB", "GiB" } },
	{ 1 << 20, { "M", "MB", "MiB" } },
	{ 1 << 10, { "K", "KB", "KiB" } },
	{ 1, { "", "B" } },
	{ 0 },
};
static const struct unit duration_units[] = {
	{ 86400 * NS_PER_S, { "d", "day", "days" } },
	{ 3600 * NS_PER_S, { "h", "hr", "hour", "hours" } },
	{ 60 * NS_PER_S, { "m", "min", "minute", "minutes" } },
	{ NS_PER_S, { "s", "", "sec", "second", "seconds" } },
	{ NS_PER_MS, { "ms", "msec" } },
	{ NS_PER_US, { "us", "usec", "\xc2\xb5s", "\xce\xbcs" } },
	{ 1, { "ns", "nsec" } },
	{ 0 },
};

static const struct unit *units_of(enum setting_type type)
{
	return type == SETTING_SIZE ? size_units : type == SETTING_DURATION ? duration_units : number_units;
}

static uint64_t factor_of(enum setting_type type, const char *name)
{
	for (const struct unit *unit = units_of(type); unit->factor; unit++)
		for (const char *const *known = unit->names; *known; known++)
			if (strcasecmp(name, *known) == 0)
				return unit->factor;
	return 0;
}

int quantity_parse(enum setting_type type, const char *text, uint64_t *value)
{
	unsigned __int128 digits = 0, divisor = 1;
	bool point = false, any = false;
	uint64_t factor;

	/* Integer arithmetic, so that 0.1s is exactly 100ms. */
	for (; isdigit((unsigned char)*text) || (*text == '.' && !point); text++) {
		if (*text == '.') {
			point = true;
			continue;
		}
		any = true;
		digits = digits * 10 + (*text - '0');
		divisor *= point ? 10 : 1;
		if (digits > UINT64_MAX || divisor > UINT64_MAX)
			return -ERANGE;
	}
	factor = factor_of(type, text + strspn(text, " \t"));
	if (!any || !factor || (type == SETTING_NUMBER && digits % divisor))
		return -EINVAL;
	if (digits * factor / divisor > INT64_MAX)
		return -ERANGE;
	*value = digits * factor / divisor;
	return 0;
}

void quantity_format(enum setting_type type, uint64_t value, struct buffer *out)
{
	const struct unit *unit = units_of(type);

	if (value == 0) {
		buffer_putc(out, '0');
		return;
	}
	/* Where units are a thousand apart, 2.5ms reads better than 2500us. */
	while (value % unit->factor && (type != SETTING_DURATION || unit->factor > MIN(value, NS_PER_S) ||
					value % (unit->factor / 10)))
		unit++;
	buffer_put_uint(out, value / unit->factor);
	if (value % unit->factor)
		buffer_printf(out, ".%u", (unsigned)(value % unit->factor * 10 / unit->factor));
	buffer_puts(out, unit->names[0]);
}

const char *quantity_example(enum setting_type type)
{
	return type == SETTING_SIZE	  ? "a size such as 4096, 4K or 2M"
	       : type == SETTING_DURATION ? "a duration such as 250us, 10ms, 1.5s, 5m or 6h"
					  : "a whole number";
}
