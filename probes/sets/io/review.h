/*
 * Removes from the overflows what is no longer needed: files and ranges that the page cache has as clean, and
 * then the origins whose ids are in no table. It also drops the pools of filesystems that have long been idle
 * or gone.
 */
#pragma once

#include "probes/sets/io/tables.h"

/* On a helper thread: it takes about half a microsecond for each entry. The tables can grow meanwhile. */
void io_review_run(struct io_tables *tables, struct io_bpf *bpf);
