/*
 * Any bytes give a well-formed shape, and a valid statement built from them gives one with no literal. A
 * shape that is recalled is the one that the text would have been given.
 */
#include <stdlib.h>

#include "probes/sets/mysql/dialect.h"
#include "probes/sets/postgres/dialect.h"
#include "probes/sql/recent.h"
#include "probes/sql/redact.h"
#include "tests/unit/sql_samples.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition)
{
	if (!condition)
		abort();
}

/* The text, and then the same with other digits. */
static void check_recall(const struct sql_dialect *dialect, const uint8_t *data, size_t size)
{
	static struct sql_recent recent;
	static struct sql_shape shape;
	char text[SQL_RECENT_TEXT_MAX + 1];

	size = size < sizeof(text) ? size : sizeof(text);
	memcpy(text, data, size);
	for (int round = 0; round < 3; round++) {
		const struct sql_recent_shape *found =
			sql_recall_or_normalise(&recent, dialect, &shape, text, size);

		sql_normalise(dialect, &shape, text, size, false);
		require(!found || (found->digest == shape.digest && found->operation == shape.operation &&
				   strcmp(found->text, shape.text) == 0));
		for (size_t i = 1; i + 1 < size; i++)
			if (text[i - 1] < '0' && text[i] >= '0' && text[i] <= '9' &&
			    (!round || text[i + 1] < '0'))
				text[i] = (char)('0' + (text[i] + i) % 10);
	}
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

	check_recall(&mysql_dialect, data, size);
	check_recall(&postgres_dialect, data, size);

	sql_sample_build(&sample, data, size);
	sql_normalise(&mysql_dialect, &shape, sample.text, sample.length, false);
	require(!sql_sample_leaked(shape.text));
	sql_normalise(&mysql_dialect, &shape, sample.text, size ? sample.length * data[size - 1] / 256 : 0,
		      true);
	require(!sql_sample_leaked(shape.text));
	return 0;
}
