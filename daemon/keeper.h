/* The daemon's sink. It puts what was slow or failed in the store, and hands it out again. */
#pragma once

#include "daemon/kept_record.h"
#include "daemon/settings.h"

#define JOURNAL_RECORDS_A_MINUTE 200

enum {
	KEEPER_RECORDS,
	KEEPER_EVENTS,
	KEEPER_DROPPED,
	KEEPER_BYTES,
	KEEPER_SPAN,
	KEEPER_JOURNAL,
	KEEPER_METRICS
};

struct keeper {
	struct sink sink; /* first, so that either leads to the other */
	struct keep_settings settings;
	struct kept_store *store;
	bool enabled[SETS_MAX];
	uint16_t run;
	uint64_t seed; /* so that nobody can make two kinds collide */
	int64_t wall_offset_ns;
	uint64_t now_ns; /* of the last drain */

	bool to_journal;
	struct journal *journal;
	uint64_t journal_skipped;

	struct metrics *metrics;
	struct metric *families[KEEPER_METRICS];
	struct kept_record unpacked;
};

struct keeper *keeper_new(struct metrics *metrics);
/* The minute at hand still goes to the journal. */
void keeper_free(struct keeper *keeper);
void keeper_configure(struct keeper *keeper, const struct settings *settings);

/* Good until the next call. NULL for want of memory. */
const struct kept_record *keeper_unpack(struct keeper *keeper, const struct kept *kept);

/* Newest first. */
void keeper_visit_latest(struct keeper *keeper, size_t count,
			 void (*visit)(void *user, const struct kept_record *record), void *user);
