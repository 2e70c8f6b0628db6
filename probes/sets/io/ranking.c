#include "probes/sets/io/ranking.h"

#include <errno.h>

#include "base/cleanup.h"
#include "exporters/series_hash.h"

_Static_assert(offsetof(union io_subject, kind) == (IO_SUBJECT_TEXTS - 1) * sizeof(char *),
	       "texts covers a subject");

enum level {
	LEVEL_FILE,
	LEVEL_PROCESS,
	LEVEL_DEVICE,
};

struct shared {
	struct table_entry entry;
	union io_subject subject;
	enum level level;
	size_t users;
	char text[];
};

/* ---- Subjects ---- */

static struct shared *shared_of(const struct io_row *row)
{
	return (struct shared *)((char *)row->subject - offsetof(struct shared, subject));
}

static const union io_subject *hold(struct io_subjects *subjects, const union io_subject *subject)
{
	struct buffer *key = &subjects->key;
	struct series_hash hash;
	struct shared *shared;

	key->size = 0;
	key->failed = false;
	for (size_t i = 0; i < IO_SUBJECT_TEXTS; i++)
		buffer_append(key, subject->texts[i], strlen(subject->texts[i]) + 1);
	if (key->failed)
		return NULL;
	hash = series_hash_of(key->data, key->size);
	shared = table_find(&subjects->table, TABLE_KEY(hash.low, hash.high));
	if (!shared) {
		subjects->table.max_entries = SIZE_MAX;
		shared = table_add(&subjects->table, TABLE_KEY(hash.low, hash.high), sizeof(*shared),
				   key->size);
		if (!shared)
			return NULL;
		shared->subject.texts[0] = memcpy(shared->text, key->data, key->size);
		for (size_t i = 1; i < IO_SUBJECT_TEXTS; i++)
			shared->subject.texts[i] = strchr(shared->subject.texts[i - 1], '\0') + 1;
		shared->level = strcmp(subject->kind, IO_KIND_OTHER) == 0	      ? LEVEL_PROCESS
				: strcmp(subject->kind, IO_KIND_OTHER_PROCESSES) == 0 ? LEVEL_DEVICE
										      : LEVEL_FILE;
	}
	shared->users++;
	return &shared->subject;
}

static void release(struct io_subjects *subjects, const struct io_row *row)
{
	struct shared *shared = shared_of(row);

	if (--shared->users == 0)
		table_remove(&subjects->table, shared);
}

void io_subjects_clear(struct io_subjects *subjects)
{
	table_clear(&subjects->table);
	buffer_free(&subjects->key);
}

size_t io_subjects_bytes(const struct io_subjects *subjects)
{
	return subjects->table.bytes + table_count(&subjects->table) * sizeof(struct shared);
}

/* ---- Rows ---- */

static int resize(struct io_ranking *ranking, size_t capacity)
{
	struct io_row *rows = reallocarray(ranking->rows, capacity, sizeof(*rows));

	if (!rows)
		return -ENOMEM;
	ranking->rows = rows;
	ranking->capacity = capacity;
	return 0;
}

static int make_room(struct io_ranking *ranking, size_t more)
{
	return ranking->count + more <= ranking->capacity ? 0 : resize(ranking, 2 * ranking->count + more);
}

int io_ranking_add(struct io_ranking *ranking, const union io_subject *subject,
		   const struct io_amount *amount)
{
	const union io_subject *held = make_room(ranking, 1) == 0 ? hold(ranking->subjects, subject) : NULL;

	if (!held)
		return -ENOMEM;
	ranking->rows[ranking->count++] = (struct io_row){ held, *amount };
	return 0;
}

int io_ranking_add_all(struct io_ranking *ranking, const struct io_ranking *more)
{
	if (make_room(ranking, more->count) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < more->count; i++) {
		shared_of(&more->rows[i])->users++;
		ranking->rows[ranking->count++] = more->rows[i];
	}
	return 0;
}

static int by_subject(const void *a, const void *b)
{
	uintptr_t left = (uintptr_t)((const struct io_row *)a)->subject;
	uintptr_t right = (uintptr_t)((const struct io_row *)b)->subject;

	return (left > right) - (left < right);
}

static int by_device_and_weight(const void *a, const void *b)
{
	const struct io_row *left = a, *right = b;
	uint64_t one = left->amount.bytes[0] + left->amount.bytes[1];
	uint64_t other = right->amount.bytes[0] + right->amount.bytes[1];

	if (strcmp(left->subject->device, right->subject->device) != 0)
		return strverscmp(left->subject->device, right->subject->device);
	return (one < other) - (one > other) ?: strcmp(left->subject->file, right->subject->file);
}

/* Leaves one row for each subject, in the order in which they are shown. There is at least one. */
static void merge(struct io_ranking *ranking)
{
	struct io_row *last = ranking->rows;

	qsort(ranking->rows, ranking->count, sizeof(*last), by_subject);
	for (const struct io_row *row = last + 1; row < ranking->rows + ranking->count; row++) {
		if (row->subject != last->subject) {
			*++last = *row;
			continue;
		}
		last->amount.bytes[0] += row->amount.bytes[0];
		last->amount.bytes[1] += row->amount.bytes[1];
		if (last->amount.pid != row->amount.pid)
			last->amount.pid = 0;
		shared_of(row)->users--;
	}
	ranking->count = last + 1 - ranking->rows;
	qsort(ranking->rows, ranking->count, sizeof(*last), by_device_and_weight);
}

/* Without the memory for it, the row stays as it is. */
static void make_coarser(struct io_subjects *subjects, struct io_row *row)
{
	const union io_subject *own = row->subject, *coarser;
	union io_subject subject = { { own->device, own->name, own->comm, "", IO_KIND_OTHER } };

	if (shared_of(row)->level == LEVEL_PROCESS) {
		for (size_t i = 1; i < IO_SUBJECT_TEXTS; i++)
			subject.texts[i] = "";
		subject.kind = IO_KIND_OTHER_PROCESSES;
		row->amount.pid = 0;
	}
	coarser = hold(subjects, &subject);
	if (coarser) {
		release(subjects, row);
		row->subject = coarser;
	}
}

/* Returns whether any row of that level was past the first `kept` of its device. */
static bool fold_level(struct io_ranking *ranking, enum level level, size_t kept)
{
	bool changed = false;

	for (size_t i = 0, rank = 0; i < ranking->count; i++) {
		struct io_row *row = &ranking->rows[i];

		if (i && strcmp(row[-1].subject->device, row->subject->device) != 0)
			rank = 0;
		if (shared_of(row)->level == level && rank++ >= kept) {
			make_coarser(ranking->subjects, row);
			changed = true;
		}
	}
	return changed;
}

void io_ranking_fold(struct io_ranking *ranking, size_t kept)
{
	if (ranking->count == 0)
		return;
	merge(ranking);
	for (enum level level = LEVEL_FILE; level < LEVEL_DEVICE; level++)
		if (fold_level(ranking, level, kept))
			merge(ranking);
	resize(ranking, ranking->count);
}

void io_ranking_clear(struct io_ranking *ranking)
{
	while (ranking->count)
		release(ranking->subjects, &ranking->rows[--ranking->count]);
	free(TAKE_PTR(ranking->rows));
	ranking->capacity = 0;
}
