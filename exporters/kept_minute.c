#include "exporters/kept_minute.h"

#include <stdlib.h>

/* Records that are neither slow nor failed get one turn in so many. */
#define FAST_TURNS 8

/* A record's standing within the branch of the tree that has been sorted so far. */
struct standing {
	struct kept *record;
	size_t rank;
	uint64_t branch_events;
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_branches(const struct kept *a, const struct kept *b, size_t levels)
{
	for (size_t level = 0; level < levels; level++)
		if (a->branch[level] != b->branch[level])
			return COMPARE(a->branch[level], b->branch[level]);
	return 0;
}

/* Within a branch, its children take turns, and in each turn the rarest goes first. */
static int compare_standings(const void *first, const void *second, void *levels)
{
	const struct standing *a = first, *b = second;

	return compare_branches(a->record, b->record, *(size_t *)levels)    ?:
		       COMPARE(a->rank, b->rank)				    ?:
		       COMPARE(a->branch_events, b->branch_events)		    ?:
		       COMPARE(b->record->duration_ns, a->record->duration_ns) ?:
									       COMPARE(a->record->id, b->record->id);
}

static void move_to_front(struct standing *all, size_t index)
{
	struct standing moved = all[index];

	memmove(all + 1, all, index * sizeof(*all));
	all[0] = moved;
}

/* The rare must not crowd out the flood itself, nor the slowest. */
static void rank_branch(struct standing *all, size_t count, uint64_t events)
{
	size_t commonest = 0, slowest = 0;

	for (size_t i = 1; i < count && all[i].rank == 0; i++)
		if (all[i].branch_events > all[commonest].branch_events)
			commonest = i;
	move_to_front(all, commonest);
	for (size_t i = 1; i < count && all[i].rank == 0 && all[0].record->reason != KEPT_FAILED; i++)
		if (all[i].record->duration_ns > all[slowest].record->duration_ns)
			slowest = i;
	move_to_front(all, slowest);
	for (size_t i = 0; i < count; i++)
		all[i] = (struct standing){ all[i].record, i, events };
}

static void rank_level(struct standing *all, size_t count, size_t levels)
{
	qsort_r(all, count, sizeof(*all), compare_standings, &levels);
	for (size_t start = 0, end = 0; start < count; start = end) {
		uint64_t events = 0;

		while (end < count && compare_branches(all[start].record, all[end].record, levels) == 0)
			events += kept_events(all[end++].record);
		rank_branch(all + start, end - start, events);
	}
}

void kept_minute_rank(struct kept_minute *minute)
{
	struct standing all[KEPT_MINUTE_RECORDS_MAX];

	for (size_t i = 0; i < minute->count; i++)
		all[i] = (struct standing){ minute->records[i], 0, kept_events(minute->records[i]) };
	for (size_t levels = KEPT_LEVELS; levels > 0; levels--)
		rank_level(all, minute->count, levels);
	for (size_t i = 0; i < minute->count; i++)
		all[i].rank *= all[i].record->reason == KEPT_FAST ? FAST_TURNS : 1;
	qsort_r(all, minute->count, sizeof(*all), compare_standings, &(size_t){ 0 });
	for (size_t i = 0; i < minute->count; i++)
		minute->records[i] = all[i].record;
}

static size_t shared_levels(const struct kept *a, const struct kept *b)
{
	size_t levels = 0;

	while (levels < KEPT_LEVELS && a->branch[levels] == b->branch[levels])
		levels++;
	return levels;
}

/*
 * The first of its kind. Or else, of its nearest relatives, one that ended the same way; and then one that is
 * mixed already, so that the others stay exact.
 */
static struct kept *find_heir(const struct kept_minute *minute, const struct kept *record)
{
	struct kept *heir = NULL;
	uint64_t best = 0;

	for (size_t i = 0; i < minute->count; i++) {
		struct kept *other = minute->records[i];
		size_t levels = other == record ? 0 : shared_levels(record, other);
		bool same_outcome = other->branch[KEPT_OUTCOME] == record->branch[KEPT_OUTCOME];
		uint64_t score = levels == KEPT_LEVELS ? UINT64_MAX - other->id
						       : levels * 4 + same_outcome * 2UL + other->mixed;

		if (levels && score >= best) {
			best = score;
			heir = other;
		}
	}
	return heir;
}

bool kept_minute_merge(struct kept_minute *minute, size_t index, struct kept_usage *usage)
{
	struct kept *record = minute->records[index], *heir = find_heir(minute, record);

	if (!heir)
		return false;
	heir->similar += kept_events(record);
	heir->mixed |= kept_events(record) && (record->mixed || shared_levels(record, heir) < KEPT_LEVELS ||
					       !(record->branch[KEPT_KIND] & KEPT_EXACT));
	usage->sources[record->source].records--;
	usage->bytes -= kept_bytes(record);
	minute->bytes -= kept_bytes(record);
	minute->count--;
	memmove(minute->records + index, minute->records + index + 1,
		(minute->count - index) * sizeof(void *));
	free(record);
	return true;
}
