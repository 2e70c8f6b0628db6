/*
 * Each minute's heaviest processes and files on each device. Events are counted by their numbers, which get
 * their names a few seconds later. Times are since 1970, and the summary reads no clock.
 */
#pragma once

#include "probes/sets/io/io_event.h"
#include "probes/sets/io/ranking.h"

/* What a minute keeps for each device: so many rows of files, and as many for the rest of processes. */
#define IO_SUMMARY_ROWS 10

/* Gives the texts for an event that was counted, which has only IO_COMPLETION_BRIEF bytes. */
typedef void io_describer(void *user, const struct io_completion *event, union io_subject *subject);

struct io_summary;

struct io_summary *io_summary_new(uint64_t now_ns);
void io_summary_free(struct io_summary *summary);

/* Needed before anything is counted. Whatever the last describer was there for is named first. */
void io_summary_set_describer(struct io_summary *summary, io_describer *describe, void *user);
/* Past `memory`, the oldest minutes keep fewer rows, and only then go. */
void io_summary_set_limits(struct io_summary *summary, uint64_t keep_ns, size_t memory);

/* `key` is a hash of all in the event that its subject and PID depend on, its file aside. Fails with -ENOMEM.
 */
int io_summary_count(struct io_summary *summary, uint64_t now_ns, struct series_hash key,
		     const struct io_completion *event);
/* Call it every few seconds. */
void io_summary_advance(struct io_summary *summary, uint64_t now_ns);

/*
 * Adds up every minute that has a part in the span, whose end is left out, or 0 for none. Clear `sum` even if
 * this fails, and before the summary next changes.
 */
int io_summary_sum(struct io_summary *summary, uint64_t since_ns, uint64_t until_ns, struct io_ranking *sum);

/* Nothing from then on has been dropped. */
uint64_t io_summary_start_ns(const struct io_summary *summary);
size_t io_summary_bytes(const struct io_summary *summary);
