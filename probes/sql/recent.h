/*
 * The shapes of recent texts, so that one which comes again is not normalised again. Texts that differ only
 * in their plain numbers count as one. Of a text it keeps only a hash.
 */
#pragma once

#include "probes/sql/normalise.h"

#define SQL_RECENT_PLACES 512
#define SQL_RECENT_TEXT_MAX 1024
#define SQL_RECENT_SHAPE_SIZE 472

struct sql_recent_shape {
	uint64_t key[2];
	uint64_t numbers; /* a hash of the whole text if its numbers matter; or else 0 */
	uint64_t digest;
	enum sql_operation operation;
	uint32_t length;
	char text[SQL_RECENT_SHAPE_SIZE];
};

/* Zeroed to start with. A newcomer takes the place of whatever was there. */
struct sql_recent {
	uint64_t seed;
	struct sql_recent_shape places[SQL_RECENT_PLACES];
};

/* For a text that is whole. Valid until the next call. NULL: it is too long to keep, and `shape` has it. */
const struct sql_recent_shape *sql_recall_or_normalise(struct sql_recent *recent,
						       const struct sql_dialect *dialect,
						       struct sql_shape *shape, const char *text,
						       size_t length);
