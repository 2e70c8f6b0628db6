/* A kept record as an entry of the journal. */
#pragma once

#include "daemon/rows.h"
#include "exporters/journal.h"

void kept_journal_send(struct journal *journal, const struct row *row);
