/* Any file is refused with a message, or else what `sonde check` prints for it reads back to the same. */
#include <stdlib.h>

#include "config/ini_file.h"
#include "daemon/settings.h"

static int read_and_format(const char *text, size_t size, struct buffer *out)
{
	struct settings settings = { 0 };
	int r = settings_load(&settings, &(struct settings_sources){ 0 }, out);

	if (r == 0)
		r = ini_read_text(settings.sections, "fuzz", text, size, out);
	if (r == 0)
		sections_format(settings.sections, NULL, out);
	settings_clear(&settings);
	return r;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	_cleanup_buffer_ struct buffer first = { 0 }, second = { 0 };

	if (read_and_format((const char *)data, size, &first) < 0) {
		if (strncmp(buffer_string(&first), "fuzz:", 5) != 0)
			abort();
		return 0;
	}
	if (read_and_format(first.data, first.size, &second) < 0 ||
	    strcmp(buffer_string(&first), buffer_string(&second)) != 0)
		abort();
	return 0;
}
