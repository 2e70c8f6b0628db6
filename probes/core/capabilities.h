/* The capabilities that sets need: whether sonde has them, and keeping the others out of use. */
#pragma once

#include "probes/probe_set.h"

#define CAPABILITIES_ALL UINT64_MAX

/* Warns of each one that the set lacks but can do without. Fails, with all the causes, if it cannot. */
int capabilities_check(struct probe *probe);

/* A mask of those that a set uses; with NULL, that every set does. */
uint64_t capabilities_of(const struct probe_set *set);

/* A mask of those that are effective for the calling thread. */
uint64_t capabilities_in_use(void);

/* Makes effective, for the calling thread, only those in `mask`. The rest stay permitted, for a reload. */
void capabilities_use(uint64_t mask);
