#include "base/suggest.h"

#include <ctype.h>
#include <string.h>

#include "base/macros.h"

#define NAME_LENGTH_MAX 48

/* Edits between two names, whatever their case; swapping two neighbours is one edit. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
	size_t cost[NAME_LENGTH_MAX + 1][NAME_LENGTH_MAX + 1] = { 0 };

	for (size_t i = 0; i <= a_size; i++) {
		for (size_t j = 0; j <= b_size; j++) {
			if (i == 0 || j == 0) {
				cost[i][j] = i + j;
				continue;
			}
			size_t change = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);

			cost[i][j] =
				MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + change);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
		}
	}
	return cost[a_size][b_size];
}

void suggest_offer(struct suggestion *suggestion, const char *candidate)
{
	size_t given_size = strnlen(suggestion->given, NAME_LENGTH_MAX);
	size_t size = strnlen(candidate, NAME_LENGTH_MAX);
	size_t distance = edit_distance(suggestion->given, given_size, candidate, size);

	if (distance > MAX(size / 3, 1) && !(given_size >= 3 && strcasestr(candidate, suggestion->given)))
		return;
	if (!suggestion->best || distance < suggestion->distance) {
		suggestion->best = candidate;
		suggestion->distance = distance;
	}
}
