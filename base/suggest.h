/* Finds the name that somebody probably meant. Start from { .given = text } and offer each candidate. */
#pragma once

#include <stddef.h>

struct suggestion {
	const char *given;
	const char *best; /* NULL while nothing is close */
	size_t distance;
};

void suggest_offer(struct suggestion *suggestion, const char *candidate);
