/* A request's statements, added up by digest. */
#pragma once

#include "probes/sets/nginx/chains.h"

/* One run of a statement, with no time yet. */
struct chain_statement tally_entry_of(const char *label, const char *digest);

/* Copies the holder if it keeps it. Returns false if memory has run out. */
bool tally_add(struct chain_statements *tally, const struct chain_statement *runs);

/* Empties `from`. */
bool tally_merge(struct chain_statements *to, struct chain_statements *from);
void tally_clear(struct chain_statements *tally);
