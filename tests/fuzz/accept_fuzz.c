/* The Accept and Accept-Encoding headers. Only a header that names a format may get it. */
#include "base/cleanup.h"
#include "exporters/encode.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	_cleanup_free_ char *header = strndup((const char *)data, size);
	enum exposition chosen = negotiate_exposition(header);

	if ((chosen == EXPOSITION_OPENMETRICS && !strcasestr(header, "openmetrics")) ||
	    (chosen == EXPOSITION_PROTOBUF && !strcasestr(header, "protobuf")) ||
	    (negotiate_gzip(header) && !strcasestr(header, "gzip")))
		abort();
	return 0;
}
