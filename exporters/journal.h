/* Structured entries for systemd's journal. A thread sends them, since journald can keep a sender waiting. */
#pragma once

#include "base/buffer.h"

/* Entries that may wait for journald. Further ones are dropped and counted. */
#define JOURNAL_WAITING_MAX 400

struct journal;

struct journal *journal_new(void);
/* Waits up to 2 s for what has not been sent. */
void journal_free(struct journal *journal);

bool journal_is_there(void);

/* `fields` has a terminated NAME=value for each field. */
void journal_send(struct journal *journal, const struct buffer *fields);

void journal_counts(struct journal *journal, uint64_t *sent, uint64_t *dropped);
