/* Any bytes give a well-formed shape, and a valid statement built from them gives one with no literal. */
#include <stdlib.h>

#include "probes/sets/mysql/dialect.h"
#include "probes/sql/redact.h"
#include "tests/unit/sql_samples.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
	if (!condition)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct sql_shape shape;
	struct sql_sample sample;

	for (int truncated = 0; truncated <= 1; truncated++) {
		sql_normalise(&mysql_dialect, &shape, (const char *)data, size, truncated);
		require(shape.length < SQL_SHAPE_SIZE && strlen(shape.text) == shape.length);
		require(shape.operation < SQL_OP_COUNT);
		if (sql_redact(&mysql_dialect, &shape, (const char *)data, size, truncated))
			require(shape.length < SQL_SHAPE_SIZE && shape.text[shape.length] == '\0');
	}

	sql_sample_build(&sample, data, size);
	sql_normalise(&mysql_dialect, &shape, sample.text, sample.length, false);
	require(!sql_sample_leaked(shape.text));
	sql_normalise(&mysql_dialect, &shape, sample.text, size ? sample.length * data[size - 1] / 256 : 0,
		      true);
	require(!sql_sample_leaked(shape.text));
	return 0;
}
