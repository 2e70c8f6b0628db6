/*
 * uthash, set up so that it does not exit when memory runs out. Include it only through this header, and
 * check every addition with HASH_ADDED(). Most code wants base/table.h instead.
 */
#pragma once

#ifdef UTHASH_H
#error "include base/hash.h in place of uthash.h"
#endif

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* False if the entry was left out for want of memory. */
#define HASH_ADDED(entry) ((entry)->hh.tbl != NULL)
